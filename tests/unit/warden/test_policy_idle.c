/* The policy with no run attached: unlinked programs, start-up, and the batch script. */
#include "trace.h"

START_TEST(a_dormant_warden_does_nothing_until_a_run_connects)
{
    start(0, NULL);
    preempt(3000);
    at(100);
    ck_assert_int_eq(get(SIGTERM), RP_PASS_ON);
    ck_assert_int_eq(get(SIGUSR1), RP_PASS_ON);
    at(200);
    ck_assert_int_eq(controller.queries, 0);
    hello();
    expect("200 notify preempt");
}

START_TEST(an_unlinked_program_meets_its_time_limit)
{
    start(_i ? SCRIPT : 0, "");
    at(3610);
    controller.job = (rp_facts){.timed_out = true};
    ck_assert_int_eq(get(SIGTERM), RP_PASS_ON);
    task_ends(KILLED(SIGTERM));
    at(3620);
    expect("3610 [timed out]; 3610 exit by TERM");
}

START_TEST(a_program_that_fails_by_itself_fails_at_once)
{
    start(_i ? SCRIPT : 0, "");
    at(9);
    hello();
    end(RP_NONE, RP_OUTCOME_FAILED, 0);
    task_ends(EXITED(3));
    expect(_i ? "9 [no cause]; 9 exit 3" : "9 exit 3");
}

START_TEST(a_preempted_program_keeps_its_grace_time)
{
    start(0, "");
    at(9);
    preempt(120);
    ck_assert_int_eq(get(SIGTERM), RP_PASS_ON);
    at(50);
    task_ends(EXITED(0));
    expect("50 requeue for preempt; 50 requeued");
}

START_TEST(the_task_may_die_of_a_signal_before_the_warden_gets_it)
{
    start(0, "");
    at(9);
    task_ends(KILLED(SIGUSR1));
    at(9.25);
    broadcast(SIGUSR1);
    expect("9.25 requeue for signal; 9.25 requeued");
}

START_TEST(a_signal_that_an_unlinked_program_survives_is_its_own)
{
    start(0, "");
    at(9);
    ck_assert_int_eq(get(SIGUSR1), RP_PASS_ON);
    at(100);
    task_ends(EXITED(0));
    expect("100 exit 0");
}

START_TEST(the_signal_requeues_a_linked_program_that_has_not_opened_its_run)
{
    start(0, "");
    policy.known.linked = true;
    restarted(4);
    at(9);
    get(SIGUSR1);
    expect("9 requeue for signal; 9 requeued");
}

START_TEST(a_job_that_never_opens_a_run_gets_one_more_try)
{
    start(0, "");
    policy.known.linked = true;
    restarted(_i);
    at(3590);
    expect(_i ? "3585 never opened" : "3585 requeue for timelimit; 3585 requeued");
}

START_TEST(slurms_warning_signal_does_not_loop_a_job_that_opens_no_run)
{
    start(0, "");
    restarted(1);
    at(3500);
    broadcast(SIGUSR1);
    task_ends(KILLED(SIGUSR1));
    expect("3500 never opened; 3500 exit by USR1");
}

START_TEST(an_unlinked_program_with_a_signal_is_requeued_if_it_exits_well)
{
    static const int codes[] = {0, 75, 1};
    start(0, "flag.signal=USR2");
    restarted(3);
    program_catches = true;
    at(3310);
    expect("3300 warn");
    task_ends(EXITED(codes[_i]));
    expect(codes[_i] == 1 ? "3310 exit 1" : "3310 requeue for timelimit; 3310 requeued");
}

START_TEST(every_task_of_an_unlinked_program_gets_the_signal)
{
    start(3, "flag.signal=USR2");
    program_catches = true;
    at(3310);
    task_ends(EXITED(0));
    expect("3300 warn; 3310 exit 0");
}

START_TEST(time_spent_suspended_does_not_bring_the_signal_forward)
{
    start(_i ? 3 : 0, "flag.signal=USR2");
    at(100);
    controller.job.end_ms = 6900000;
    suspended_until(3400);
    at(6700);
    expect("6600 warn");
}

START_TEST(a_program_that_does_not_catch_its_signal_is_left_to_run)
{
    start(0, "flag.signal=USR2");
    at(3599);
    task_ends(EXITED(0));
    expect("3300 warn; 3599 exit 0");
}

static void script_with_an_open_step(void)
{
    start(SCRIPT, "");
    rp_policy_step_opened(&policy);
    progress(0, 0);
    at(9);
}

START_TEST(the_script_passes_the_signal_to_its_steps_and_waits_for_them)
{
    script_with_an_open_step();
    ck_assert_int_eq(broadcast(SIGUSR1), RP_HOLD_BACK);
    task_ends(KILLED(SIGUSR1));
    at(20);
    step_ends(RP_OUTCOME_STOPPED);
    at(21);
    expect("9 notify steps signal; 9.5 notify steps term; 20 exit by USR1");
}

