#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "device.h"
#include "reprieve_cuda.h"

#define PATIENCE_MS 60000
#define SIZE 4096

static void take(sem_t *signal)
{
    struct timespec until = rp_timespec(rp_wall_ms() + PATIENCE_MS);
    ck_assert(!sem_timedwait(signal, &until));
}

static sem_t called, may_return;
static struct {
    int count;
    void *stream, *argument;
    reprieve_status status;
    char error[RP_ERROR_MAX];
    pthread_t thread;
    CUcontext context;
} seen;

static void note(void *stream, reprieve_status status, void *argument)
{
    seen.count++;
    seen.stream = stream;
    seen.status = status;
    seen.argument = argument;
    seen.thread = pthread_self();
    snprintf(seen.error, sizeof seen.error, "%s", reprieve_error());
    assert_cuda(rp_cuda.CtxGetCurrent(&seen.context)); /* the driver's threads may not */
    sem_post(&called);
}

static void dawdle(void *stream, reprieve_status status, void *argument)
{
    note(stream, status, argument);
    take(&may_return);
    sem_post(&called);
}

static CUstream start(void)
{
    sem_init(&called, 0, 0);
    sem_init(&may_return, 0, 0);
    gpu_start();
    return gpu_stream();
}

static reprieve_future *done(CUstream stream)
{
    reprieve_future *future;
    assert_ok(reprieve_cuda_done(0, stream, &future));
    return future;
}

static void finish(reprieve_future *future)
{
    assert_ok(reprieve_future_wait(future, PATIENCE_MS));
    reprieve_future_free(future);
}

static bool is_readable(reprieve_future *future, int timeout_ms)
{
    struct pollfd watched = {.events = POLLIN};
    assert_ok(reprieve_future_fd(future, &watched.fd));
    return poll(&watched, 1, timeout_ms) == 1;
}

static void *device_memory(void)
{
    return (void *)(uintptr_t)gpu_alloc(SIZE); /* NOLINT(performance-no-int-to-ptr) */
}

START_TEST(a_callback_runs_once_after_earlier_work)
{
    CUstream stream = start();
    void *argument = _i ? &seen : NULL;
    gpu_gate *gate = gpu_hold(stream);
    assert_ok(reprieve_cuda_add_callback(0, stream, note, argument));
    /* This one overtakes it. */
    assert_ok(reprieve_cuda_add_callback(0, gpu_stream(), note, NULL));
    take(&called);
    ck_assert(seen.count == 1 && seen.stream != stream);

    gpu_release(gate);
    take(&called);
    ck_assert(seen.stream == stream && seen.argument == argument && seen.status == REPRIEVE_OK);
    ck_assert(seen.context == gpu_start() && !pthread_equal(seen.thread, pthread_self()));
    assert_ok(reprieve_cuda_add_callback(0, stream, note, NULL));
    take(&called);
    ck_assert_int_eq(seen.count, 3);
}
END_TEST

static void count_up(void *stream, reprieve_status status, void *counter)
{
    (void)stream;
    ck_assert(status == REPRIEVE_OK && ((int *)counter)[-1] == 1);
    *(int *)counter += 1;
    sem_post(&called);
}

START_TEST(a_streams_callbacks_run_in_order)
{
    CUstream stream = start();
    static int counts[201] = {1};
    gpu_gate *gate = gpu_hold(stream);
    for (int i = 1; i <= 200; i++) {
        assert_ok(reprieve_cuda_add_callback(0, stream, count_up, &counts[i]));
        if (i == 100)
            gpu_release(gate);
    }
    for (int i = 0; i < 200; i++)
        take(&called);
}
END_TEST

START_TEST(a_slow_callback_delays_neither_the_stream_nor_futures)
{
    CUstream stream = start();
    assert_ok(reprieve_cuda_add_callback(0, stream, dawdle, NULL));
    take(&called);
    gpu_release(gpu_hold(stream));
    assert_cuda(gpu.StreamSynchronize(stream));
    finish(done(stream));
    sem_post(&may_return);
    take(&called);
}
END_TEST

