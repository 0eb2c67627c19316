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
#define RP_WORKSPACE (UINT64_C(6) << 20) /* for the extents of 250,000 tensors */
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
    CUdeviceptr memory;    /* the lanes' windows, the workspace, the tables */
    CUdeviceptr workspace; /* so that a save works on a device that is full */
    atomic_bool workspace_taken;
    uint64_t spared;
    bool has_pinned_state;
    CUdeviceptr tables;
    uint32_t *pinned;
    atomic_uint turn;
    rp_lane lanes[RP_LANES];
};

/* Within a visit: waits for an event on the training stream. Fails if that is junk by then. */
reprieve_status rp_gpu_await_training(CUevent event);

/* Within a visit: waits for what is queued on the lane. A failure in `queued` is the one given. */
reprieve_status rp_lane_finish(rp_lane *lane, CUresult queued, const char *deed);

#endif
