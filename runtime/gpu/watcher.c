/* Two threads, each started at first need and asleep while it has no work. The watcher polls the
 * oldest future of each stream. The caller runs callbacks, so that a slow one delays no future. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "gpu/future.h"

#define PENDING_MAX (1 << 20)
#define EXIT_PATIENCE_MS 1000

typedef struct {
    reprieve_future *first, *last;
} queue;

/* One stream's futures, oldest first. Only the watcher takes from it, or frees it. */
typedef struct track {
    queue futures; /* never empty */
    struct track *next;
} track;

typedef struct {
    pthread_t thread;
    bool is_started;
    pthread_cond_t wake;
} worker;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static worker watcher = {.wake = PTHREAD_COND_INITIALIZER};
static worker caller = {.wake = PTHREAD_COND_INITIALIZER};
static track *tracks;
static queue due; /* callbacks */
static size_t pending;
static unsigned quiet_us; /* since a future last came or went */
static atomic_bool is_exiting;

static void push(queue *into, reprieve_future *future)
{
    future->next = NULL;
    *(into->first ? &into->last->next : &into->first) = future;
    into->last = future;
}

static reprieve_future *pop(queue *from)
{
    reprieve_future *future = from->first;
    from->first = future->next;
    return future;
}

/* Lets the lock go while it is in the driver. At exit, futures stay where they are. */
static bool has_ended(reprieve_future *future)
{
    pthread_mutex_unlock(&lock);
    bool ended = reprieve_future_poll(future) != REPRIEVE_WAITING && !is_exiting;
    if (ended)
        rp_future_drop_event(future);
    pthread_mutex_lock(&lock);
    return ended;
}

static void retire(reprieve_future *future)
{
    quiet_us = 0;
    if (future->callback) {
        push(&due, future);
        pthread_cond_signal(&caller.wake);
    } else {
        pending--;
        rp_future_release(future);
    }
}

/* One future a track, so that a busy stream cannot starve the others. */
static void sweep(void)
{
    for (track **place = &tracks; *place && !is_exiting;) {
        track *one = *place;
        if (has_ended(one->futures.first))
            retire(pop(&one->futures));
        if (one->futures.first) {
            place = &one->next;
        } else {
            *place = one->next;
            free(one);
        }
    }
}

static void pause_briefly(void)
{
    long pause_us = rp_next_pause_us(&quiet_us);
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += pause_us * 1000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_clockwait(&watcher.wake, &lock, CLOCK_MONOTONIC, &until);
}

static void *watch(void *unused)
{
    pthread_mutex_lock(&lock);
    while (!is_exiting) {
        if (!tracks)
            pthread_cond_wait(&watcher.wake, &lock);
        else if (quiet_us)
            pause_briefly();
        quiet_us++; /* a future that comes or goes clears it, which skips the pause */
        sweep();
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

/* Within a visit, so that the callback's own CUDA calls spare a capture on another thread. */
static void call(reprieve_future *future)
{
    rp_cuda_visit visit;
    bool is_visiting = !rp_cuda_enter(future->context, &visit);
    future->callback(future->stream, reprieve_future_wait(future, 0), future->argument);
    if (is_visiting && !is_exiting)
        rp_cuda_leave(&visit);
    rp_future_release(future);
}

static void *call_back(void *unused)
{
    pthread_mutex_lock(&lock);
    while (!is_exiting) {
        if (!due.first) {
            pthread_cond_wait(&caller.wake, &lock);
            continue;
        }
        reprieve_future *future = pop(&due);
        pending--;
        pthread_mutex_unlock(&lock);
        call(future);
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
    return unused;
}

static reprieve_status exiting(void)
{
    return rp_fail(REPRIEVE_ERR_GPU, "cannot watch the stream: the process is exiting");
}

static void join(const worker *one)
{
    struct timespec until = rp_timespec(rp_wall_ms() + EXIT_PATIENCE_MS);
    if (one->is_started && !pthread_equal(one->thread, pthread_self()))
        pthread_timedjoin_np(one->thread, NULL, &until);
}

/* Registered after the driver has started, so it runs before the driver takes itself apart. */
static void stop_at_exit(void)
{
    if (rp_cuda_load())
        return; /* a forked child has no threads, and the lock may be held */
    pthread_mutex_lock(&lock);
    is_exiting = true;
    for (const track *one = tracks; one; one = one->next)
        for (reprieve_future *future = one->futures.first; future; future = future->next)
            rp_future_settle(future, exiting());
    pthread_cond_signal(&watcher.wake);
    pthread_cond_signal(&caller.wake);
    pthread_mutex_unlock(&lock);
    join(&watcher);
    join(&caller);
}

static reprieve_status start(worker *one, const char *name, void *(*body)(void *))
{
    static bool will_stop;
    if (!will_stop && atexit(stop_at_exit))
        return rp_fail_memory();
    will_stop = true;
    reprieve_status status =
        one->is_started ? REPRIEVE_OK : rp_thread_start(&one->thread, name, body, NULL);
    one->is_started = !status;
    return status;
}

static bool share_stream(const reprieve_future *one, const reprieve_future *other)
{
    return one->stream == other->stream && one->context == other->context &&
           one->thread == other->thread;
}

static reprieve_status add(reprieve_future *future)
{
    if (is_exiting)
        return exiting();
    if (pending == PENDING_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "%d futures and callbacks are pending; wait for some",
                       PENDING_MAX);
    reprieve_status status = start(&watcher, "reprieve-watch", watch);
    if (status || (future->callback && (status = start(&caller, "reprieve-call", call_back))))
        return status;
    /* A new track goes last, which leaves a sweep's place in the list valid. */
    track **place = &tracks;
    while (*place && !share_stream((*place)->futures.first, future))
        place = &(*place)->next;
    if (!*place && !(*place = calloc(1, sizeof **place)))
        return rp_fail_memory();
    push(&(*place)->futures, future);
    pending++;
    quiet_us = 0;
    pthread_cond_signal(&watcher.wake);
    return REPRIEVE_OK;
}

reprieve_status rp_watcher_add(reprieve_future *future)
{
    pthread_mutex_lock(&lock);
    reprieve_status status = add(future);
    pthread_mutex_unlock(&lock);
    return status;
}