START_TEST(four_futures_resolve_on_one_stream_or_on_four)
{
    CUstream streams[4] = {start()};
    gpu_gate *gates[4];
    reprieve_future *futures[4];
    for (int i = 1; i < 4; i++)
        streams[i] = _i ? gpu_stream() : streams[0];
    for (int i = 0; i < 4; i++) {
        gates[i] = gpu_hold(streams[i]);
        futures[i] = done(streams[i]);
    }
    for (int turn = 0; turn < 4; turn++) {
        int i = _i ? 3 - turn : turn;
        ck_assert_int_eq(reprieve_future_poll(futures[i]), REPRIEVE_WAITING);
        int64_t began_ms = rp_now_ms();
        ck_assert_int_eq(reprieve_future_wait(futures[i], 5), REPRIEVE_WAITING);
        ck_assert_int_ge(rp_now_ms() - began_ms, 5);
        ck_assert(!is_readable(futures[i], 0));
        gpu_release(gates[i]);
        ck_assert(is_readable(futures[i], PATIENCE_MS));
        assert_ok(reprieve_future_wait(futures[i], INT64_MAX));
        ck_assert(reprieve_future_stream(futures[i]) == streams[i]);
        reprieve_future_free(futures[i]);
    }
}
END_TEST

START_TEST(a_poll_sees_at_once_what_a_synchronisation_has)
{
    CUstream streams[] = {start(), NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    gpu_gate *gate = gpu_hold(streams[_i]);
    reprieve_future *future = done(streams[_i]);
    ck_assert_int_eq(reprieve_future_poll(future), REPRIEVE_WAITING);
    gpu_release(gate);
    assert_cuda(gpu.StreamSynchronize(streams[_i]));
    assert_ok(reprieve_future_poll(future));
    ck_assert(!reprieve_future_cancel(future) && is_readable(future, 0));
    finish(future);
}
END_TEST

static void *round_trip(void *pinned)
{
    static atomic_int fill = 1;
    gpu_start();
    CUstream stream = gpu_stream();
    char *out = pinned, *back = out + SIZE, *device = device_memory();
    memset(out, fill++, SIZE);
    assert_ok(reprieve_cuda_copy(0, stream, device, out, SIZE));
    assert_ok(reprieve_cuda_copy(0, stream, back, device, SIZE));
    finish(done(stream));
    ck_assert_mem_eq(back, out, SIZE);
    return NULL;
}

START_TEST(four_pinned_round_trips_run_in_parallel)
{
    start();
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        void *pinned;
        assert_cuda(rp_cuda.MemHostAlloc(&pinned, (size_t)2 * SIZE, 0));
        ck_assert(!pthread_create(&threads[i], NULL, round_trip, pinned));
    }
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}
END_TEST

START_TEST(a_cancelled_future_stays_so_and_the_next_completes)
{
    CUstream stream = start();
    for (int round = 0; round < 200; round++) {
        gpu_gate *gate = gpu_hold(stream);
        reprieve_future *first = done(stream), *second = done(stream);
        reprieve_future_free(done(stream));
        if (!round)
            ck_assert(reprieve_future_cancel(first) && is_readable(first, 0));
        gpu_release(gate);
        if (round % 2) /* so that the cancel races the watcher */
            assert_cuda(gpu.StreamSynchronize(stream));
        bool is_cancelled = reprieve_future_cancel(first);
        finish(second);
        ck_assert_int_eq(reprieve_future_poll(first),
                         is_cancelled ? REPRIEVE_CANCELLED : REPRIEVE_OK);
        ck_assert(reprieve_future_cancel(first) == is_cancelled);
        reprieve_future_free(first);
    }
}
END_TEST

