/* tests/samples/c was written by three ranks of release 0.1.0, and must load for ever. */
#include <stdlib.h>

#include "ranks.h"
#include "store/verify.h"

#define RANKS 3
#define STEP 12

static struct {
    uint8_t own[3];
    uint16_t brain[2];
    double scale;
    float weights[5][4];
    int64_t table[2][2];
} state, expected;

static void fill_expected(uint32_t rank)
{
    memcpy(expected.own, (uint8_t[]){rank, 0, 255}, sizeof expected.own);
    memcpy(expected.brain, (uint16_t[]){0x3f80, 0xc000 + rank}, sizeof expected.brain);
    expected.scale = 0.1;
    for (int i = 0; i < 20; i++)
        expected.weights[i / 4][i % 4] = (float)i / 8;
    for (int i = 0; i < 4; i++)
        expected.table[i / 2][i % 2] = -(6 * (i / 2) + 2 * (int64_t)rank + i % 2);
}

static void register_state(uint32_t rank)
{
    assert_ok(reprieve_register_bytes(run, "own \"é\"\n", state.own, sizeof state.own));
    assert_ok(reprieve_register(run, "brain", state.brain, REPRIEVE_BF16, 1, &(uint64_t){2}));
    assert_ok(reprieve_register(run, "empty", NULL, REPRIEVE_BOOL, 2, (uint64_t[]){0, 3}));
    assert_ok(reprieve_register_replicated(run, "scale", &state.scale, REPRIEVE_F64, 0, NULL));
    assert_ok(reprieve_register_replicated(run, "model.weights", state.weights, REPRIEVE_F32, 2,
                                           (uint64_t[]){5, 4}));
    assert_ok(reprieve_register_part(run, "model.table", state.table, REPRIEVE_I64, 2,
                                     (uint64_t[]){2, 2}, (uint64_t[]){2, 6},
                                     (uint64_t[]){0, 2 * rank}, 0, 1));
}

#define assert_same(field) ck_assert_mem_eq(&state.field, &expected.field, sizeof state.field)

static void resume(uint32_t rank)
{
    fill_expected(rank);
    register_state(rank);
    assert_ok(reprieve_restore(run));
    ck_assert_int_eq(reprieve_completed(run), STEP);
    assert_same(own);
    assert_same(brain);
    assert_same(scale);
    assert_same(weights);
    assert_same(table);
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));
}

START_TEST(the_sample_resumes_and_its_state_is_still_written_the_same_way)
{
    ck_assert(!system("cp -R '" SAMPLES "/c' run && chmod -R u+w run"));
    on_ranks(RANKS, resume);
    ck_assert(!system("diff -r -x manifest.json run/step-000000012 run/step-000000013"));
}
END_TEST

static reprieve_status read_table(void *unused, reprieve_checkpoint *checkpoint)
{
    (void)unused;
    int64_t table[12];
    assert_ok(reprieve_want(checkpoint, "model.table", table, REPRIEVE_I64, 2, (uint64_t[]){2, 6},
                            NULL, NULL));
    assert_ok(reprieve_read(checkpoint, 0));
    for (int i = 0; i < 12; i++)
        ck_assert_int_eq(table[i], -i);
    return REPRIEVE_OK;
}

START_TEST(its_tagged_checkpoint_is_whole_and_its_columns_join)
{
    assert_ok(rp_verify_folder(SAMPLES "/c/step-000000007", (rp_progress){0}));
    assert_ok(reprieve_load(SAMPLES "/c", 7, "best", read_table, NULL));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_sample_resumes_and_its_state_is_still_written_the_same_way);
    tcase_add_test(tests, its_tagged_checkpoint_is_whole_and_its_columns_join);
}
