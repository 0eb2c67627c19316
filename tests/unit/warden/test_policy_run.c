/* The policy while a run is attached. */
#include "trace.h"

static void train_until(double seconds, const char *settings)
{
    start(0, settings);
    open_run(0);
    at(seconds);
}

START_TEST(a_time_limit_stops_the_run_and_releases_it_after_the_requeue_has_arrived)
{
    train_until(3310, "");
    expect("3300 notify timelimit");
    end(0, RP_OUTCOME_STOPPED, RP_TIMELIMIT);
    at(3311);
    expect("3310 requeue for timelimit; 3310 requeued");
    ck_assert_int_eq(get(SIGTERM), RP_PASS_ON);
    at(3313);
    task_ends(EXITED(1));
    expect("3312 release; 3313 exit 75");
}

START_TEST(the_lead_follows_the_measured_stop_the_limit_and_the_setting)
{
    static const struct {
        const char *settings;
        int64_t stop_ms;
        int64_t limit_s;
        const char *notice;
    } cases[] = {
        {"", 20000, 3600, "3500 notify timelimit"},
        {"", 0, 400, "200 notify timelimit"},
        {"", INT64_MAX, 3600, "1800 notify timelimit"},
        {"flag.lead=50m", 20000, 3600, "600 notify timelimit"},
        {"flag.lead=1h", 0, 3600, "1800 notify timelimit"},
    };
    start(0, cases[_i].settings);
    controller.job.end_ms = cases[_i].limit_s * 1000;
    open_run(0);
    progress(cases[_i].stop_ms, 0);
    at((double)cases[_i].limit_s - 20);
    expect(cases[_i].notice);
}

START_TEST(a_limit_that_is_raised_at_the_last_moment_is_heeded)
{
    train_until(3297, "");
    controller.job.end_ms = 7200000;
    at(6950);
    expect("6900 notify timelimit");
}

START_TEST(a_raised_limit_is_heeded_though_the_last_question_gets_no_answer)
{
    train_until(3289, "");
    controller.job.end_ms = 7200000;
    at(3297);
    controller.down = true;
    at(3400);
    expect("");
}

START_TEST(a_warden_that_has_stopped_polling_does_not_act_on_the_old_limit)
{
    start(3, "flag.signal=USR2");
    at(10);
    ck_assert_int_eq(controller.queries, 1);
    open_run(3);
    controller.job.end_ms = 7200000;
    at(4000);
    expect("");
}

START_TEST(a_job_that_was_suspended_past_its_old_limit_asks_before_it_stops)
{
    static const struct {
        int64_t end_s;
        bool down;
        const char *notice;
    } cases[] = {
        {6900, false, ""},
        {3600, false, "3400 notify timelimit"},
        {6900, true, "3405 notify timelimit"},
    };
    train_until(100, "");
    controller.job.end_ms = cases[_i].end_s * 1000;
    controller.down = cases[_i].down;
    suspended_until(3400);
    at(3500);
    expect(cases[_i].notice);
}

START_TEST(a_job_with_no_limit_is_polled_at_most_once_a_minute)
{
    start(0, "");
    controller.job.end_ms = RP_NEVER;
    open_run(0);
    at(36000);
    expect("");
    ck_assert_int_le(controller.queries, 601);
    ck_assert_int_ge(controller.queries, 480);
}

START_TEST(only_the_leading_warden_calls_the_controller)
{
    start(3, "");
    open_run(3);
    at(100);
    get(SIGCONT);
    ck_assert_int_eq(get(SIGTERM), RP_HOLD_BACK);
    end(3, RP_OUTCOME_STOPPED, RP_TERM);
    task_ends(KILLED(SIGTERM));
    expect("100 notify term; 100 pass TERM; 100 exit 75");
    ck_assert_int_eq(controller.queries, 0);
}

START_TEST(the_warden_of_rank_zero_leads_whatever_its_task)
{
    start(2, "");
    open_run(0);
    at(3301);
    expect("3300 notify timelimit");
}

START_TEST(a_slow_save_does_not_cost_the_requeue)
{
    train_until(100, "");
    preempt(60);
    broadcast(SIGTERM);
    at(150);
    expect("100 notify term; 100 notify preempt; 145 requeue for preempt; 145 requeued");
    broadcast(SIGTERM);
    at(155);
    end(0, RP_OUTCOME_STOPPED, RP_TERM);
    expect("155 release");
    ck_assert_int_eq(controller.requeues, 1);
}

START_TEST(a_short_lead_leaves_half_of_itself_for_the_save)
{
    train_until(3599, "flag.lead=10s");
    expect("3590 notify timelimit; 3595 requeue for timelimit; 3595 notify term; 3595 requeued");
}

