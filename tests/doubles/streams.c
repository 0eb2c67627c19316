/* Streams, each with a thread that does its work later. Their records are never freed, so that a
 * mark stays good. */
#include <signal.h>
#include <stdlib.h>
#include <utlist.h>

#include "model.h"

typedef struct work {
    struct work *prev, *next;
    model_action action;
    void *job;
    bool is_kernel;
    size_t wait_count;
    mark waits[];
} work;

typedef struct {
    CUhostFn function;
    void *data;
    bool banned;
} host_job;

CUstream model_streams;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static atomic_size_t device_syncs;

mark model_end_of(CUstream stream)
{
    return (mark){stream, stream->queued};
}

bool model_reached(mark place)
{
    return !place.stream || place.stream->finished >= place.count;
}

CUresult model_await(mark place)
{
    while (!model_reached(place) && !place.stream->context->fault)
        pthread_cond_wait(&progress, &model_lock);
    return place.stream ? place.stream->context->fault : CUDA_SUCCESS;
}

CUresult model_await_device(CUcontext context)
{
    device_syncs++;
    for (CUstream stream = model_streams; stream; stream = stream->next)
        if (stream->context == context)
            TRY(model_await(model_end_of(stream)));
    return CUDA_SUCCESS;
}

void model_await_kernels(CUcontext context)
{
    for (CUstream stream = model_streams; stream; stream = stream->next)
        if (stream->context == context && stream->in_kernel)
            model_await((mark){stream, stream->finished + 1});
}

size_t double_device_syncs(void)
{
    return device_syncs;
}

static void perform(CUstream stream, work *next)
{
    for (size_t i = 0; i < next->wait_count; i++)
        model_await(next->waits[i]);
    if (!next->action || stream->context->fault)
        return;
    stream->in_kernel = next->is_kernel;
    pthread_mutex_unlock(&model_lock);
    CUresult fault = next->action(next->job);
    pthread_mutex_lock(&model_lock);
    stream->in_kernel = false;
    if (!stream->context->fault)
        stream->context->fault = fault;
}

static void *serve(void *argument)
{
    CUstream stream = argument;
    cuCtxSetCurrent(stream->context);
    LOCK();
    while (stream->queue || !stream->destroyed) {
        work *next = stream->queue;
        if (!next) {
            pthread_cond_wait(&stream->wake, &model_lock);
            continue;
        }
        perform(stream, next);
        DL_DELETE(stream->queue, next);
        free(next->job);
        free(next);
        stream->finished++;
        pthread_cond_broadcast(&progress);
    }
    return NULL;
}

static CUstream create(CUcontext context, bool blocking)
{
    CUstream stream = model_zeroed(sizeof *stream);
    stream->context = context;
    stream->blocking = blocking;
    pthread_cond_init(&stream->wake, NULL);
    LL_PREPEND(model_streams, stream);

    /* A GPU takes no signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, stream) || pthread_detach(thread))
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return stream;
}

static bool is_special(CUstream stream)
{
    return (uintptr_t)stream <= 2; /* NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD */
}

static CUresult look_up(CUstream *stream)
{
    static _Thread_local CUstream own[DEVICES_MAX];
    if (!is_special(*stream)) {
        for (CUstream known = model_streams; known; known = known->next)
            if (known == *stream && !known->destroyed)
                return CUDA_SUCCESS;
        return CUDA_ERROR_INVALID_HANDLE;
    }
    CUcontext context = NULL;
    model_current(&context);
    REQUIRE(context, INVALID_CONTEXT);
    CUstream *place = *stream == CU_STREAM_PER_THREAD ? &own[context->device] : &context->legacy;
    if (!*place)
        *place = create(context, true);
    *stream = *place;
    return CUDA_SUCCESS;
}

CUresult model_resolve(CUstream *stream)
{
    TRY(look_up(stream));
    return (*stream)->context->fault;
}

/* The legacy stream and the blocking ones wait for each other's earlier work. */
static bool must_follow(CUstream stream, CUstream other)
{
    CUstream legacy = stream->context->legacy;
    return other != stream && other->context == stream->context && other->queue &&
           stream->blocking && other->blocking && (stream == legacy || other == legacy);
}

CUresult model_queue(CUstream stream, model_action action, void *job, bool is_kernel, mark after)
{
    CUresult result = stream->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED
                          ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                          : model_legacy_use(stream);
    if (result || stream->capture) {
        free(job); /* graphs are never launched */
        return result;
    }
    size_t count = 1;
    for (CUstream other = model_streams; other; other = other->next)
        count += must_follow(stream, other);
    work *added = model_zeroed(sizeof *added + count * sizeof(mark));
    *added = (work){.action = action, .job = job, .is_kernel = is_kernel};
    added->waits[added->wait_count++] = after;
    for (CUstream other = model_streams; other; other = other->next)
        if (must_follow(stream, other))
            added->waits[added->wait_count++] = model_end_of(other);
    DL_APPEND(stream->queue, added);
    stream->queued++;
    pthread_cond_signal(&stream->wake);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(model_current(&context));
    *stream = create(context, !(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    ENTER();
    REQUIRE(!is_special(stream), INVALID_HANDLE);
    TRY(look_up(&stream));
    stream->destroyed = true;
    pthread_cond_signal(&stream->wake);
    return stream->context->fault;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    ENTER();
    TRY(look_up(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    ENTER();
    TRY(model_resolve(&stream));
    TRY(model_uncaptured(stream));
    TRY(model_unsafe_call());
    for (CUstream other = model_streams; other; other = other->next)
        REQUIRE(stream != stream->context->legacy || !must_follow(stream, other), NOT_READY);
    return stream->queue ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    ENTER();
    TRY(model_resolve(&stream));
    TRY(model_uncaptured(stream));
    TRY(model_unsafe_call());
    if (stream == stream->context->legacy)
        TRY(model_queue(stream, NULL, NULL, false, (mark){0}));
    return model_await(model_end_of(stream));
}

static CUresult call_host(void *argument)
{
    host_job *job = argument;
    model_in_callback = job->banned;
    job->function(job->data);
    model_in_callback = false;
    return CUDA_SUCCESS;
}

static CUresult queue_host(CUstream stream, host_job wanted)
{
    ENTER();
    TRY(model_resolve(&stream));
    host_job *job = model_zeroed(sizeof *job);
    *job = wanted;
    return model_queue(stream, call_host, job, !wanted.banned, (mark){0});
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    return queue_host(stream, (host_job){function, data, true});
}

CUresult double_enqueue(CUstream stream, CUhostFn function, void *data)
{
    return queue_host(stream, (host_job){function, data, false});
}
