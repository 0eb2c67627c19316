/* Each test is a trace: what ranks say, and when, against what the coordinator then does. */
#include "trace.h"

START_TEST(all_act_one_step_past_the_furthest_rank)
{
    start("every=off");
    say(1, RP_NOTICE, .reasons = RP_TERM);
    expect("ask>1 ask>0");
    say(0, RP_POSITION, .step = 9);
    say(0, RP_NOTICE, .reasons = RP_SIGNAL);
    expect("");
    say(1, RP_POSITION, .step = 4);
    expect("order>1 order>0");
    ck_assert_int_eq(last_sent.step, 10);
    ck_assert_int_eq(last_sent.reasons, RP_TERM | RP_SIGNAL);
    say(1, RP_NOTICE, .reasons = RP_TERM | RP_REQUEST);
    expect("");
}
END_TEST

START_TEST(a_stop_overtakes_an_open_save_but_another_save_waits)
{
    start("every=off");
    say(0, RP_NOTICE, .reasons = RP_REQUEST);
    agree_at(5);
    expect("ask>1 ask>0 order>1 order>0");
    say(0, RP_NOTICE, .reasons = RP_REQUEST);
    expect("");
    say(0, RP_NOTICE, .reasons = RP_PREEMPT);
    expect("ask>1 ask>0");
}
END_TEST

START_TEST(a_commit_needs_every_ranks_file)
{
    start("every=off");
    say(0, RP_BEGIN, .step = 3, .reasons = RP_CALL);
    say(0, RP_WRITTEN, .step = 3);
    say(1, RP_BEGIN, .step = 3, .reasons = RP_CALL);
    expect("");
    say(1, RP_WRITTEN, .step = 3);
    expect("commit:3");
    rp_coordinator_committed(coordinator, &(rp_message){.step = 3});
    expect("saved>0 saved>1");

    say(0, RP_BEGIN, .step = 4, .reasons = RP_CALL);
    say(1, RP_BEGIN, .step = 4, .reasons = RP_CALL);
    say(1, RP_WRITTEN, .step = 4, .status = REPRIEVE_ERR_SYSTEM, .text = "disk full");
    expect("");
    say(0, RP_WRITTEN, .step = 4);
    expect("saved!>0 saved!>1");
    assert_contains(last_sent.text, "rank 1 on : disk full");
}
END_TEST

START_TEST(a_late_rank_is_blamed_only_while_another_waits)
{
    start("every=off");
    say(0, RP_BEGIN, .step = 3, .reasons = RP_CALL);
    say(0, RP_WRITTEN, .step = 3);
    at(5 * RP_HOUR_MS);
    expect("");
    say(0, RP_WAITING);
    at(5 * RP_HOUR_MS + 29 * RP_MINUTE_MS);
    expect("");
    at(5 * RP_HOUR_MS + 30 * RP_MINUTE_MS);
    expect("saved!>0 ask>1 ask>0");
}
END_TEST

static const struct {
    const char *setting;
    int64_t held_ms, period_ms;
} periods[] = {
    {"every=auto", 1, RP_MINUTE_MS},
    {"every=auto", 3 * RP_SECOND_MS, 5 * RP_MINUTE_MS},
    {"every=auto", RP_MINUTE_MS, 30 * RP_MINUTE_MS},
    {"limit.every=1h", 1, RP_HOUR_MS},
    {"every=10s", RP_MINUTE_MS, 10 * RP_SECOND_MS},
};

START_TEST(the_period_follows_the_cost_of_a_save)
{
    start(periods[_i].setting);
    at(1000);
    save_on_all(1, RP_CALL, periods[_i].held_ms);
    ck_assert_int_eq(at(1000 + periods[_i].period_ms - 1), 1000 + periods[_i].period_ms);
    expect("");
    at(1000 + periods[_i].period_ms);
    expect("ask>1 ask>0");
}
END_TEST

