/* What the coordinator makes of heartbeats. */
#include "trace.h"

#define FAILED "over!>1 over!>0"

static int64_t seconds;

static void pass(int64_t more_seconds)
{
    at((seconds += more_seconds) * RP_SECOND_MS);
}

static void train(int steps, int64_t seconds_each)
{
    while (steps--) {
        pongs[0].step++;
        pongs[1].step++;
        pass(seconds_each);
    }
}

static void start_training(const char *setting)
{
    start(setting);
    rp_coordinator_notice(coordinator, RP_REQUEST); /* an open round holds back timed saves */
    agree_at(1);
    train(10, 1);
    *trace = '\0';
}

START_TEST(silence_is_warned_of_and_ends_the_run_after_five_minutes)
{
    start_training("hang=auto");
    pongs[1].kind = RP_NO_MESSAGE;
    pass(30);
    assert_contains(last_warning.text, "rank 1 on  has been silent for 30s, last seen at step 10");
    pass(269);
    expect("");
    ck_assert_int_eq(warnings, 4);
    pass(1);
    expect(FAILED);
    assert_contains(last_sent.text, "rank 1 on  has been silent for 5m, last seen at step 10");
}
END_TEST

START_TEST(a_rank_that_comes_back_is_forgiven_and_so_are_those_that_waited)
{
    start_training("hang=1m");
    pongs[1].kind = RP_NO_MESSAGE;
    pass(55);
    pongs[1].kind = RP_PONG;
    pass(55);
    train(1, 1);
    expect("");
}
END_TEST

START_TEST(with_hang_off_only_a_death_ends_the_run)
{
    start_training("hang=off");
    pongs[1].kind = RP_NO_MESSAGE;
    pass(3600);
    expect("");
    rp_coordinator_reset(coordinator, 1);
    pass(29);
    expect("");
    pass(1);
    expect("over!>0");
    assert_contains(last_sent.text, "ended without closing the run, last seen at step 10");
}
END_TEST

START_TEST(a_reset_is_forgotten_when_the_rank_is_back)
{
    start_training("hang=auto");
    rp_coordinator_reset(coordinator, 1);
    say(1, RP_REJOIN);
    pongs[1].kind = RP_NO_MESSAGE;
    pass(200);
    expect("");
}
END_TEST

START_TEST(by_default_a_rank_that_ends_no_step_is_only_named)
{
    start_training("hang=auto");
    pongs[0].step++;
    pass(31);
    ck_assert_str_eq(last_warning.text,
                     "rank 1 on  has ended no step for 30s; it is furthest behind, at step 10");
    pass(INT64_C(24) * 3600);
    expect("");
    ck_assert_int_eq(warnings, 12);
}
END_TEST

START_TEST(slow_steps_are_not_warned_of)
{
    start("every=off");
    pass(500);
    train(20, 400);
    ck_assert_int_eq(warnings, 0);
    pass(2000);
    ck_assert_str_eq(last_warning.text, "no rank has ended a step for 33m20s; all are at step 20");
}
END_TEST

START_TEST(with_a_duration_a_rank_that_ends_no_step_ends_the_run)
{
    start_training("hang=1m");
    for (int second = 0; second < 60; second++) {
        pongs[0].step++;
        pass(1);
    }
    expect("");
    pass(1);
    expect(FAILED);
    assert_contains(last_sent.text, "rank 1 on  has ended no step for 1m");
}
END_TEST

START_TEST(among_ranks_at_one_step_the_one_without_data_is_named)
{
    start_training("hang=1m");
    pongs[1].count = RP_FETCHING;
    pass(61);
    assert_contains(last_sent.text, "rank 1 on  has ended no step");
    assert_contains(last_sent.text, "at step 10, waiting for data");
}
END_TEST

START_TEST(start_up_may_take_any_time)
{
    gather("hang=5s");
    pass(3600);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        say(rank, RP_READY);
    *trace = '\0';
    pass(3600);
    ck_assert(!strstr(trace, "over"));
    assert_contains(last_warning.text, "all are at step 0");
}
END_TEST

static void begin_phase(void)
{
    pongs[0].count = RP_IN_A_PHASE;
}

static void end_loop(void)
{
    pongs[0].count = pongs[1].count = RP_PAST_THE_LOOP;
}

static void begin_slow_save(void)
{
    say(0, RP_BEGIN, .step = 10, .reasons = RP_CALL);
    say(1, RP_BEGIN, .step = 10, .reasons = RP_CALL);
}

static void await_a_rank_in_a_phase(void)
{
    begin_phase();
    say(1, RP_BEGIN, .step = 10, .reasons = RP_CLOSE);
    say(1, RP_WRITTEN, .step = 10);
    say(1, RP_WAITING);
}

