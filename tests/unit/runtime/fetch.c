/* reprieve_fetch(): what is retried, and how a stop gets past a source that is stuck. */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "ranks.h"

/* Stuck until an attempt, and then gives `result`. */
typedef struct {
    uint32_t stuck_until;
    reprieve_status result;
    uint32_t last_attempt;
    uint32_t results;
    int64_t asked_to_wait_ms;
} source;

static reprieve_status produce(void *argument, uint32_t attempt, int64_t wait_ms)
{
    source *from = argument;
    ck_assert(wait_ms > 0 && attempt - from->last_attempt <= 1);
    from->last_attempt = attempt;
    if (attempt < from->stuck_until) {
        from->asked_to_wait_ms += wait_ms;
        poll(NULL, 0, (int)wait_ms);
        return REPRIEVE_WAITING;
    }
    from->results++;
    return from->result < 0 ? reprieve_fail(from->result, "the source says no") : from->result;
}

static int log_file;

static void capture_log(void)
{
    log_file = open("log", O_RDWR | O_CREAT | O_TRUNC, 0600);
    dup2(log_file, STDERR_FILENO);
}

static const char *logged(void)
{
    static char text[1024];
    text[pread(log_file, text, sizeof text - 1, 0)] = '\0';
    return text;
}

static void time_out_twice(uint32_t rank)
{
    assert_ok(reprieve_restore(run));
    if (rank == 1) {
        capture_log();
        source from = {.stuck_until = 2};
        assert_ok(
            reprieve_fetch(run, "batch 7", 20, REPRIEVE_DEFAULT_RETRIES, true, produce, &from));
        ck_assert_int_eq(from.results, 1);
        ck_assert_str_eq(logged(),
                         "reprieve: rank 1: fetching batch 7: nothing came for 20ms; retry 1/3\n"
                         "reprieve: rank 1: fetching batch 7: nothing came for 20ms; retry 2/3\n");
    }
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));
}

START_TEST(each_retry_warns_once_and_the_data_arrives_once)
{
    on_ranks(2, time_out_twice);
}
END_TEST

static const reprieve_status outcomes[] = {REPRIEVE_OK, REPRIEVE_EMPTY, REPRIEVE_FINISHED,
                                           REPRIEVE_ERR_SYSTEM, REPRIEVE_ERR_PROGRAM};

START_TEST(only_a_timeout_is_retried)
{
    capture_log();
    source from = {.result = outcomes[_i]};
    ck_assert_int_eq(reprieve_fetch(NULL, "batch", 1, 3, false, produce, &from), outcomes[_i]);
    ck_assert(from.results == 1 && from.last_attempt == 0);
    ck_assert_str_eq(logged(), "");
    if (outcomes[_i] < 0)
        ck_assert_str_eq(reprieve_error(), "the source says no");
}
END_TEST

START_TEST(a_source_that_never_answers_fails_within_the_timeout_for_each_try)
{
    source from = {.stuck_until = UINT32_MAX};
    int64_t began_ms = rp_now_ms();
    assert_fails(reprieve_fetch(NULL, "shard 3", 150, _i, false, produce, &from),
                 REPRIEVE_ERR_TIMEOUT,
                 _i ? "tries: nothing came for 150ms" : "gave up fetching shard 3 after 1 try");
    ck_assert_int_eq(from.last_attempt, _i);
    ck_assert_int_ge(rp_now_ms() - began_ms, 150 * (_i + 1));
    ck_assert_int_le(from.asked_to_wait_ms, 150 * (_i + 1));
}
END_TEST

START_TEST(a_source_may_give_up_an_attempt_itself)
{
    source from = {.result = REPRIEVE_ERR_TIMEOUT};
    assert_fails(reprieve_fetch(NULL, "batch", 0, 2, false, produce, &from), REPRIEVE_ERR_TIMEOUT,
                 "after 3 tries: the source says no");
    assert_fails(reprieve_fetch(NULL, "batch", -1, 2, false, produce, &from), REPRIEVE_ERR_USAGE,
                 "not negative");
    assert_fails(reprieve_fetch(NULL, "batch", 1, 2, false, NULL, NULL), REPRIEVE_ERR_USAGE,
                 "a source");
}
END_TEST

static void step_once_and_ask_to_stop(uint32_t rank)
{
    assert_ok(reprieve_restore(run));
    assert_ok(reprieve_step(run));
    /* A tagged save is a barrier, and no point to resume from. */
    assert_ok(reprieve_save(run, "met"));
    assert_ok(reprieve_wait(run));
    if (!rank)
        assert_ok(reprieve_request_stop(run));
}

static void starve(uint32_t rank)
{
    step_once_and_ask_to_stop(rank);
    source from = {.stuck_until = UINT32_MAX};
    ck_assert_int_eq(reprieve_fetch(run, "batch", 0, 0, true, produce, &from), REPRIEVE_STOPPED);
    ck_assert_int_eq(reprieve_completed(run), 1);
    assert_ok(reprieve_close(run));
}

START_TEST(ranks_that_all_wait_for_data_stop_where_they_are)
{
    on_ranks(_i, starve);
    ck_assert_int_eq(count_paths("run/step-000000001*"), 2);
}
END_TEST

/* Rank 0 is in the middle of a step, so neither may stop before its end. */
static void get_stuck_in_mid_step(uint32_t rank)
{
    step_once_and_ask_to_stop(rank);
    source from = {.stuck_until = 1};
    reprieve_status status = REPRIEVE_OK;
    assert_ok(reprieve_fetch(run, "batch", 0, 0, rank == 1, produce, &from));
    ck_assert(from.results == 1 && from.last_attempt == 1);
    while (!status)
        status = reprieve_step(run);
    ck_assert_int_eq(status, REPRIEVE_STOPPED);
    assert_ok(reprieve_close(run));
}

START_TEST(a_stop_has_a_stuck_attempt_replaced_at_no_cost_in_retries)
{
    on_ranks(2, get_stuck_in_mid_step);
    ck_assert_int_eq(count_paths("run/step-000000002"), 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_retry_warns_once_and_the_data_arrives_once);
    tcase_add_loop_test(tests, only_a_timeout_is_retried, 0, RP_COUNT(outcomes));
    tcase_add_loop_test(tests, a_source_that_never_answers_fails_within_the_timeout_for_each_try, 0,
                        3);
    tcase_add_test(tests, a_source_may_give_up_an_attempt_itself);
    tcase_add_loop_test(tests, ranks_that_all_wait_for_data_stop_where_they_are, 1, 4);
    tcase_add_test(tests, a_stop_has_a_stuck_attempt_replaced_at_no_cost_in_retries);
}