START_TEST(the_time_to_stop_rises_at_once_and_falls_slowly)
{
    start("every=off");
    const int64_t took_ms[] = {1000, 9000, 1000};
    const int64_t remembered_ms[] = {1000, 9000, 7000};
    for (int64_t i = 0; i < 3; i++) {
        at(i * RP_MINUTE_MS);
        say(0, RP_NOTICE, .reasons = RP_REQUEST);
        agree_at(i + 1);
        at(i * RP_MINUTE_MS + took_ms[i]);
        save_on_all(i + 1, RP_REQUEST, 0);
        ck_assert_int_eq(last_sent.ms, remembered_ms[i]);
    }
}
END_TEST

START_TEST(damage_on_one_rank_moves_all_to_the_older_commit)
{
    add_commit("new", 20);
    add_commit("old", 10);
    start("every=off");
    say(0, RP_LOADED);
    say(1, RP_LOADED, .status = REPRIEVE_ERR_DAMAGED);
    expect("offer>1 offer>0");
    ck_assert_str_eq(last_sent.text, "old");
    say(0, RP_LOADED);
    say(1, RP_LOADED);
    expect("aside:new restored>1 restored>0");
    ck_assert_int_eq(last_sent.step, 10);
}
END_TEST

START_TEST(a_read_error_is_no_reason_to_fall_back)
{
    add_commit("new", 20);
    add_commit("old", 10);
    start("every=off");
    say(0, RP_LOADED, .status = REPRIEVE_ERR_SYSTEM);
    say(1, RP_LOADED, .status = REPRIEVE_ERR_DAMAGED);
    expect("restored!>1 restored!>0");
    ck_assert_int_eq(last_sent.status, REPRIEVE_ERR_SYSTEM);
}
END_TEST

START_TEST(a_stop_during_restore_takes_no_step)
{
    add_commit("only", 20);
    start("every=off");
    say(1, RP_NOTICE, .reasons = RP_PREEMPT);
    say(0, RP_LOADED);
    say(1, RP_LOADED);
    expect("restored>1 restored>0");
    ck_assert_int_eq(last_sent.reasons, RP_PREEMPT);
}
END_TEST

START_TEST(a_hook_that_hangs_delays_the_end_by_a_minute_at_most)
{
    start("every=off");
    say(0, RP_NOTICE, .reasons = RP_TERM);
    agree_at(5);
    save_on_all(5, RP_TERM, 0);
    at(1000);
    say(0, RP_HALTED);
    at(1000 + RP_MINUTE_MS - 1);
    expect("");
    at(1000 + RP_MINUTE_MS);
    expect("all-halted>0");
    say(0, RP_LEAVE);
    expect("over>1 over>0");
}
END_TEST

START_TEST(only_the_missing_rank_is_named)
{
    create("every=off");
    say(0, RP_JOIN, .count = RANKS);
    at(30 * RP_MINUTE_MS - 1);
    expect("");
    ck_assert_int_eq(warnings, 1);
    assert_contains(last_warning.text, "still waiting for rank 1 of 2; ");
    at(30 * RP_MINUTE_MS);
    expect("over!>0");
    assert_contains(last_sent.text, "rank 1 of 2 did not open the run within 30m");
}
END_TEST

START_TEST(nothing_is_offered_until_all_are_ready_and_their_shares_add_up)
{
    add_commit("only", 20);
    gather("every=off");
    say(1, RP_READY, .balance = 5);
    expect("");
    say(0, RP_READY, .balance = (uint64_t)-5);
    expect("offer>1 offer>0");
}
END_TEST

static const struct {
    rp_message ready;
    reprieve_status status;
    const char *text;
} unready[] = {
    {{RP_READY, .balance = 1}, REPRIEVE_ERR_USAGE, "disagree about their shared state"},
    {{RP_READY, REPRIEVE_ERR_PROGRAM, .balance = 1, .text = "no"}, REPRIEVE_ERR_PROGRAM, "no"},
    {{RP_READY, .count = 1, .step = 7}, REPRIEVE_ERR_USAGE, "0 steps, and rank 1 7"},
};