START_TEST(a_trap_reaches_futures_and_callbacks)
{
    CUstream stream = start();
    gpu_gate *gate = gpu_hold(stream);
    gpu_trap(stream);
    reprieve_future *future = done(stream), *late;
    assert_ok(reprieve_cuda_add_callback(0, stream, note, NULL));
    gpu_release(gate);
    assert_fails(reprieve_future_wait(future, PATIENCE_MS), REPRIEVE_ERR_GPU, "CUDA error 7");
    assert_fails(reprieve_future_poll(future), REPRIEVE_ERR_GPU, "CUDA error 7");
    ck_assert(is_readable(future, 0) && !reprieve_future_cancel(future));
    reprieve_future_free(future);
    take(&called);
    ck_assert_int_eq(seen.status, REPRIEVE_ERR_GPU);
    assert_contains(seen.error, "CUDA error 7");
    assert_fails(reprieve_cuda_done(0, stream, &late), REPRIEVE_ERR_GPU, "CUDA error 7");
    ck_assert(!late);
}
END_TEST

static void *copy_as_a_stranger(void *argument)
{
    void **job = argument; /* a stream, and two device blocks */
    char out[SIZE], back[SIZE] = {0};
    memset(out, 7, SIZE);
    assert_ok(reprieve_cuda_copy(0, job[0], job[1], out, SIZE));
    assert_ok(reprieve_cuda_copy(REPRIEVE_CURRENT_DEVICE, job[0], job[2], job[1], SIZE));
    assert_ok(reprieve_cuda_copy(0, job[0], back, job[2], SIZE));
    finish(done(job[0]));
    ck_assert_mem_eq(back, out, SIZE);
    CUcontext context;
    assert_cuda(rp_cuda.CtxGetCurrent(&context));
    ck_assert(!context);
    return NULL;
}

START_TEST(a_thread_that_never_touched_cuda_copies)
{
    CUstream streams[] = {start(), NULL, CU_STREAM_PER_THREAD};
    void *job[] = {streams[_i], device_memory(), device_memory()};
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, copy_as_a_stranger, (void *)job));
    pthread_join(thread, NULL);
}
END_TEST

static void query_and_note(void *stream, reprieve_status status, void *event)
{
    assert_cuda(rp_cuda.EventQuery(event));
    note(stream, status, event);
}

