/* Who requeues after a failure, and when. */
#include "trace.h"

static void break_at_10(int64_t rank, int64_t ranks)
{
    start(rank, "");
    policy.known.job.tasks = ranks;
    open_run(rank);
    at(10);
    end(rank, RP_OUTCOME_BROKEN, 0);
}

START_TEST(a_failure_is_not_acted_on_while_it_may_be_the_start_of_a_steps_cancellation)
{
    break_at_10(0, 4);
    int queries = controller.queries;
    get(SIGCONT);
    at(11.9);
    ck_assert_int_eq(controller.queries, queries);
    at(12);
    expect("12 requeue for failure; 12 requeued");
}

START_TEST(a_script_with_no_step_requeues_at_once)
{
    start(SCRIPT, "");
    open_run(0);
    at(10);
    end(0, RP_OUTCOME_FAILED, 0);
    expect("10 requeue for failure; 10 requeued");
}

START_TEST(deputies_step_in_one_after_another)
{
    static const struct {
        int64_t rank;
        const char *trace;
    } cases[] = {
        {1, "15 requeue for failure; 15 requeued"},
        {8, "18 requeue for failure; 18 requeued"},
        {2048, "26 requeue for failure; 26 requeued"},
        {4095, "27 requeue for failure; 27 requeued"},
    };
    break_at_10(cases[_i].rank, 4096);
    at(30);
    expect(cases[_i].trace);
}

START_TEST(thirteen_of_4096_wardens_are_deputies)
{
    break_at_10(3, 4096);
    int deputies = 0;
    for (int64_t rank = 0; rank < 4096; rank++)
        deputies += rp_policy_is_deputy(&policy, rank);
    ck_assert_int_eq(deputies, 13);
}

START_TEST(other_wardens_never_call_and_stay_until_the_requeue_or_the_last_turn)
{
    break_at_10(3, 4096);
    task_ends(EXITED(3));
    at(13);
    if (_i)
        broadcast(SIGTERM);
    at(600);
    expect(_i ? "13 exit 3" : "28 exit 3");
    ck_assert_int_eq(controller.queries, 0);
}

START_TEST(the_warden_of_a_dead_rank_stays_while_others_may_take_that_for_a_reset)
{
    start(3, "");
    policy.known.job.tasks = 8;
    open_run(3);
    end(3, RP_OUTCOME_FAILED, 0);
    task_ends(KILLED(SIGKILL));
    at(600);
    expect("39 exit by KILL");
}

START_TEST(a_deputy_adds_nothing_to_a_requeue_or_a_cancellation)
{
    break_at_10(1, 4);
    task_ends(EXITED(1));
    at(12);
    controller.job.running = false;
    controller.job.restarts = _i;
    broadcast(SIGTERM);
    at(60);
    expect(_i ? "15 [already requeued]; 15 exit 1" : "15 [cancelled]; 15 exit 1");
}

START_TEST(a_deputy_takes_over_a_stop_whose_leader_is_lost)
{
    static const struct {
        uint32_t reasons;
        const char *trace;
    } cases[] = {
        {RP_TIMELIMIT, "15 requeue for failure; 15 requeued"},
        {RP_TERM, "15 [no cause]"},
        {RP_STOP | RP_SIGNAL, "10 [asked to stop]"},
    };
    start(1, "");
    open_run(1);
    at(10);
    end(1, RP_OUTCOME_STOPPED, cases[_i].reasons);
    rp_policy_stop_broke(&policy, 10000, 1);
    at(20);
    expect(cases[_i].trace);
}

START_TEST(a_run_that_opens_while_a_failure_is_judged_is_not_blamed_for_it)
{
    bool stops = _i;
    start(0, "flag.requeue-on=timelimit");
    open_run(0);
    at(10);
    end(0, RP_OUTCOME_BROKEN, 0);
    at(11);
    open_run(0);
    at(3301);
    expect("12 cause excluded; 3300 notify timelimit");
    if (stops)
        end(0, RP_OUTCOME_STOPPED, RP_TIMELIMIT);
    at(3590);
    expect(stops ? "3301 requeue for timelimit; 3301 requeued; 3311 release"
                 : "3585 requeue for timelimit; 3585 notify term; 3585 requeued");
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests,
                   a_failure_is_not_acted_on_while_it_may_be_the_start_of_a_steps_cancellation);
    tcase_add_test(tests, a_script_with_no_step_requeues_at_once);
    tcase_add_loop_test(tests, deputies_step_in_one_after_another, 0, 4);
    tcase_add_test(tests, thirteen_of_4096_wardens_are_deputies);
    tcase_add_loop_test(tests, other_wardens_never_call_and_stay_until_the_requeue_or_the_last_turn,
                        0, 2);
    tcase_add_test(tests, the_warden_of_a_dead_rank_stays_while_others_may_take_that_for_a_reset);
    tcase_add_loop_test(tests, a_deputy_adds_nothing_to_a_requeue_or_a_cancellation, 0, 2);
    tcase_add_loop_test(tests, a_deputy_takes_over_a_stop_whose_leader_is_lost, 0, 3);
    tcase_add_loop_test(tests, a_run_that_opens_while_a_failure_is_judged_is_not_blamed_for_it, 0,
                        2);
}