START_TEST(one_rank_that_cannot_start_refuses_all)
{
    add_commit("only", 20);
    gather("every=off");
    say(0, RP_READY);
    rp_coordinator_receive(coordinator, 1, &unready[_i].ready);
    expect("restored!>1 restored!>0");
    ck_assert_int_eq(last_sent.status, unready[_i].status);
    assert_contains(last_sent.text, unready[_i].text);
}
END_TEST

START_TEST(ranks_that_have_restored_themselves_are_offered_only_that_step)
{
    add_commit("new", 20);
    add_commit("old", 10);
    gather("every=off");
    uint64_t step = _i ? 10 : 15;
    say(0, RP_READY, .count = 1, .step = step);
    say(1, RP_READY, .count = 1, .step = step);
    if (_i) {
        expect("offer>1 offer>0");
        ck_assert_str_eq(last_sent.text, "old");
        say(0, RP_LOADED);
        say(1, RP_LOADED);
    }
    expect("restored>1 restored>0");
    ck_assert(last_sent.step == step && last_sent.count == (uint32_t)_i);
}
END_TEST

START_TEST(shares_that_do_not_add_up_are_not_committed)
{
    start("every=off");
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        say(rank, RP_BEGIN, .step = 3, .reasons = RP_CALL);
        say(rank, RP_WRITTEN, .step = 3, .balance = rank);
    }
    expect("saved!>0 saved!>1 ask>1 ask>0");
}
END_TEST

static void order_a_stop_at(uint64_t step)
{
    start("every=off");
    say(0, RP_NOTICE, .reasons = RP_TERM);
    agree_at(step);
    *trace = '\0';
}

START_TEST(ranks_that_are_all_idle_stop_where_they_are)
{
    order_a_stop_at(5);
    say(1, RP_IDLE, .step = 4);
    expect("");
    say(0, RP_IDLE, .step = 4);
    expect("order>1 order>0");
    ck_assert(last_sent.step == 4 && last_sent.reasons == RP_TERM);
    at(RP_MINUTE_MS);
    expect("");
}
END_TEST

START_TEST(an_idle_rank_is_let_go_unless_the_others_join_it_soon_at_its_step)
{
    order_a_stop_at(5);
    say(1, RP_IDLE, .step = 4);
    say(0, RP_IDLE, .step = 3);
    expect("go-on>0");
    at(499);
    expect("");
    at(500);
    expect("go-on>1");
    say(0, RP_IDLE, .step = 4);
    expect("");
    say(1, RP_IDLE, .step = 4);
    expect("order>1 order>0");
}
END_TEST

START_TEST(with_no_stop_ordered_idle_ranks_go_on)
{
    start("every=off");
    say(0, RP_IDLE, .step = 4);
    say(1, RP_IDLE, .step = 4);
    expect("go-on>0 go-on>1");
}
END_TEST

static void start_voting(const char *setting)
{
    gather(setting);
    say(0, RP_READY, .serial = 2, .text = "id");
    say(1, RP_READY, .serial = 2);
    expect("restored>1 restored>0");
    ck_assert_str_eq(last_sent.text, "id");
}

START_TEST(where_ranks_vote_it_only_proposes_and_learns_the_step_from_the_save)
{
    start_voting("every=10s");
    at(10000);
    expect("propose>0");
    save_on_all(3, RP_CALL, 0);
    at(30000);
    expect("");
    save_on_all(5, RP_PERIOD, 0);
    at(40000);
    expect("propose>0");
    say(1, RP_NOTICE, .reasons = RP_TERM);
    expect("propose>1 propose>0");
    ck_assert_int_eq(last_sent.reasons, RP_TERM);
}
END_TEST

START_TEST(a_voted_stop_may_outrun_its_notice)
{
    start_voting("every=off");
    save_on_all(7, RP_TERM, 0);
    say(1, RP_NOTICE, .reasons = RP_TERM);
    rp_coordinator_lost(coordinator, 1);
    say(0, RP_HALTED);
    expect("all-halted>0");
}
END_TEST

