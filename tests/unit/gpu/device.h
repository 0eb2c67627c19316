/* Lets one suite run against the driver's double, or with REPRIEVE_REAL_GPU=1 against a real GPU.
 * Whatever goes wrong in here fails the test. */
#ifndef TESTS_DEVICE_H
#define TESTS_DEVICE_H

#include "double.h"

#include "calls.h"
#include "gpu/driver.h"
#include "suite.h"

#define assert_cuda(call) ck_assert_int_eq(call, CUDA_SUCCESS)

/* After gpu_start(): the calls that rp_cuda lacks. */
extern struct gpu_calls {
    TEST_CUDA_CALLS(RP_CUDA_MEMBER)
} gpu;

bool gpu_is_double(void);
/* One of double.h's controls, as in GPU_DOUBLE(double_device_syncs)(). */
#define GPU_DOUBLE(control) ((__typeof__(&(control)))gpu_symbol(#control))
void *gpu_symbol(const char *name);

/* Makes the first GPU's primary context current on this thread. */
CUcontext gpu_start(void);
/* A non-blocking one. */
CUstream gpu_stream(void);
CUdeviceptr gpu_alloc(size_t size);
/* These are done when they return, and wait for no other stream. */
void gpu_upload(CUdeviceptr to, const void *from, size_t size);
void gpu_download(void *to, CUdeviceptr from, size_t size);

/* A kernel spins on the stream until the gate is released. Meanwhile a free, or a kernel's first
 * use, may block. */
typedef struct gpu_gate gpu_gate;
gpu_gate *gpu_hold(CUstream stream);
void gpu_release(gpu_gate *gate);

/* Queues a kernel that ruins the context. */
void gpu_trap(CUstream stream);

#endif