START_TEST(the_script_does_not_end_just_as_slurm_comes_to_kill_it)
{
    static const struct {
        rp_outcome outcome;
        const char *trace;
    } cases[] = {
        {RP_OUTCOME_STOPPED, "9 notify steps term; 39 exit by TERM"},
        {RP_OUTCOME_FAILED, "9 notify steps term; 42 exit by TERM"},
        {RP_OUTCOME_BROKEN, "9 notify steps term; 42 exit by TERM"},
    };
    script_with_an_open_step();
    broadcast(SIGTERM);
    task_ends(KILLED(SIGTERM));
    at(39);
    step_ends(cases[_i].outcome);
    at(50);
    expect(cases[_i].trace);
}

START_TEST(the_time_limit_requeues_a_script_between_two_runs)
{
    script_with_an_open_step();
    step_ends(RP_OUTCOME_CLOSED);
    at(3590);
    expect("3587 requeue for timelimit; 3587 requeued");
}

START_TEST(a_script_that_outlasts_its_limit_after_a_finished_run_gets_one_more_try)
{
    static const struct {
        int64_t restarts;
        bool commits;
        const char *trace;
    } cases[] = {
        {0, false, "3587 requeue for timelimit; 3587 requeued"},
        {1, true, "3587 requeue for timelimit; 3587 requeued"},
        {1, false, "3587 nothing new"},
    };
    start(SCRIPT, "");
    restarted(cases[_i].restarts);
    rp_policy_step_opened(&policy);
    progress(0, 1);
    if (cases[_i].commits)
        progress(0, 0);
    step_ends(RP_OUTCOME_CLOSED);
    at(3590);
    expect(cases[_i].trace);
}

START_TEST(the_script_does_not_undo_a_steps_refusal)
{
    script_with_an_open_step();
    step_ends(RP_OUTCOME_STOPPED);
    at(3600);
    expect("");
}

START_TEST(the_last_call_is_made_once)
{
    script_with_an_open_step();
    at(3500);
    controller.down = true;
    at(4000);
    ck_assert_str_eq(strchr(actions(), ' '), " [unreachable]");
}

START_TEST(a_raised_limit_calls_off_the_last_call)
{
    script_with_an_open_step();
    step_ends(RP_OUTCOME_CLOSED);
    at(3586.9);
    controller.job.end_ms = 7200000;
    at(7190);
    expect("7187 requeue for timelimit; 7187 requeued");
}

START_TEST(a_script_that_fails_while_preempted_is_requeued)
{
    start(SCRIPT, "");
    at(9);
    preempt(60);
    task_ends(EXITED(1));
    expect("9 requeue for preempt; 9 requeued");
}

START_TEST(a_failed_script_does_not_wait_for_a_dead_controller)
{
    start(SCRIPT, "");
    at(9);
    controller.down = true;
    task_ends(EXITED(1));
    at(100);
    expect("19 [unreachable]; 19 exit 1");
}

START_TEST(preemption_with_no_known_end_requeues_at_once)
{
    start(SCRIPT, "");
    controller.job.end_ms = RP_NEVER;
    at(9);
    controller.job.preempted = true;
    get(SIGCONT);
    expect("9 requeue for preempt; 9 requeued");
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_dormant_warden_does_nothing_until_a_run_connects);
    tcase_add_loop_test(tests, an_unlinked_program_meets_its_time_limit, 0, 2);
    tcase_add_loop_test(tests, a_program_that_fails_by_itself_fails_at_once, 0, 2);
    tcase_add_test(tests, a_preempted_program_keeps_its_grace_time);
    tcase_add_test(tests, the_task_may_die_of_a_signal_before_the_warden_gets_it);
    tcase_add_test(tests, a_signal_that_an_unlinked_program_survives_is_its_own);
    tcase_add_test(tests, the_signal_requeues_a_linked_program_that_has_not_opened_its_run);
    tcase_add_loop_test(tests, a_job_that_never_opens_a_run_gets_one_more_try, 0, 2);
    tcase_add_test(tests, slurms_warning_signal_does_not_loop_a_job_that_opens_no_run);
    tcase_add_loop_test(tests, an_unlinked_program_with_a_signal_is_requeued_if_it_exits_well, 0,
                        3);
    tcase_add_test(tests, every_task_of_an_unlinked_program_gets_the_signal);
    tcase_add_loop_test(tests, time_spent_suspended_does_not_bring_the_signal_forward, 0, 2);
    tcase_add_test(tests, a_program_that_does_not_catch_its_signal_is_left_to_run);
    tcase_add_test(tests, the_script_passes_the_signal_to_its_steps_and_waits_for_them);
    tcase_add_loop_test(tests, the_script_does_not_end_just_as_slurm_comes_to_kill_it, 0, 3);
    tcase_add_test(tests, the_time_limit_requeues_a_script_between_two_runs);
    tcase_add_loop_test(
        tests, a_script_that_outlasts_its_limit_after_a_finished_run_gets_one_more_try, 0, 3);
    tcase_add_test(tests, the_script_does_not_undo_a_steps_refusal);
    tcase_add_test(tests, the_last_call_is_made_once);
    tcase_add_test(tests, a_raised_limit_calls_off_the_last_call);
    tcase_add_test(tests, a_script_that_fails_while_preempted_is_requeued);
    tcase_add_test(tests, a_failed_script_does_not_wait_for_a_dead_controller);
    tcase_add_test(tests, preemption_with_no_known_end_requeues_at_once);
}