START_TEST(voters_are_excused_while_any_is_in_a_phase)
{
    start_voting("every=off");
    say(0, RP_IN_PHASE, .count = 1);
    expect("excuse>1 excuse>0");
    say(1, RP_IN_PHASE, .count = 1);
    say(0, RP_IN_PHASE, .count = 0);
    expect("");
    say(1, RP_LEAVE, .step = 4);
    expect("over>1 excuse>0");
    ck_assert_int_eq(last_sent.count, 0);
    say(0, RP_PONG, .step = 4);
    expect("");
    say(0, RP_PONG, .step = 5);
    expect("over!>0");
}
END_TEST

static void close_rank_0_first(void)
{
    start("every=off");
    rp_coordinator_leases_used(coordinator);
    pongs[0].step = pongs[1].step = 4;
    say(0, RP_LEAVE, .step = 4, .count = 1);
    expect("");
}

START_TEST(rank_0_keeps_its_semaphores_while_they_are_used_and_no_longer)
{
    close_rank_0_first();
    at(20 * RP_MINUTE_MS);
    assert_contains(last_warning.text, "keeps its semaphores until 1 more rank does");
    rp_coordinator_leases_used(coordinator);
    at(49 * RP_MINUTE_MS);
    expect("");
    at(50 * RP_MINUTE_MS);
    expect("over>1 over>0");
}
END_TEST

START_TEST(semaphores_do_not_hide_a_rank_that_goes_on_alone)
{
    close_rank_0_first();
    say(1, _i ? RP_BEGIN : RP_PONG, .step = _i ? 4 : 5);
    expect("over>1 over>0");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, finish);
    tcase_add_test(tests, all_act_one_step_past_the_furthest_rank);
    tcase_add_test(tests, a_stop_overtakes_an_open_save_but_another_save_waits);
    tcase_add_test(tests, a_commit_needs_every_ranks_file);
    tcase_add_test(tests, a_late_rank_is_blamed_only_while_another_waits);
    tcase_add_loop_test(tests, the_period_follows_the_cost_of_a_save, 0, RP_COUNT(periods));
    tcase_add_test(tests, the_time_to_stop_rises_at_once_and_falls_slowly);
    tcase_add_test(tests, damage_on_one_rank_moves_all_to_the_older_commit);
    tcase_add_test(tests, a_read_error_is_no_reason_to_fall_back);
    tcase_add_test(tests, a_stop_during_restore_takes_no_step);
    tcase_add_test(tests, a_hook_that_hangs_delays_the_end_by_a_minute_at_most);
    tcase_add_test(tests, only_the_missing_rank_is_named);
    tcase_add_test(tests, nothing_is_offered_until_all_are_ready_and_their_shares_add_up);
    tcase_add_loop_test(tests, one_rank_that_cannot_start_refuses_all, 0, RP_COUNT(unready));
    tcase_add_loop_test(tests, ranks_that_have_restored_themselves_are_offered_only_that_step, 0,
                        2);
    tcase_add_test(tests, shares_that_do_not_add_up_are_not_committed);
    tcase_add_test(tests, ranks_that_are_all_idle_stop_where_they_are);
    tcase_add_test(tests, an_idle_rank_is_let_go_unless_the_others_join_it_soon_at_its_step);
    tcase_add_test(tests, with_no_stop_ordered_idle_ranks_go_on);
    tcase_add_test(tests, where_ranks_vote_it_only_proposes_and_learns_the_step_from_the_save);
    tcase_add_test(tests, a_voted_stop_may_outrun_its_notice);
    tcase_add_test(tests, voters_are_excused_while_any_is_in_a_phase);
    tcase_add_test(tests, rank_0_keeps_its_semaphores_while_they_are_used_and_no_longer);
    tcase_add_loop_test(tests, semaphores_do_not_hide_a_rank_that_goes_on_alone, 0, 2);
}