START_TEST(a_capture_survives_and_its_stream_is_refused)
{
    CUstream stream = start(), captured = gpu_stream();
    CUevent event;
    assert_cuda(rp_cuda.EventCreate(&event, 0));
    gpu_gate *gate = gpu_hold(stream);
    assert_cuda(gpu.StreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    reprieve_future *future = done(stream), *refused;
    ck_assert_int_eq(reprieve_future_poll(future), REPRIEVE_WAITING);
    assert_ok(reprieve_cuda_add_callback(0, stream, query_and_note, event));
    gpu_release(gate);
    finish(future);
    take(&called);
    assert_fails(reprieve_cuda_done(0, captured, &refused), REPRIEVE_ERR_USAGE, "captured");
    assert_fails(reprieve_cuda_copy(0, captured, NULL, NULL, 0), REPRIEVE_ERR_USAGE, "captured");
    CUgraph graph;
    assert_cuda(gpu.StreamEndCapture(captured, &graph));
}
END_TEST

/* How often the watcher has gone to sleep. */
static long watcher_sleeps(void)
{
    long sleeps = -1;
    DIR *tasks = opendir("/proc/self/task");
    ck_assert(tasks);
    for (const struct dirent *task; (task = readdir(tasks));) {
        char path[300], text[4096] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        FILE *file = fopen(path, "re");
        if (!file)
            continue;
        const char *key = "\nvoluntary_ctxt_switches:";
        const char *count = fread(text, 1, sizeof text - 1, file) ? strstr(text, key) : NULL;
        if (count && strstr(text, "reprieve-watch"))
            sleeps = strtol(count + strlen(key), NULL, 10);
        fclose(file);
    }
    closedir(tasks);
    return sleeps;
}

START_TEST(the_watcher_rests_while_nothing_is_pending)
{
    CUstream stream = start();
    ck_assert_int_eq(watcher_sleeps(), -1);
    gpu_gate *gate = gpu_hold(stream);
    reprieve_future_free(done(stream));
    int64_t deadline_ms = rp_now_ms() + PATIENCE_MS;
    for (long before = -2, now; (now = watcher_sleeps()) != before; before = now) {
        ck_assert_int_lt(rp_now_ms(), deadline_ms);
        usleep(50000); /* the length of the quiet that is asked for */
    }
    gpu_release(gate);
}
END_TEST

START_TEST(a_forked_child_is_refused_and_spares_the_parent)
{
    CUstream stream = start();
    gpu_gate *gate = gpu_hold(stream);
    reprieve_future *future = done(stream), *other;
    ck_assert(!is_readable(future, 0));
    pid_t child = fork();
    if (!child) {
        bool is_refused = reprieve_future_wait(future, PATIENCE_MS) == REPRIEVE_ERR_GPU &&
                          strstr(reprieve_error(), "forked") && !reprieve_future_cancel(future) &&
                          reprieve_cuda_copy(0, stream, &other, &other, 1) == REPRIEVE_ERR_GPU;
        reprieve_future_free(future);
        _exit(!is_refused);
    }
    int result;
    ck_assert(waitpid(child, &result, 0) == child && result == 0);
    ck_assert(!is_readable(future, 0));
    gpu_release(gate);
    finish(future);
}
END_TEST

static reprieve_future *left_pending;
static gpu_gate *left_shut;

static void wait_at_exit(void)
{
    if (reprieve_future_wait(left_pending, PATIENCE_MS) != REPRIEVE_ERR_GPU || seen.count)
        _exit(1);
    gpu_release(left_shut);
}

START_TEST(an_exit_fails_futures_and_drops_callbacks)
{
    CUstream stream = start();
    atexit(wait_at_exit);
    left_shut = gpu_hold(stream);
    left_pending = done(stream);
    assert_ok(reprieve_cuda_add_callback(0, stream, note, NULL));
}
END_TEST

START_TEST(bad_arguments_are_refused)
{
    CUstream stream = start();
    reprieve_future *future;
    assert_fails(reprieve_cuda_done(99, NULL, &future), REPRIEVE_ERR_USAGE, "no GPU 99");
    assert_fails(reprieve_cuda_add_callback(0, stream, NULL, NULL), REPRIEVE_ERR_USAGE, "NULL");
    assert_fails(reprieve_cuda_copy(0, stream, NULL, &seen, 1), REPRIEVE_ERR_USAGE, "NULL");
    assert_fails(reprieve_future_poll(NULL), REPRIEVE_ERR_USAGE, "NULL");
    reprieve_future_free(NULL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_callback_runs_once_after_earlier_work, 0, 2);
    tcase_add_test(tests, a_streams_callbacks_run_in_order);
    tcase_add_test(tests, a_slow_callback_delays_neither_the_stream_nor_futures);
    tcase_add_loop_test(tests, four_futures_resolve_on_one_stream_or_on_four, 0, 2);
    tcase_add_loop_test(tests, a_poll_sees_at_once_what_a_synchronisation_has, 0, 4);
    tcase_add_test(tests, four_pinned_round_trips_run_in_parallel);
    tcase_add_test(tests, a_cancelled_future_stays_so_and_the_next_completes);
    tcase_add_test(tests, a_trap_reaches_futures_and_callbacks);
    tcase_add_loop_test(tests, a_thread_that_never_touched_cuda_copies, 0, 3);
    tcase_add_test(tests, a_capture_survives_and_its_stream_is_refused);
    tcase_add_test(tests, the_watcher_rests_while_nothing_is_pending);
    tcase_add_test(tests, a_forked_child_is_refused_and_spares_the_parent);
    tcase_add_test(tests, an_exit_fails_futures_and_drops_callbacks);
    tcase_add_test(tests, bad_arguments_are_refused);
}
