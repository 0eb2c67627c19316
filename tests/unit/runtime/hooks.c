/* State that a program gives through hooks, and the other ways to start and end a run. */
#include <sched.h>

#include "base/text.h"
#include "ranks.h"

static uint64_t history[16];
static uint64_t length;
static char calls[256];
static reprieve_status hook_result;

static reprieve_status collect(void *unused)
{
    (void)unused;
    RP_APPEND(calls, "collect ");
    assert_fails(reprieve_step(run), REPRIEVE_ERR_USAGE, "from within a save");
    if (hook_result)
        return reprieve_fail(hook_result, "cannot collect");
    return reprieve_register(run, "history", history, REPRIEVE_U64, 1, &length);
}

static reprieve_status take_history(void *damaged_step, reprieve_checkpoint *checkpoint)
{
    uint64_t step = reprieve_checkpoint_step(checkpoint);
    RP_APPEND(calls, "read:%d ", (int)step);
    if (damaged_step && step == *(uint64_t *)damaged_step)
        return reprieve_fail(REPRIEVE_ERR_DAMAGED, "its other half is missing");
    reprieve_dtype dtype;
    size_t ndim;
    const uint64_t *shape;
    assert_ok(reprieve_describe(checkpoint, 0, "history", &dtype, &ndim, &shape));
    length = *shape;
    assert_ok(reprieve_want(checkpoint, "history", history, dtype, ndim, shape, NULL, NULL));
    return reprieve_read(checkpoint, 0);
}

static void open_with_hooks(uint64_t *damaged_step)
{
    length = 0;
    *calls = '\0';
    memset(history, 0, sizeof history);
    assert_ok(reprieve_open(&run, "run", (const char *[]){"keep=all", NULL}));
    assert_ok(reprieve_on_collect(run, collect, NULL));
    assert_ok(reprieve_on_restore(run, take_history, damaged_step));
}

static void step_and_save(void)
{
    history[length] = 100 + length;
    length++;
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_save(run, NULL));
}

static void save_two_steps(void)
{
    open_with_hooks(NULL);
    assert_ok(reprieve_restore(run));
    step_and_save();
    step_and_save();
    assert_ok(reprieve_close(run));
}

START_TEST(state_that_grows_is_collected_for_each_save_and_read_back)
{
    save_two_steps();
    ck_assert_str_eq(calls, "collect collect collect ");
    open_with_hooks(NULL);
    assert_ok(reprieve_restore(run));
    ck_assert_str_eq(calls, "read:2 ");
    ck_assert(length == 2 && history[0] == 100 && history[1] == 101);
    assert_fails(reprieve_on_collect(run, collect, NULL), REPRIEVE_ERR_USAGE, "restored already");
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(a_reader_that_finds_damage_gets_the_checkpoint_before)
{
    save_two_steps();
    open_with_hooks(&(uint64_t){2});
    assert_ok(reprieve_restore(run));
    ck_assert_str_eq(calls, "read:2 read:1 ");
    ck_assert_int_eq(reprieve_completed(run), 1);
    assert_ok(reprieve_close(run));
    ck_assert_int_eq(count_paths("run/damaged-step-000000002"), 1);
}
END_TEST

START_TEST(state_that_cannot_be_collected_shows_at_the_start)
{
    open_with_hooks(NULL);
    hook_result = _i ? REPRIEVE_FINISHED : REPRIEVE_ERR_PROGRAM;
    assert_fails(reprieve_restore(run), _i ? REPRIEVE_ERR_USAGE : REPRIEVE_ERR_PROGRAM,
                 _i ? "a hook returned 1" : "cannot collect");
    reprieve_close(run);
}
END_TEST

START_TEST(after_a_resume_it_shows_within_three_steps)
{
    save_two_steps();
    open_with_hooks(NULL);
    hook_result = REPRIEVE_ERR_PROGRAM;
    assert_ok(reprieve_restore(run));
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_step(run));
    assert_fails(reprieve_step(run), REPRIEVE_ERR_PROGRAM, "cannot collect");
    reprieve_abandon(run);
}
END_TEST

