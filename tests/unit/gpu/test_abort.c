/* Collectives that do not end: a peer stalls or dies, the network fails, or the device does. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "gpu/voter.h"
#include "kernel.h"
#include "run/run.h"
#include "world.h"

/* Only rank 1 has it. On rank 0 it would also fail the run for a rank that is briefly starved. */
#define HANG (rank ? "hang=2s" : NULL)
#define HANG_MS 2000

/* Leaves one commit, at step 1. */
static void start_with_commit(int kind, const char *setting)
{
    start_run(kind, 0, setting);
    ck_assert_int_eq(reduce_something(), 0);
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    assert_cuda(gpu.StreamSynchronize(stream));
    meet_others();
}

static void close_with_nothing_saved(void)
{
    ck_assert_int_lt(reprieve_save(run, NULL), 0);
    reprieve_close(run);
    ck_assert_uint_eq(count_commits(), 1);
}

enum {
    IN_THE_VOTE = COMM_KINDS,
    NO_REVOKE,
    STUCK_ABORT
};

/* The stalled rank's link still answers, so only the deadline can tell. */
static void stall(int variant)
{
    if (variant == NO_REVOKE)
        setenv("DOUBLE_NCCL_NO_REVOKE", "1", 1);
    if (variant == STUCK_ABORT)
        setenv("DOUBLE_NCCL_STUCK_ABORT", "1", 1);
    start_with_commit(variant < COMM_KINDS     ? variant
                      : variant == STUCK_ABORT ? REPRIEVES
                                               : PROGRAMS,
                      HANG);
    if (rank == 0) {
        await_mark(2 * RANKS + 1);
        /* Before the news has come, a step would meet the aborted collective instead. */
        rp_member_await(&run->member, RP_OVER, RP_OVER, rp_now_ms() + RP_MINUTE_MS);
        assert_fails(step_to_the_end(), REPRIEVE_ERR_PEER, "rank 1");
    } else {
        int64_t began_ms = rp_now_ms();
        if (comm && variant != IN_THE_VOTE) {
            /* This returns only because of the abort, and says that all is well. */
            ck_assert_int_eq(reduce_something(), 0);
            assert_cuda(gpu.StreamSynchronize(stream));
            ck_assert(rp_cuda_is_tainted());
        }
        assert_fails(step_to_the_end(), REPRIEVE_ERR_GPU, "has not moved for 2s");
        ck_assert_int_ge(rp_now_ms() - began_ms, HANG_MS / 2);
        ck_assert(rp_cuda_is_tainted());
    }
    close_with_nothing_saved();
    world->marks++;
}

START_TEST(a_stalled_peer_is_given_up_by_the_deadline)
{
    on_gpu_ranks(stall, _i);
}
END_TEST

static void freeze_rank_0(int kind)
{
    start_with_commit(kind, HANG);
    if (rank == 0) {
        raise(SIGSTOP);
        return;
    }
    assert_fails(step_to_the_end(), REPRIEVE_ERR_GPU, "has not moved");
    close_with_nothing_saved();
    kill(world->pids[0], SIGKILL);
}

START_TEST(the_deadline_needs_no_coordinator)
{
    on_gpu_ranks(freeze_rank_0, REPRIEVES);
}
END_TEST

/* No deadline is set, so this passes in time only if the death itself is noticed. */
static void die(int variant)
{
    start_with_commit(variant / RANKS, NULL);
    if ((int)rank == variant % RANKS)
        raise(SIGKILL);
    reduce_something();
    gpu.StreamSynchronize(stream);
    ck_assert_int_lt(step_to_the_end(), 0);
    close_with_nothing_saved();

    assert_ok(reprieve_open(&run, "another", NULL));
    ck_assert(!rp_cuda_is_tainted());
    reprieve_quit(run);
}

START_TEST(a_dead_peer_frees_a_thread_that_is_blocked_in_cuda)
{
    on_gpu_ranks(die, _i);
}
END_TEST

static void lose_the_network(int kind)
{
    if (rank == 1)
        setenv("DOUBLE_NCCL_ERROR_AT", "6", 1);
    start_with_commit(kind, NULL);
    reprieve_status status = step_to_the_end();
    /* Our own communicator is freed by the abort, which rank 0 may see before the news. */
    if (rank == 0 && kind == REPRIEVES && status == REPRIEVE_ERR_GPU)
        assert_contains(rp_error(), "NCCL error 6");
    else
        assert_fails(status, rank ? REPRIEVE_ERR_GPU : REPRIEVE_ERR_PEER, "NCCL error 2");
    close_with_nothing_saved();
    meet_others();
}

