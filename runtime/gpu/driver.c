#include "gpu/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "reprieve_cuda.h"

#define LIBRARY "libcuda.so.1"
#define DEVICES_MAX 64
#define PAUSE_MIN_US 10
#define PAUSE_MAX_US 1000

struct rp_cuda_calls rp_cuda;

static _Atomic pid_t loader; /* the process that began to load it */
static char obstacle[RP_ERROR_MAX];
static CUcontext _Atomic primaries[DEVICES_MAX];
static atomic_bool is_tainted;

reprieve_status rp_cuda_status(CUresult result, const char *deed)
{
    if (result == CUDA_SUCCESS)
        return REPRIEVE_OK;
    const char *text = NULL;
    rp_cuda.GetErrorString(result, &text);
    return rp_fail(REPRIEVE_ERR_GPU, "cannot %s: %s (CUDA error %d)", deed,
                   text ? text : "unknown error", result);
}

static reprieve_status look_up(void *library)
{
#define RP_CUDA_ENTRY(name, version) {"cu" #name, version, (void **)&rp_cuda.name},
    static const struct {
        const char *name;
        int version;
        void **place;
    } calls[] = {RP_CUDA_CALLS(RP_CUDA_ENTRY)};
    PFN_cuGetProcAddress_v12000 find;
    *(void **)&find = dlsym(library, "cuGetProcAddress_v2");
    for (size_t i = 0; i < RP_COUNT(calls); i++)
        if (!find ||
            find(calls[i].name, calls[i].place, calls[i].version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                 NULL) ||
            !*calls[i].place)
            return rp_fail(
                REPRIEVE_ERR_GPU,
                "this NVIDIA driver is too old: it lacks %s; use one for CUDA 12 or later",
                find ? calls[i].name : "cuGetProcAddress_v2");
    return REPRIEVE_OK;
}

static reprieve_status open_driver(void)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return rp_fail(REPRIEVE_ERR_GPU, "this node has no NVIDIA driver: %s", dlerror());
    reprieve_status status = look_up(library);
    if (status)
        return status;
    CUresult result = rp_cuda.Init(0);
    return rp_cuda_status(result, result == CUDA_ERROR_NOT_INITIALIZED
                                      ? "start CUDA, as in a forked child; spawn it instead"
                                      : "start CUDA on this node");
}

static void load(void)
{
    if (open_driver())
        RP_COPY(obstacle, rp_error());
}

reprieve_status rp_cuda_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pid_t first = 0;
    pid_t own = getpid();
    if (!atomic_compare_exchange_strong(&loader, &first, own) && first != own)
        return rp_fail(REPRIEVE_ERR_GPU,
                       "a forked child cannot use CUDA once its parent has; spawn it instead");
    pthread_once(&once, load);
    return *obstacle ? rp_fail(REPRIEVE_ERR_GPU, "%s", obstacle) : REPRIEVE_OK;
}

reprieve_status reprieve_cuda_check(void)
{
    return rp_cuda_load();
}

/* It is retained for good: releasing it could destroy what the program has made in it since. */
static reprieve_status primary_context(int ordinal, CUdevice device, CUcontext *context)
{
    if (ordinal < DEVICES_MAX && (*context = primaries[ordinal]))
        return REPRIEVE_OK;
    reprieve_status status =
        rp_cuda_status(rp_cuda.DevicePrimaryCtxRetain(context, device), "open the GPU");
    if (!status && ordinal < DEVICES_MAX)
        primaries[ordinal] = *context;
    return status;
}

reprieve_status rp_cuda_context_of(int ordinal, CUstream stream, CUcontext *context)
{
    reprieve_status status = rp_cuda_load();
    if (status)
        return status;
    if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
        return rp_cuda_status(rp_cuda.StreamGetCtx(stream, context), "use the stream");
    CUdevice device, current;
    if (rp_cuda.DeviceGet(&device, ordinal))
        return rp_fail(REPRIEVE_ERR_USAGE, "there is no GPU %d; check CUDA_VISIBLE_DEVICES",
                       ordinal);
    if (!rp_cuda.CtxGetCurrent(context) && *context && !rp_cuda.CtxGetDevice(&current) &&
        current == device)
        return REPRIEVE_OK;
    return primary_context(ordinal, device, context);
}

reprieve_status rp_cuda_enter(CUcontext context, rp_cuda_visit *visit)
{
    reprieve_status status = rp_cuda_load();
    if (status ||
        (status = rp_cuda_status(rp_cuda.CtxPushCurrent(context), "use the GPU's context")))
        return status;
    visit->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    rp_cuda.ThreadExchangeStreamCaptureMode(&visit->mode);
    return REPRIEVE_OK;
}

void rp_cuda_leave(rp_cuda_visit *visit)
{
    rp_cuda.ThreadExchangeStreamCaptureMode(&visit->mode);
    rp_cuda.CtxPopCurrent(&(CUcontext){NULL});
}

reprieve_status rp_cuda_refuse_capture(CUstream stream, const char *call)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = rp_cuda.StreamIsCapturing(stream, &capture);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "%s: the stream is being captured into a graph; call it outside the capture",
                       call);
    return rp_cuda_status(result, "use the stream");
}

unsigned rp_next_pause_us(unsigned *waited_us)
{
    unsigned pause_us = MIN(MAX(*waited_us / 8, PAUSE_MIN_US), PAUSE_MAX_US);
    *waited_us += pause_us < PAUSE_MAX_US ? pause_us : 0;
    return pause_us;
}

CUresult rp_cuda_poll(CUevent event, int64_t deadline_ms)
{
    CUresult result;
    unsigned waited_us = 0;
    while ((result = rp_cuda.EventQuery(event)) == CUDA_ERROR_NOT_READY &&
           rp_now_ms() < deadline_ms)
        usleep(rp_next_pause_us(&waited_us));
    return result;
}

reprieve_status rp_cuda_await(CUevent event, int64_t deadline_ms, const char *deed)
{
    CUresult result = rp_cuda_poll(event, deadline_ms);
    if (result == CUDA_ERROR_NOT_READY)
        return rp_fail(REPRIEVE_ERR_GPU, "cannot %s: the GPU has not finished its earlier work",
                       deed);
    return rp_cuda_status(result, deed);
}

void rp_cuda_taint(bool tainted)
{
    is_tainted = tainted;
}

bool rp_cuda_is_tainted(void)
{
    return is_tainted;
}