static reprieve_status save_my_way(void *unused, const char *reasons)
{
    (void)unused;
    RP_APPEND(calls, "%s:%d ", reasons, (int)reprieve_completed(run));
    assert_fails(reprieve_save(run, NULL), REPRIEVE_ERR_USAGE, "from within a save");
    return hook_result ? reprieve_fail(hook_result, "my disk is full") : REPRIEVE_OK;
}

START_TEST(a_save_commits_only_if_the_programs_own_code_succeeds)
{
    assert_ok(reprieve_open(&run, "run", NULL));
    assert_ok(reprieve_on_save(run, save_my_way, NULL));
    assert_ok(reprieve_restore_at(run, 40));
    ck_assert(!reprieve_resumed(run));
    hook_result = REPRIEVE_ERR_SYSTEM;
    step_and_save();
    assert_fails(reprieve_wait(run), REPRIEVE_ERR_SYSTEM, "my disk is full");
    ck_assert_int_eq(count_paths("run/step-*"), 0);
    hook_result = REPRIEVE_OK;
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));
    ck_assert_str_eq(calls, "save:41 close:42 ");
    ck_assert_int_eq(count_paths("run/step-000000042"), 1);
}
END_TEST

START_TEST(restoring_at_a_step_takes_that_checkpoint_or_none)
{
    save_two_steps();
    for (uint64_t step = 0; step < 4; step++) {
        open_with_hooks(NULL);
        assert_fails(reprieve_restore_at(run, UINT64_MAX), REPRIEVE_ERR_USAGE, "-1 steps");
        assert_ok(reprieve_restore_at(run, step));
        ck_assert_int_eq(reprieve_completed(run), step);
        ck_assert_int_eq(reprieve_resumed(run), step == 1 || step == 2);
        ck_assert_int_eq(length, reprieve_resumed(run) ? step : 0);
        assert_ok(reprieve_close(run));
    }
    ck_assert_int_eq(count_paths("run/*step-*"), 2);
}
END_TEST

START_TEST(quitting_lets_a_begun_save_land_and_makes_no_other)
{
    open_with_hooks(NULL);
    assert_ok(reprieve_restore(run));
    step_and_save();
    assert_ok(reprieve_step(run));
    reprieve_quit(run);
    reprieve_quit(NULL);
    open_with_hooks(NULL);
    assert_ok(reprieve_restore(run));
    ck_assert_int_eq(reprieve_completed(run), 1);
    assert_ok(reprieve_close(run));
}
END_TEST

static void overrun_a_phase(uint32_t rank)
{
    assert_ok(reprieve_restore(run));
    assert_fails(reprieve_phase(run, "eval", "soon", false), REPRIEVE_ERR_SETTING, "\"soon\"");
    assert_fails(reprieve_phase(run, "eval", "0", false), REPRIEVE_ERR_SETTING, "duration");
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_phase(run, "first", "1h", true));
    assert_ok(reprieve_wait(run));
    reprieve_end_phase(run);
    if (rank == 1)
        assert_ok(reprieve_phase(run, "eval", "50ms", false));
    while (reprieve_wait(run) == REPRIEVE_OK && reprieve_step(run) == REPRIEVE_OK)
        sched_yield();
    assert_contains(reprieve_error(), "rank 1 on ");
    assert_contains(reprieve_error(), "is still in phase \"eval\" after 50ms");
    reprieve_close(run);
}

START_TEST(a_phase_that_outlasts_its_timeout_fails_every_rank_and_saves_no_more)
{
    on_ranks(2, overrun_a_phase);
    ck_assert_int_eq(count_paths("run/step-*"), 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, state_that_grows_is_collected_for_each_save_and_read_back);
    tcase_add_test(tests, a_reader_that_finds_damage_gets_the_checkpoint_before);
    tcase_add_loop_test(tests, state_that_cannot_be_collected_shows_at_the_start, 0, 2);
    tcase_add_test(tests, after_a_resume_it_shows_within_three_steps);
    tcase_add_test(tests, a_save_commits_only_if_the_programs_own_code_succeeds);
    tcase_add_test(tests, restoring_at_a_step_takes_that_checkpoint_or_none);
    tcase_add_test(tests, quitting_lets_a_begun_save_land_and_makes_no_other);
    tcase_add_test(tests, a_phase_that_outlasts_its_timeout_fails_every_rank_and_saves_no_more);
}
