/* What lanes.c and image.c share. */
#ifndef RP_LANES_H
#define RP_LANES_H

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/driver.h"
#include "gpu/transfer.h"
#include "pack.h"

#define RP_LANES 4
#define RP_WINDOW (RP_TRANSFER_CHUNKS_MAX * RP_TRANSFER_CHUNK)
_Static_assert(RP_PACK_CHUNK == RP_TRANSFER_CHUNK, "the kernel checksums the file's chunks");

/* Carries one transfer at a time, beside the program's streams. */
typedef struct {
    pthread_mutex_t lock;
    CUstream stream;
    CUevent done;
    CUdeviceptr window;
    uint32_t *remainders; /* pinned */
} rp_lane;

struct rp_gpu {
    CUcontext context;
    CUdevice device;
    CUstream training;
    CUevent settled;
    CUdeviceptr memory; /* the lanes' windows, then the tables */
    CUdeviceptr tables;
    uint32_t *pinned;
    atomic_uint turn;
    rp_lane lanes[RP_LANES];
};

/* Within a visit: waits for what is queued on the lane, unless `queued` is a failure. */
reprieve_status rp_lane_finish(rp_lane *lane, CUresult queued, const char *deed);

#endif
