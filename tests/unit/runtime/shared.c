/* Replicated and sharded state through the public calls, with a process for each rank. */
#include "ranks.h"

#define ROWS 7

static int32_t everywhere[ROWS];
static int32_t rows[ROWS];
static uint64_t first_row, row_count;
static uint64_t overlap;

static reprieve_status register_shared(void *unused)
{
    (void)unused;
    uint32_t rank = reprieve_rank(run), ranks = reprieve_world_size(run);
    first_row = ROWS * rank / ranks;
    row_count = ROWS * (rank + 1) / ranks - first_row + (rank ? 0 : overlap);
    assert_ok(reprieve_register_replicated(run, "everywhere", everywhere, REPRIEVE_I32, 1,
                                           &(uint64_t){ROWS}));
    return reprieve_register_part(run, "rows", rows + first_row, REPRIEVE_I32, 1, &row_count,
                                  &(uint64_t){ROWS}, &first_row, 0, 1);
}

static void take_one_step(uint32_t rank)
{
    (void)rank;
    assert_ok(register_shared(NULL));
    assert_ok(reprieve_restore(run));
    int32_t step = (int32_t)reprieve_completed(run);
    for (int32_t i = 0; i < ROWS; i++) {
        bool is_ours = (uint64_t)i - first_row < row_count;
        ck_assert_int_eq(everywhere[i], step * i);
        ck_assert_int_eq(rows[i], is_ours ? -step * i : 0);
        everywhere[i] += i;
        rows[i] -= i;
    }
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));
}

START_TEST(a_run_goes_on_through_changes_of_world_size)
{
    static const uint32_t sizes[] = {4, 2, 3, 3, 1, 8, 2};
    for (size_t i = 0; i < RP_COUNT(sizes); i++)
        on_ranks(sizes[i], take_one_step);
    ck_assert_int_eq(count_paths("run/step-000000007/*.safetensors"), 2);
}
END_TEST

static void keep_something_private(uint32_t rank)
{
    assert_ok(register_shared(NULL));
    assert_ok(reprieve_register_bytes(run, "seed", &rank, sizeof rank));
    if (reprieve_world_size(run) == 2) {
        assert_ok(reprieve_restore(run));
        assert_ok(reprieve_step(run));
    } else {
        assert_fails(reprieve_restore(run), REPRIEVE_ERR_MISMATCH,
                     "program: \"seed\" is each rank's own, and was saved with a world size of 2; "
                     "launch as many");
    }
    assert_ok(reprieve_close(run));
}

START_TEST(what_cannot_load_at_another_world_size_is_named)
{
    on_ranks(2, keep_something_private);
    on_ranks(3, keep_something_private);
    ck_assert_int_eq(count_paths("run/*step-*"), 1);
}
END_TEST

static void start_unbalanced(uint32_t rank)
{
    assert_fails(reprieve_register_part(run, "x", rows, REPRIEVE_I32, 0, NULL, NULL, NULL, rank, 3),
                 REPRIEVE_ERR_USAGE, "of 3");
    assert_fails(reprieve_register_part(run, "x", rows, REPRIEVE_I32, 0, NULL, NULL, NULL, 0, 0),
                 REPRIEVE_ERR_USAGE, "copy 0 of 0");
    assert_ok(register_shared(NULL));
    if (!overlap && rank)
        assert_ok(reprieve_register_replicated(run, "only here", rows, REPRIEVE_I32, 0, NULL));
    assert_fails(reprieve_restore(run), REPRIEVE_ERR_USAGE, "disagree about their shared state");
    assert_ok(reprieve_close(run));
}

START_TEST(unbalanced_state_is_refused_at_the_start)
{
    overlap = _i - 1;
    on_ranks(2, start_unbalanced);
}
END_TEST

static void become_unbalanced(uint32_t rank)
{
    (void)rank;
    assert_ok(reprieve_on_collect(run, register_shared, NULL));
    assert_ok(reprieve_restore(run));
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    overlap = 1;
    assert_ok(reprieve_step(run));
    assert_fails(reprieve_close(run), REPRIEVE_ERR_USAGE, "disagree about their shared state");
}

START_TEST(state_that_becomes_unbalanced_is_not_committed)
{
    on_ranks(2, become_unbalanced);
    ck_assert_int_eq(count_paths("run/step-*"), 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_run_goes_on_through_changes_of_world_size);
    tcase_add_test(tests, what_cannot_load_at_another_world_size_is_named);
    tcase_add_loop_test(tests, unbalanced_state_is_refused_at_the_start, 0, 3);
    tcase_add_test(tests, state_that_becomes_unbalanced_is_not_committed);
}
