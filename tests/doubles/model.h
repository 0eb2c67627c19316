/* What the parts of the driver's double share. One lock guards it all, and work runs outside it. */
#ifndef TESTS_MODEL_H
#define TESTS_MODEL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "double.h"

#define DEVICES_MAX 8

struct CUctx_st {
    CUdevice device;
    _Atomic CUresult fault; /* sticky */
    CUstream legacy;
    size_t allocated;
};

/* Reached when the stream has finished `count` pieces of work, or at once if it has no stream. */
typedef struct {
    CUstream stream;
    uint64_t count;
} mark;

struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool blocking, destroyed, in_kernel;
    struct work *queue;
    uint64_t queued, finished;
    pthread_cond_t wake;
    CUstreamCaptureStatus capture;
    CUstreamCaptureMode capture_mode;
    pthread_t capturer;
};

#define TRY(call)                  \
    do {                           \
        CUresult failure = (call); \
        if (failure)               \
            return failure;        \
    } while (0)
#define REQUIRE(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)
/* Holds the lock to the end of the block. */
#define LOCK() \
    __attribute__((cleanup(model_unlock), unused)) int held = pthread_mutex_lock(&model_lock)
#define ENTER()          \
    TRY(model_usable()); \
    LOCK()

/* contexts.c */
extern pthread_mutex_t model_lock;
extern _Thread_local bool model_in_callback;
void model_unlock(const int *held);
CUresult model_usable(void);
/* Fails if there is none, or it has failed. */
CUresult model_current(CUcontext *context);
long long model_setting(const char *variable, long long otherwise);
void *model_zeroed(size_t size);

/* streams.c, under the lock */
typedef CUresult (*model_action)(void *job);
extern CUstream model_streams;
/* Turns a special handle into a stream. It fails if the context has. */
CUresult model_resolve(CUstream *stream);
/* Takes over `job`, which is from malloc(). A failure of the action is the context's. */
CUresult model_queue(CUstream stream, model_action action, void *job, bool is_kernel, mark after);
mark model_end_of(CUstream stream);
bool model_reached(mark place);
CUresult model_await(mark place);
CUresult model_await_device(CUcontext context);
void model_await_kernels(CUcontext context);

/* capture.c, under the lock. Each wrecks the captures that forbid the call. */
CUresult model_unsafe_call(void);
CUresult model_uncaptured(CUstream stream);
CUresult model_legacy_use(CUstream stream);

/* launch.c, within a kernel */
void *model_at(uint64_t address, size_t size, size_t alignment);
_Noreturn void model_trap(CUresult fault);
bool model_has_failed(void);

/* memory.c: the device or pinned block that holds an address. */
typedef struct {
    uint64_t address;
    size_t size;
    char *bytes;
    bool on_device;
} span;
span model_span(uint64_t address); /* under the lock; empty if there is none */
static inline void *span_at(span within, uint64_t address, size_t size)
{
    uint64_t offset = address - within.address;
    return offset < within.size && size <= within.size - offset ? within.bytes + offset : NULL;
}

/* kernels.c. Each takes one argument, and the table ends with an empty row. */
typedef struct {
    const char *name;
    size_t job_size;
    void (*run)(const void *job, uint32_t blocks, uint32_t threads);
} model_kernel;
extern const model_kernel model_kernels[];

#endif