START_TEST(an_asynchronous_error_fails_all_ranks)
{
    on_gpu_ranks(lose_the_network, _i);
}
END_TEST

/* Both ranks have begun the save, and the abort lets both snapshots end, with junk in them. */
static void save_behind_the_fault(int kind)
{
    if (rank == 1)
        setenv("DOUBLE_NCCL_ERROR_AT", "2", 1);
    make_comm(kind);
    open_run(NULL);
    CUdeviceptr weights = gpu_alloc(sizeof(uint64_t));
    assert_ok(reprieve_use_stream(run, 0, stream));
    assert_ok(reprieve_register_bytes(run, "weights", RP_AT(void, weights), sizeof(uint64_t)));
    assert_ok(reprieve_attach_nccl(run, comm, 0, stream, 0));
    assert_ok(reprieve_restore(run));
    ck_assert_int_eq(
        rp_nccl.AllReduce(weights, weights, 1, RP_NCCL_UINT64, RP_NCCL_SUM, comm, stream), 0);
    reprieve_step(run);
    reprieve_save(run, NULL);
    ck_assert_int_lt(reprieve_wait(run), 0);
    reprieve_close(run);
    ck_assert(rp_cuda_is_tainted());
    meet_others();
    ck_assert_uint_eq(count_commits(), 0);
}

START_TEST(a_snapshot_behind_an_aborted_collective_is_not_committed)
{
    on_gpu_ranks(save_behind_the_fault, PROGRAMS);
}
END_TEST

static void ignore(void *context)
{
    (void)context;
}

/* Rank 0 gives up while it connects, and rank 1 then in its first collective. */
static void come_too_late(int lag)
{
    rp_voter *voter = new_voter(lag, HANG_MS, ignore);
    await_mark(rank);
    assert_fails(rp_voter_start(voter, world->id_text), REPRIEVE_ERR_GPU,
                 rank ? "" : "has not connected for 2s");
    world->marks++;
    rp_voter_free(voter);
}

START_TEST(the_start_has_a_deadline_too)
{
    on_gpu_ranks(come_too_late, 1);
}
END_TEST

static void ruin_one_device(int kind)
{
    start_with_commit(kind, HANG);
    if (rank == 1)
        gpu_trap(stream);
    ck_assert_int_lt(step_to_the_end(), 0);
    close_with_nothing_saved();
}

START_TEST(a_failed_device_fails_all_ranks)
{
    on_gpu_ranks(ruin_one_device, REPRIEVES);
}
END_TEST

/* The time that passes is the subject here. */
static void outlast_the_deadline(int in_phase)
{
    start_with_commit(REPRIEVES, HANG);
    if (rank == 0 && in_phase)
        assert_ok(reprieve_phase(run, "evaluation", NULL, false));
    if (rank == 0 || !in_phase)
        usleep(2 * HANG_MS * 1000);
    if (!in_phase)
        meet_others();
    reprieve_end_phase(run);
    for (int i = 0; i < 10; i++)
        assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));
}

START_TEST(neither_an_idle_stream_nor_a_peers_phase_is_a_hang)
{
    on_gpu_ranks(outlast_the_deadline, _i);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_stalled_peer_is_given_up_by_the_deadline, 0,
                        (gpu_is_double() ? STUCK_ABORT : IN_THE_VOTE) + 1);
    tcase_add_test(tests, the_deadline_needs_no_coordinator);
    tcase_add_loop_test(tests, a_dead_peer_frees_a_thread_that_is_blocked_in_cuda, 0,
                        COMM_KINDS * RANKS);
    if (gpu_is_double()) {
        tcase_add_loop_test(tests, an_asynchronous_error_fails_all_ranks, 0, COMM_KINDS);
        tcase_add_test(tests, a_snapshot_behind_an_aborted_collective_is_not_committed);
    }
    tcase_add_test(tests, the_start_has_a_deadline_too);
    tcase_add_test(tests, a_failed_device_fails_all_ranks);
    tcase_add_loop_test(tests, neither_an_idle_stream_nor_a_peers_phase_is_a_hang, 0, 2);
}
