/* A future is an event. The driver's own callbacks will not do: one kind never runs after a fault,
 * the other holds a lock that stalls launches, and both hold up the stream. */
#include "gpu/future.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

#define DEED "finish the stream's work"

static int current_device(void)
{
    CUcontext context;
    CUdevice device;
    return rp_cuda.CtxGetCurrent(&context) || !context || rp_cuda.CtxGetDevice(&device) ? 0
                                                                                        : device;
}

reprieve_status rp_stream_enter(int device, CUstream stream, const char *call, CUcontext *context,
                                rp_cuda_visit *visit)
{
    reprieve_status status = rp_cuda_load();
    if (status)
        return status;
    if (device == REPRIEVE_CURRENT_DEVICE)
        device = current_device();
    if ((status = rp_cuda_context_of(device, stream, context)) ||
        (status = rp_cuda_enter(*context, visit)))
        return status;
    if ((status = rp_cuda_refuse_capture(stream, call)))
        rp_cuda_leave(visit);
    return status;
}

bool rp_future_settle(reprieve_future *future, reprieve_status status)
{
    pthread_mutex_lock(&future->lock);
    bool is_first = future->status == REPRIEVE_WAITING;
    if (is_first) {
        future->status = status;
        if (status < 0)
            RP_COPY(future->failure, rp_error());
        if (future->fd >= 0)
            eventfd_write(future->fd, 1);
        pthread_cond_broadcast(&future->settled);
    }
    pthread_mutex_unlock(&future->lock);
    return is_first;
}

void rp_future_drop_event(reprieve_future *future)
{
    rp_cuda_visit visit;
    pthread_mutex_lock(&future->event_lock);
    if (future->event && !rp_cuda_enter(future->context, &visit)) {
        rp_cuda.EventDestroy(future->event);
        rp_cuda_leave(&visit);
    }
    future->event = NULL;
    pthread_mutex_unlock(&future->event_lock);
}

void rp_future_release(reprieve_future *future)
{
    if (atomic_fetch_sub(&future->holders, 1) > 1)
        return;
    pthread_mutex_destroy(&future->event_lock);
    pthread_mutex_destroy(&future->lock);
    pthread_cond_destroy(&future->settled);
    free(future);
}

/* On the caller's thread, which is what the special handles are relative to. */
static reprieve_status record(reprieve_future *future, int device, const char *call)
{
    rp_cuda_visit visit;
    reprieve_status status =
        rp_stream_enter(device, future->stream, call, &future->context, &visit);
    if (status)
        return status;
    CUevent event;
    CUresult result = rp_cuda.EventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (!result) {
        future->event = event;
        result = rp_cuda.EventRecord(event, future->stream);
    }
    rp_cuda_leave(&visit);
    return rp_cuda_status(result, "use the stream");
}

static reprieve_status watch(int device, void *stream, reprieve_stream_callback *callback,
                             void *argument, reprieve_future **kept)
{
    reprieve_future *future = malloc(sizeof *future);
    if (!future)
        return rp_fail_memory();
    *future = (reprieve_future){.stream = stream,
                                .thread = stream == CU_STREAM_PER_THREAD ? gettid() : 0,
                                .callback = callback,
                                .argument = argument,
                                .holders = kept ? 2 : 1,
                                .event_lock = PTHREAD_MUTEX_INITIALIZER,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .settled = PTHREAD_COND_INITIALIZER,
                                .status = REPRIEVE_WAITING,
                                .fd = -1};
    reprieve_status status = record(future, device, kept ? "done" : "add_callback");
    if (status || (status = rp_watcher_add(future))) {
        rp_future_drop_event(future);
        free(future);
    } else if (kept) {
        *kept = future;
    }
    return status;
}

reprieve_status reprieve_cuda_add_callback(int device, void *stream,
                                           reprieve_stream_callback *callback, void *argument)
{
    if (!callback)
        return rp_fail(REPRIEVE_ERR_USAGE, "add_callback: the callback is NULL");
    return watch(device, stream, callback, argument, NULL);
}

reprieve_status reprieve_cuda_done(int device, void *stream, reprieve_future **future)
{
    if (!future)
        return rp_fail(REPRIEVE_ERR_USAGE, "done: the place for the future is NULL");
    *future = NULL;
    return watch(device, stream, NULL, NULL, future);
}

/* It fails in a forked child, where a thread that is gone may hold the future's locks. */
static reprieve_status check(const reprieve_future *future)
{
    return future ? rp_cuda_load() : rp_fail(REPRIEVE_ERR_USAGE, "the future is NULL");
}

reprieve_status reprieve_future_wait(reprieve_future *future, int64_t timeout_ms)
{
    reprieve_status status = check(future);
    if (status)
        return status;
    /* The clock is rounded down, and the wait must not be short. */
    int64_t deadline_ms = rp_now_ms() + MIN(timeout_ms, INT64_MAX / 2) + 1;
    pthread_mutex_lock(&future->lock);
    while (future->status == REPRIEVE_WAITING && timeout_ms > 0 &&
           rp_wait_until(&future->settled, &future->lock, deadline_ms))
        continue;
    status = future->status;
    pthread_mutex_unlock(&future->lock);
    return status < 0 ? rp_fail(status, "%s", future->failure) : status;
}

static reprieve_status query(const reprieve_future *future)
{
    rp_cuda_visit visit;
    reprieve_status status = rp_cuda_enter(future->context, &visit);
    if (status)
        return status;
    CUresult result = rp_cuda.EventQuery(future->event);
    rp_cuda_leave(&visit);
    return result == CUDA_ERROR_NOT_READY ? REPRIEVE_WAITING : rp_cuda_status(result, DEED);
}

reprieve_status reprieve_future_poll(reprieve_future *future)
{
    reprieve_status status = reprieve_future_wait(future, 0);
    if (status != REPRIEVE_WAITING)
        return status;
    pthread_mutex_lock(&future->event_lock);
    if (future->event && (status = query(future)) != REPRIEVE_WAITING)
        rp_future_settle(future, status);
    pthread_mutex_unlock(&future->event_lock);
    return reprieve_future_wait(future, 0);
}

bool reprieve_future_cancel(reprieve_future *future)
{
    return !check(future) && (rp_future_settle(future, REPRIEVE_CANCELLED) ||
                              reprieve_future_wait(future, 0) == REPRIEVE_CANCELLED);
}

reprieve_status reprieve_future_fd(reprieve_future *future, int *fd)
{
    if (!fd)
        return rp_fail(REPRIEVE_ERR_USAGE, "the place for the descriptor is NULL");
    *fd = -1;
    reprieve_status status = check(future);
    if (status)
        return status;
    pthread_mutex_lock(&future->lock);
    if (future->fd < 0)
        future->fd = eventfd(future->status != REPRIEVE_WAITING, EFD_CLOEXEC | EFD_NONBLOCK);
    *fd = future->fd;
    pthread_mutex_unlock(&future->lock);
    return *fd < 0 ? rp_fail_errno("cannot make a descriptor for the future") : REPRIEVE_OK;
}

void *reprieve_future_stream(const reprieve_future *future)
{
    return future ? future->stream : NULL;
}

void reprieve_future_free(reprieve_future *future)
{
    if (!future)
        return;
    int number = errno;
    bool is_ours = !rp_cuda_load();
    /* Once it is settled, nothing writes to the descriptor. */
    if (is_ours)
        rp_future_settle(future, REPRIEVE_CANCELLED);
    if (future->fd >= 0)
        close(future->fd);
    if (is_ours)
        rp_future_release(future);
    errno = number;
}
