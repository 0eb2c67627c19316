/* Agreement over NCCL, while all ranks are well. */
#include <signal.h>
#include <unistd.h>

#include "base/reason.h"
#include "gpu/voter.h"
#include "world.h"

#define LAG 2
#define ENDLESS UINT64_MAX

static size_t device_syncs(void)
{
    return gpu_is_double() ? GPU_DOUBLE(double_device_syncs)() : 0;
}

static void take_steps(int count)
{
    while (count--)
        assert_ok(reprieve_step(run));
}

static void close_at_one_step(void)
{
    world->steps[rank] = reprieve_completed(run);
    assert_ok(reprieve_close(run));
    meet_others();
    ck_assert_uint_eq(world->steps[0], world->steps[1]);
}

static void fail_test(void *context)
{
    (void)context;
    ck_abort_msg("%s", rp_error());
}

/* There is no run here, and so no link. */
static void vote_alone(int lag)
{
    rp_voter *voter = new_voter(lag, 60000, fail_test);
    meet_others();
    assert_ok(rp_voter_start(voter, world->id_text));
    for (uint64_t step = 1; step < 50; step++) {
        if (rank == 1 && (step == 5 || step == 20)) {
            assert_cuda(gpu.StreamSynchronize(stream));
            rp_voter_wish(voter, step == 5 ? RP_REQUEST : RP_TERM);
        }
        uint32_t reasons;
        assert_ok(rp_voter_read(voter, &reasons));
        ck_assert_uint_eq(reasons, step - lag == 5 ? RP_REQUEST : step - lag == 20 ? RP_TERM : 0);
        assert_ok(rp_voter_cast(voter, step));
    }
    assert_ok(rp_voter_drain(voter));
    rp_voter_free(voter);
}

START_TEST(the_vote_alone_carries_a_wish_once_and_within_the_lag)
{
    on_gpu_ranks(vote_alone, (int[]){1, LAG, RP_LAG_MAX}[_i]);
}
END_TEST

static void terminate_one(int kind)
{
    start_run(kind, LAG, NULL);
    size_t syncs = device_syncs();
    uint64_t step;
    reprieve_status status;
    while ((status = reprieve_next(run, ENDLESS, &step)) == REPRIEVE_OK) {
        ck_assert_int_eq(reduce_something(), 0);
        if (rank == 1 && step == 10)
            raise(SIGTERM);
    }
    ck_assert_msg(status == REPRIEVE_STOPPED, "%s", rp_error());
    ck_assert_uint_eq(device_syncs(), syncs);
    ck_assert_uint_le(reprieve_completed(run), 10 + LAG + 1);
    close_at_one_step();

    start_run(REPRIEVES, LAG, NULL);
    ck_assert_uint_eq(reprieve_completed(run), world->steps[rank]);
    take_steps(1);
    close_at_one_step();
}

START_TEST(sigterm_to_one_rank_stops_all_at_one_step)
{
    on_gpu_ranks(terminate_one, _i);
}
END_TEST

static void run_ahead(int kind)
{
    start_run(kind, LAG, NULL);
    gpu_gate *gate = gpu_hold(stream);
    take_steps(LAG);
    ck_assert_int_eq(rp_cuda.StreamQuery(stream), CUDA_ERROR_NOT_READY);
    gpu_release(gate);
    close_at_one_step();
    ck_assert_uint_eq(count_commits(), 1);
}

START_TEST(steps_within_the_lag_do_not_wait_for_the_device)
{
    on_gpu_ranks(run_ahead, _i);
}
END_TEST

static reprieve_status count_save(void *argument, const char *reasons)
{
    (void)reasons;
    ++*(int *)argument;
    return REPRIEVE_OK;
}

static void save_in_every_way(int timed)
{
    int saves = 0;
    open_run(timed ? "every=1s" : "every=off");
    assert_ok(reprieve_on_save(run, count_save, &saves));
    assert_ok(reprieve_attach_nccl(run, NULL, 0, stream, 0));
    assert_ok(reprieve_restore(run));
    for (int wanted = 1; wanted <= 2; wanted++) {
        if (rank == 1 && !timed)
            assert_ok(reprieve_request_save(run));
        while (saves < wanted)
            take_steps(1);
        assert_ok(reprieve_wait(run));
    }
    if (!timed) {
        take_steps(20);
        ck_assert_int_eq(saves, 2);
    }
    assert_ok(reprieve_save(run, "best"));
    take_steps(1);
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    close_at_one_step();
}

START_TEST(requested_timed_tagged_and_explicit_saves_commit)
{
    on_gpu_ranks(save_in_every_way, _i);
}
END_TEST

static void stop_in_the_last_step(int goes_on)
{
    start_run(REPRIEVES, 1, NULL);
    uint64_t step;
    reprieve_status status;
    while ((status = reprieve_next(run, 5, &step)) == REPRIEVE_OK)
        if (rank == 1 && step == 3) {
            /* Or the vote before might still see it. */
            assert_cuda(gpu.StreamSynchronize(stream));
            raise(SIGTERM);
        }
    ck_assert_int_eq(status, REPRIEVE_FINISHED);
    if (goes_on)
        ck_assert_int_eq(reprieve_step(run), REPRIEVE_STOPPED);
    close_at_one_step();
    ck_assert_uint_eq(world->steps[rank], 5 + goes_on);
}

