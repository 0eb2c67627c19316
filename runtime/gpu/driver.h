/* CUDA's driver, opened at run time. */
#ifndef RP_DRIVER_H
#define RP_DRIVER_H

#include <cudaTypedefs.h>

#include "base/error.h"

/* Each call is asked for at the version of the signature that we use. */
#define RP_CUDA_CALLS(X)             \
    X(CtxGetCurrent, 4000)           \
    X(CtxGetDevice, 2000)            \
    X(CtxPopCurrent, 4000)           \
    X(CtxPushCurrent, 4000)          \
    X(DeviceGet, 2000)               \
    X(DevicePrimaryCtxRetain, 7000)  \
    X(EventCreate, 2000)             \
    X(EventDestroy, 4000)            \
    X(EventQuery, 2000)              \
    X(EventRecord, 2000)             \
    X(GetErrorString, 6000)          \
    X(Init, 2000)                    \
    X(KernelGetFunction, 12000)      \
    X(LaunchKernel, 4000)            \
    X(LibraryGetKernel, 12000)       \
    X(LibraryLoadData, 12000)        \
    X(MemAlloc, 3020)                \
    X(MemAllocAsync, 11020)          \
    X(MemFree, 3020)                 \
    X(MemFreeAsync, 11020)           \
    X(MemFreeHost, 2000)             \
    X(MemGetInfo, 3020)              \
    X(MemHostAlloc, 2020)            \
    X(MemHostGetDevicePointer, 3020) \
    X(MemHostRegister, 6050)         \
    X(MemHostUnregister, 4000)       \
    X(MemcpyAsync, 4000)             \
    X(MemcpyDtoHAsync, 3020)         \
    X(MemcpyHtoDAsync, 3020)         \
    X(MemsetD32Async, 3020)          \
    X(PointerGetAttributes, 7000)    \
    X(StreamCreate, 2000)            \
    X(StreamDestroy, 4000)           \
    X(StreamGetCtx, 9020)            \
    X(StreamIsCapturing, 10000)      \
    X(StreamQuery, 2000)             \
    X(StreamSynchronize, 2000)       \
    X(StreamWaitEvent, 3020)         \
    X(ThreadExchangeStreamCaptureMode, 10010)

#define RP_CUDA_MEMBER(name, version) PFN_cu##name##_v##version name;
/* Valid once rp_cuda_load() has succeeded. */
extern struct rp_cuda_calls {
    RP_CUDA_CALLS(RP_CUDA_MEMBER)
} rp_cuda;

/* Any thread, any number of times. */
reprieve_status rp_cuda_load(void);

/* A failure says "cannot `deed`", and why. */
reprieve_status rp_cuda_status(CUresult result, const char *deed);

/* The context of a stream as reprieve_cuda.h defines it. It loads the driver. */
reprieve_status rp_cuda_context_of(int device, CUstream stream, CUcontext *context);

/* Between these the context is current, and this thread's calls do not disturb a graph capture on
 * another. Leave only what was entered. */
typedef struct {
    CUstreamCaptureMode mode;
} rp_cuda_visit;
reprieve_status rp_cuda_enter(CUcontext context, rp_cuda_visit *visit);
void rp_cuda_leave(rp_cuda_visit *visit);

/* Within a visit: fails if the stream is being captured into a graph. */
reprieve_status rp_cuda_refuse_capture(CUstream stream, const char *call);

/* The pause between two polls grows with the wait, and so adds at most a small part to it. */
unsigned rp_next_pause_us(unsigned *waited_us);

/* Within a visit: both wait for the event, with no call that could block for good. The first gives
 * the last query's result, and leaves this thread's error as it is. */
CUresult rp_cuda_poll(CUevent event, int64_t deadline_ms);
reprieve_status rp_cuda_await(CUevent event, int64_t deadline_ms, const char *deed);

/* Once collectives have been aborted, what the GPU computes is junk, and is never saved. */
void rp_cuda_taint(bool tainted);
bool rp_cuda_is_tainted(void);

/* kernels.c, within a visit: queues one of our kernels, whose one argument is `*job`. The first
 * launch in a context loads it, which may wait for the kernels that are running. */
reprieve_status rp_cuda_launch(const char *kernel, uint32_t blocks, uint32_t threads, void *job,
                               CUstream stream);

#endif