START_TEST(a_stop_ends_as_its_reasons_and_the_job_say)
{
    static const struct {
        const char *settings;
        rp_facts job;
        uint32_t reasons;
        const char *trace;
    } cases[] = {
#define RUNNING .running = true, .batch = true, .may_requeue = true, .end_ms = 3600000
        {"", {RUNNING}, RP_TERM, "9 no cause; 9 release"},
        {"", {RUNNING}, RP_TERM | RP_SIGNAL, "9 requeue for signal; 9 requeued"},
        {"", {RUNNING, .preempted = true}, RP_TERM, "9 requeue for preempt; 9 requeued"},
        {"", {RUNNING, .preempted = true}, RP_STOP | RP_TERM, "9 asked to stop; 9 release"},
        {"", {RUNNING}, RP_MISUSE | RP_TIMELIMIT, "9 misused; 9 release"},
        {"", {.batch = true}, RP_SIGNAL, "9 cancelled; 9 release"},
        {"", {.preempted = true}, RP_TERM, "9 preempted; 9 release"},
        {"", {.timed_out = true}, RP_TERM, "9 timed out; 9 release"},
        {"", {RUNNING, .restarts = 1}, RP_SIGNAL, "9 already requeued"},
        {"", {.running = true, .end_ms = RP_NEVER}, RP_SIGNAL, "9 interactive; 9 release"},
        {"",
         {.running = true, .batch = true, .end_ms = RP_NEVER},
         RP_SIGNAL,
         "9 forbidden; 9 release"},
        {"flag.max-restarts=0", {RUNNING}, RP_SIGNAL, "9 too many restarts; 9 release"},
        {"flag.requeue-on=preempt", {RUNNING}, RP_SIGNAL, "9 cause excluded; 9 release"},
    };
    train_until(9, cases[_i].settings);
    controller.job = cases[_i].job;
    end(0, RP_OUTCOME_STOPPED, cases[_i].reasons);
    expect(cases[_i].trace);
}

START_TEST(a_plain_term_is_not_turned_into_a_requeue_by_the_clock)
{
    train_until(3290, "");
    broadcast(SIGTERM);
    at(3320);
    end(0, RP_OUTCOME_STOPPED, RP_TERM);
    expect("3290 notify term; 3320 no cause; 3320 release");
}

START_TEST(a_withheld_term_reaches_the_shell_before_the_run_returns)
{
    train_until(9, "");
    get(SIGTERM);
    end(0, RP_OUTCOME_STOPPED, RP_TERM);
    expect("9 notify term; 9 pass TERM; 9 no cause; 9 release");
}

START_TEST(a_task_that_has_stopped_is_spared_the_term)
{
    train_until(9, "");
    get(SIGTERM);
    rp_policy_rank_ended(&policy, 9000, 0, true, RP_OUTCOME_STOPPED, RP_TERM);
    ck_assert_int_eq(get(SIGTERM), RP_HOLD_BACK);
    expect("9 notify term; 9 no cause; 9 release");
}

START_TEST(a_failed_last_save_requeues_and_keeps_the_programs_status)
{
    train_until(9, "");
    end(0, RP_OUTCOME_FAILED, RP_SIGNAL);
    at(20);
    task_ends(EXITED(1));
    expect("9 requeue for signal; 9 requeued; 19 release; 20 exit 1");
}

START_TEST(a_run_that_finishes_during_the_grace_time_is_finished)
{
    train_until(9, "");
    preempt(60);
    broadcast(SIGTERM);
    end(0, RP_OUTCOME_CLOSED, 0);
    task_ends(EXITED(0));
    expect("9 notify term; 9 notify preempt; 9 exit 0");
}

START_TEST(a_run_that_opens_late_is_told_at_once)
{
    start(0, "");
    at(3400);
    hello();
    expect("3400 notify timelimit");
}

START_TEST(a_run_after_a_stop_with_no_requeue_starts_afresh)
{
    train_until(9, "");
    end(0, RP_OUTCOME_STOPPED, RP_STOP);
    open_run(0);
    at(20);
    end(0, RP_OUTCOME_CLOSED, 0);
    task_ends(EXITED(0));
    expect("9 asked to stop; 9 release; 20 exit 0");
}

START_TEST(a_run_that_outlives_its_task_is_saved)
{
    train_until(9, "");
    task_ends(EXITED(0));
    at(12);
    end(0, RP_OUTCOME_STOPPED, RP_TERM);
    expect("9 notify term; 12 no cause; 12 release; 12 exit 75");
}

START_TEST(a_failure_outranks_the_term_that_follows_it)
{
    train_until(9, "");
    rp_policy_rank_ended(&policy, 9000, 0, true, RP_OUTCOME_BROKEN, RP_TERM);
    ck_assert_int_eq(get(SIGTERM), RP_PASS_ON);
    at(11);
    expect("11 requeue for failure; 11 requeued");
}

