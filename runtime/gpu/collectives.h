/* NCCL, opened at run time. The little that we use of it is declared here, so that a build needs
 * no nccl.h. */
#ifndef RP_COLLECTIVES_H
#define RP_COLLECTIVES_H

#include "gpu/driver.h"

enum {
    RP_NCCL_IN_PROGRESS = 7,
    RP_NCCL_UINT64 = 5,
    RP_NCCL_SUM = 0,
};

typedef struct {
    unsigned char bytes[128];
} rp_nccl_id;

/* As of 2.17. Later releases go by its size and version. */
typedef struct {
    size_t size;
    unsigned magic;
    unsigned version;
    int blocking;
    int cluster_size;
    int min_blocks;
    int max_blocks;
    const char *network;
} rp_nccl_config;

/* Valid once rp_nccl_load() has succeeded. */
extern struct rp_nccl_calls {
    int (*AllReduce)(CUdeviceptr from, CUdeviceptr to, size_t count, int type, int operation,
                     void *comm, CUstream stream);
    int (*CommAbort)(void *comm);
    int (*CommCount)(void *comm, int *count);
    int (*CommDestroy)(void *comm);
    int (*CommGetAsyncError)(void *comm, int *result);
    int (*CommInitRankConfig)(void **comm, int ranks, rp_nccl_id id, int rank,
                              rp_nccl_config *config);
    int (*CommRevoke)(void *comm, int flags); /* NULL before 2.28.7 */
    const char *(*GetErrorString)(int result);
    int (*GetUniqueId)(rp_nccl_id *id);
} rp_nccl;

/* Any thread. With `must_be_loaded`, only the copy that the program has loaded will do. */
reprieve_status rp_nccl_load(bool must_be_loaded);

/* A failure says "cannot `deed`", and why. */
reprieve_status rp_nccl_status(int result, const char *deed);

/* Within a visit: makes a communicator of one channel, which takes little device memory. It waits
 * for the other ranks, with no limit. */
reprieve_status rp_nccl_connect(void **comm, const rp_nccl_id *id, uint32_t rank, uint32_t ranks);

#endif