START_TEST(a_stop_in_the_last_step_lets_the_loop_finish)
{
    on_gpu_ranks(stop_in_the_last_step, _i);
}
END_TEST

static reprieve_status never_ready(void *argument, uint32_t attempt, int64_t wait_ms)
{
    (void)argument, (void)attempt;
    usleep(wait_ms * 1000);
    return REPRIEVE_WAITING;
}

static void stop_while_idle(int kind)
{
    start_run(kind, LAG, NULL);
    take_steps(3);
    meet_others();
    if (rank == 1)
        raise(SIGTERM);
    ck_assert_int_eq(reprieve_fetch(run, "data", 0, 0, true, never_ready, NULL), REPRIEVE_STOPPED);
    close_at_one_step();
    ck_assert_uint_eq(world->steps[rank], 3);
    ck_assert_uint_eq(count_commits(), 1);
}

START_TEST(ranks_that_all_wait_for_data_stop_where_they_are)
{
    on_gpu_ranks(stop_while_idle, REPRIEVES);
}
END_TEST

static void save_on_one_rank(int kind)
{
    start_run(kind, LAG, NULL);
    take_steps(1);
    if (rank == 1)
        assert_ok(reprieve_save(run, NULL));
    assert_fails(step_to_the_end(), REPRIEVE_ERR_USAGE, "rank 1 called save at step 1");
    close_at_one_step();
}

START_TEST(a_save_on_only_one_rank_ends_all_at_one_step)
{
    on_gpu_ranks(save_on_one_rank, REPRIEVES);
}
END_TEST

static void quit_on_one_rank(int quitter)
{
    start_run(REPRIEVES, LAG, NULL);
    take_steps(3);
    if ((int)rank == quitter) {
        reprieve_quit(run);
        return;
    }
    ck_assert_int_lt(step_to_the_end(), 0);
    reprieve_abandon(run);
    ck_assert_uint_eq(count_commits(), 0);
}

START_TEST(no_rank_waits_for_the_vote_of_one_that_has_left)
{
    on_gpu_ranks(quit_on_one_rank, _i);
}
END_TEST

static void attach_unlike(int lag_differs)
{
    open_run(NULL);
    if (rank == 1 || lag_differs)
        assert_ok(reprieve_attach_nccl(run, NULL, 0, stream, 1 + rank));
    assert_fails(reprieve_restore(run), REPRIEVE_ERR_USAGE, "if one attaches NCCL, all must");
    reprieve_close(run);
}

START_TEST(ranks_must_attach_alike)
{
    on_gpu_ranks(attach_unlike, _i);
}
END_TEST

START_TEST(a_refused_attach_leaves_the_run_to_the_link)
{
    gpu_start();
    assert_ok(reprieve_open(&run, "run", NULL));
    assert_fails(reprieve_attach_nccl(run, NULL, 0, NULL, RP_LAG_MAX + 1), REPRIEVE_ERR_USAGE,
                 "lag");
    assert_fails(reprieve_attach_nccl(run, NULL, 99, NULL, 0), REPRIEVE_ERR_USAGE, "no GPU 99");
    assert_fails(reprieve_attach_nccl(run, &run, 0, NULL, 0), REPRIEVE_ERR_GPU,
                 "has not loaded libnccl.so.2");
    assert_ok(reprieve_restore(run));
    assert_fails(reprieve_attach_nccl(run, NULL, 0, NULL, 0), REPRIEVE_ERR_USAGE, "restored");
    assert_ok(reprieve_request_stop(run));
    ck_assert_int_eq(step_to_the_end(), REPRIEVE_STOPPED);
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(a_step_cannot_end_within_a_graph_capture)
{
    gpu_start();
    stream = gpu_stream();
    assert_ok(reprieve_open(&run, "run", NULL));
    assert_ok(reprieve_attach_nccl(run, NULL, 0, stream, 0));
    assert_ok(reprieve_restore(run));
    assert_cuda(gpu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_fails(reprieve_step(run), REPRIEVE_ERR_USAGE, "captured");
    CUgraph graph;
    assert_cuda(gpu.StreamEndCapture(stream, &graph));
    assert_cuda(gpu.GraphDestroy(graph));
    reprieve_abandon(run);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_vote_alone_carries_a_wish_once_and_within_the_lag, 0, 3);
    tcase_add_loop_test(tests, sigterm_to_one_rank_stops_all_at_one_step, 0, COMM_KINDS);
    tcase_add_loop_test(tests, steps_within_the_lag_do_not_wait_for_the_device, 0, COMM_KINDS);
    tcase_add_loop_test(tests, requested_timed_tagged_and_explicit_saves_commit, 0, 2);
    tcase_add_loop_test(tests, a_stop_in_the_last_step_lets_the_loop_finish, 0, 2);
    tcase_add_test(tests, ranks_that_all_wait_for_data_stop_where_they_are);
    tcase_add_test(tests, a_save_on_only_one_rank_ends_all_at_one_step);
    tcase_add_loop_test(tests, no_rank_waits_for_the_vote_of_one_that_has_left, 0, RANKS);
    tcase_add_loop_test(tests, ranks_must_attach_alike, 0, 2);
    tcase_add_test(tests, a_refused_attach_leaves_the_run_to_the_link);
    tcase_add_test(tests, a_step_cannot_end_within_a_graph_capture);
}