START_TEST(a_rank_that_dies_after_a_plain_term_is_no_failure)
{
    train_until(9, "");
    broadcast(SIGTERM);
    end(0, RP_OUTCOME_FAILED, 0);
    at(11);
    expect("9 notify term; 11 no cause");
}

START_TEST(the_warden_of_a_vanished_rank_steps_in_late_and_holds_its_exit)
{
    start(2, "");
    open_run(2);
    at(10);
    end(2, RP_OUTCOME_FAILED, 0);
    task_ends(KILLED(SIGKILL));
    at(60);
    expect("16 requeue for failure; 16 requeued; 26 exit by KILL");
}

START_TEST(two_runs_with_no_checkpoint_end_the_job_unless_it_is_preempted)
{
    static const char *const traces[] = {"11 no progress", "11 requeue for preempt; 11 requeued"};
    train_until(9, "");
    progress(0, 2);
    controller.job.preempted = _i;
    end(0, RP_OUTCOME_FAILED, 0);
    at(11);
    expect(traces[_i]);
}

START_TEST(the_save_does_not_wait_for_the_controller_and_the_requeue_is_retried)
{
    train_until(3200, "");
    controller.down = true;
    at(3305);
    end(0, RP_OUTCOME_STOPPED, RP_TIMELIMIT);
    at(3400);
    expect("3300 notify timelimit");
    controller.down = false;
    at(3420);
    ck_assert_int_eq(controller.requeues, 1);
}

START_TEST(a_requeue_that_never_takes_is_given_up)
{
    train_until(9, "");
    controller.down = _i;
    controller.stubborn = true;
    end(0, RP_OUTCOME_STOPPED, RP_SIGNAL);
    at(330);
    const char *trace = actions();
    assert_contains(trace, " unreachable; ");
    assert_contains(trace, " release");
    ck_assert_int_le(controller.queries, 25);
}

START_TEST(a_restart_count_from_the_submitting_job_is_not_believed)
{
    start(0, "flag.max-restarts=2");
    policy.known.job.restarts = 3;
    open_run(0);
    at(9);
    end(0, RP_OUTCOME_STOPPED, RP_SIGNAL);
    expect("9 requeue for signal; 9 requeued");
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_time_limit_stops_the_run_and_releases_it_after_the_requeue_has_arrived);
    tcase_add_loop_test(tests, the_lead_follows_the_measured_stop_the_limit_and_the_setting, 0, 5);
    tcase_add_test(tests, a_limit_that_is_raised_at_the_last_moment_is_heeded);
    tcase_add_test(tests, a_raised_limit_is_heeded_though_the_last_question_gets_no_answer);
    tcase_add_test(tests, a_warden_that_has_stopped_polling_does_not_act_on_the_old_limit);
    tcase_add_loop_test(tests, a_job_that_was_suspended_past_its_old_limit_asks_before_it_stops, 0,
                        3);
    tcase_add_test(tests, a_job_with_no_limit_is_polled_at_most_once_a_minute);
    tcase_add_test(tests, only_the_leading_warden_calls_the_controller);
    tcase_add_test(tests, the_warden_of_rank_zero_leads_whatever_its_task);
    tcase_add_test(tests, a_slow_save_does_not_cost_the_requeue);
    tcase_add_test(tests, a_short_lead_leaves_half_of_itself_for_the_save);
    tcase_add_loop_test(tests, a_stop_ends_as_its_reasons_and_the_job_say, 0, 13);
    tcase_add_test(tests, a_plain_term_is_not_turned_into_a_requeue_by_the_clock);
    tcase_add_test(tests, a_withheld_term_reaches_the_shell_before_the_run_returns);
    tcase_add_test(tests, a_task_that_has_stopped_is_spared_the_term);
    tcase_add_test(tests, a_failed_last_save_requeues_and_keeps_the_programs_status);
    tcase_add_test(tests, a_run_that_finishes_during_the_grace_time_is_finished);
    tcase_add_test(tests, a_run_that_opens_late_is_told_at_once);
    tcase_add_test(tests, a_run_after_a_stop_with_no_requeue_starts_afresh);
    tcase_add_test(tests, a_run_that_outlives_its_task_is_saved);
    tcase_add_test(tests, a_failure_outranks_the_term_that_follows_it);
    tcase_add_test(tests, a_rank_that_dies_after_a_plain_term_is_no_failure);
    tcase_add_test(tests, the_warden_of_a_vanished_rank_steps_in_late_and_holds_its_exit);
    tcase_add_loop_test(tests, two_runs_with_no_checkpoint_end_the_job_unless_it_is_preempted, 0,
                        2);
    tcase_add_test(tests, the_save_does_not_wait_for_the_controller_and_the_requeue_is_retried);
    tcase_add_loop_test(tests, a_requeue_that_never_takes_is_given_up, 0, 2);
    tcase_add_test(tests, a_restart_count_from_the_submitting_job_is_not_believed);
}