static void close_one(void)
{
    say(1, RP_LEAVE, .step = 10);
    *trace = '\0';
}

static void (*const excuses[])(void) = {begin_phase, end_loop, begin_slow_save,
                                        await_a_rank_in_a_phase, close_one};

START_TEST(work_that_has_no_steps_is_no_hang)
{
    start_training("hang=5s");
    excuses[_i]();
    pass(3600);
    expect("");
    ck_assert_int_eq(warnings, 0);
}
END_TEST

START_TEST(a_save_that_a_stuck_rank_never_reaches_is_no_excuse)
{
    start_training("hang=5s");
    say(0, RP_BEGIN, .step = 11, .reasons = RP_PERIOD);
    say(0, RP_WRITTEN, .step = 11);
    pass(7);
    expect(FAILED);
}
END_TEST

START_TEST(a_rank_learns_the_terms_of_the_heartbeat_as_it_joins)
{
    create("hang=1m");
    say(1, RP_JOIN, .count = RANKS);
    ck_assert(last_ping.ms == RP_MINUTE_MS && last_ping.size == RP_SECOND_MS);
}
END_TEST

START_TEST(idle_ranks_that_stop_at_a_committed_step_may_wait_for_the_requeue)
{
    start_training("hang=1m");
    if (_i)
        save_on_all(10, RP_PERIOD, 0);
    rp_coordinator_notice(coordinator, RP_TERM);
    agree_at(11);
    say(0, RP_IDLE, .step = 10);
    say(1, RP_IDLE, .step = 10);
    if (!_i)
        save_on_all(10, RP_PERIOD, 0);
    *trace = '\0';
    pass(300);
    expect("");
}
END_TEST

START_TEST(a_rank_that_hangs_before_a_stop_or_a_close_fails_the_run)
{
    start_training("hang=1m");
    pongs[1].step++;
    say(1, RP_BEGIN, .step = 11, .reasons = _i ? RP_CLOSE : RP_TERM);
    say(1, RP_WRITTEN, .step = 11);
    say(1, RP_WAITING);
    pass(59);
    expect("");
    pass(2);
    expect(FAILED);
    ck_assert_int_eq(last_sent.status, REPRIEVE_ERR_PEER);
    assert_contains(last_sent.text, "rank 0 on  is still at step 10, and rank 1 has waited 1m");
}
END_TEST

START_TEST(the_description_has_the_speed_and_the_slowest_rank_first)
{
    start("every=1000steps");
    pongs[0].size = pongs[1].size = 5000;
    train(50, 2);
    pongs[0].step++;
    pass(1);
    json_t *status = rp_coordinator_describe(coordinator);
    int step;
    int total;
    int next_save;
    int slowest;
    double speed;
    ck_assert(!json_unpack(status, "{sisisisfs[{si}]}", "step", &step, "total_steps", &total,
                           "next_save_step", &next_save, "steps_per_second", &speed, "slowest",
                           "rank", &slowest));
    ck_assert(step == 51 && total == 5000 && next_save == 1000 && slowest == 1);
    ck_assert_double_eq_tol(speed, 0.5, 0.001);
    json_decref(status);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, silence_is_warned_of_and_ends_the_run_after_five_minutes);
    tcase_add_test(tests, a_rank_that_comes_back_is_forgiven_and_so_are_those_that_waited);
    tcase_add_test(tests, with_hang_off_only_a_death_ends_the_run);
    tcase_add_test(tests, a_reset_is_forgotten_when_the_rank_is_back);
    tcase_add_test(tests, by_default_a_rank_that_ends_no_step_is_only_named);
    tcase_add_test(tests, slow_steps_are_not_warned_of);
    tcase_add_test(tests, with_a_duration_a_rank_that_ends_no_step_ends_the_run);
    tcase_add_test(tests, among_ranks_at_one_step_the_one_without_data_is_named);
    tcase_add_test(tests, start_up_may_take_any_time);
    tcase_add_loop_test(tests, work_that_has_no_steps_is_no_hang, 0, RP_COUNT(excuses));
    tcase_add_test(tests, a_save_that_a_stuck_rank_never_reaches_is_no_excuse);
    tcase_add_test(tests, a_rank_learns_the_terms_of_the_heartbeat_as_it_joins);
    tcase_add_loop_test(tests, idle_ranks_that_stop_at_a_committed_step_may_wait_for_the_requeue, 0,
                        2);
    tcase_add_loop_test(tests, a_rank_that_hangs_before_a_stop_or_a_close_fails_the_run, 0, 2);
    tcase_add_test(tests, the_description_has_the_speed_and_the_slowest_rank_first);
}
