/* Start-up, devices and their primary contexts. */
#include <stdlib.h>
#include <unistd.h>

#include "model.h"

#define STACK_MAX 32

pthread_mutex_t model_lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local bool model_in_callback;

static _Atomic pid_t starter;
static struct CUctx_st primaries[DEVICES_MAX];
static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local int depth;

void model_unlock(const int *held)
{
    (void)held;
    pthread_mutex_unlock(&model_lock);
}

CUresult model_usable(void)
{
    REQUIRE(starter == getpid(), NOT_INITIALIZED);
    return model_in_callback ? CUDA_ERROR_NOT_PERMITTED : CUDA_SUCCESS;
}

CUresult model_current(CUcontext *context)
{
    REQUIRE(depth, INVALID_CONTEXT);
    *context = stack[depth - 1];
    return (*context)->fault;
}

long long model_setting(const char *variable, long long otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoll(text, NULL, 0) : otherwise;
}

void *model_zeroed(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

static int device_count(void)
{
    long long count = model_setting("DOUBLE_CUDA_DEVICES", 1);
    return count < DEVICES_MAX ? (int)count : DEVICES_MAX;
}

static bool is_context(CUcontext context)
{
    return (uintptr_t)context - (uintptr_t)primaries < sizeof primaries;
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(!flags, INVALID_VALUE);
    REQUIRE(device_count(), NO_DEVICE);
    atomic_compare_exchange_strong(&starter, &(pid_t){0}, getpid());
    return model_usable();
}

CUresult cuDeviceGetCount(int *count)
{
    *count = device_count();
    return model_usable();
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    TRY(model_usable());
    REQUIRE(ordinal >= 0 && ordinal < device_count(), INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    ENTER();
    REQUIRE(device >= 0 && device < device_count(), INVALID_DEVICE);
    *context = &primaries[device];
    (*context)->device = device;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return cuDeviceGet(&device, device);
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = depth ? stack[depth - 1] : NULL;
    return model_usable();
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    ENTER();
    REQUIRE(depth, INVALID_CONTEXT);
    *device = stack[depth - 1]->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    TRY(model_usable());
    REQUIRE(is_context(context), INVALID_CONTEXT);
    if (depth == STACK_MAX)
        abort(); /* something pushes and never pops */
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    TRY(model_usable());
    REQUIRE(depth, INVALID_CONTEXT);
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    TRY(model_usable());
    REQUIRE(!context || is_context(context), INVALID_CONTEXT);
    depth -= depth > 0;
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    ENTER();
    CUcontext context;
    TRY(model_current(&context));
    for (CUstream stream = model_streams; stream; stream = stream->next)
        if (stream->context == context)
            TRY(model_uncaptured(stream));
    return model_await_device(context);
}
