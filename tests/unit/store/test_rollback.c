#include "sample.h"
#include "store/rollback.h"

#define ONE_BACK ((rp_choice){REPRIEVE_NEWEST, NULL})
#define TO_STEP(step) ((rp_choice){step, NULL})
#define TO_TAG(tag) ((rp_choice){REPRIEVE_NEWEST, tag})

static rp_rollback result;

static reprieve_status roll_back_as(rp_job job, rp_choice choice)
{
    reprieve_status status = rp_roll_back(".", choice, &job, (rp_progress){0}, &result);
    json_decref(result.set_aside);
    return status;
}

static reprieve_status roll_back(rp_choice choice)
{
    return roll_back_as(job_numbered(RP_NONE, 0), choice);
}

static void train_to(uint64_t step)
{
    rp_owner *owner = claim_here();
    commit_step(owner, step, "");
    rp_owner_release(owner);
}

/* Steps 1, 3, 4 and 6 are points to resume from. */
static void train(void)
{
    static const char *const tags[] = {"", "best", "", "", "late", ""};
    rp_owner *owner = claim_here();
    for (size_t i = 0; i < RP_COUNT(tags); i++)
        commit_step(owner, i + 1, tags[i]);
    rp_owner_release(owner);
}

static uint64_t resume_step(void)
{
    rp_catalog catalog;
    assert_ok(rp_catalog_read(here(), &catalog));
    uint64_t step = 0;
    for (size_t i = catalog.count; i--;)
        if (!catalog.commits[i].damage && !*catalog.commits[i].manifest.tag)
            step = catalog.commits[i].manifest.step;
    rp_catalog_free(&catalog);
    return step;
}

START_TEST(each_rollback_goes_one_back_until_there_is_none)
{
    train();
    assert_ok(roll_back(ONE_BACK));
    ck_assert_uint_eq(result.step, 4);
    ck_assert_str_eq(names("rolled-*"), "rolled-back-step-000000005 rolled-back-step-000000006");
    ck_assert_str_eq(latest(), "step-000000004");
    assert_ok(roll_back(ONE_BACK));
    assert_ok(roll_back(ONE_BACK));
    assert_fails(roll_back(ONE_BACK), REPRIEVE_ERR_MISMATCH, "no earlier checkpoint");
    ck_assert_str_eq(catalog_names(), "step-000000001");

    shell("mv rolled-back-step-000000006 step-000000006");
    ck_assert_uint_eq(assert_all_whole(), 6);
}
END_TEST

START_TEST(a_step_reached_and_rolled_back_again_keeps_both)
{
    train();
    assert_ok(roll_back(TO_STEP(4)));
    train_to(6);
    assert_ok(roll_back(TO_STEP(4)));
    ck_assert_str_eq(names("*6*"), "rolled-back-step-000000006 rolled-back-step-000000006.2");
}
END_TEST

START_TEST(a_tag_gets_a_twin_that_is_resumed_from_and_then_pruned)
{
    train();
    assert_fails(roll_back(TO_STEP(2)), REPRIEVE_ERR_USAGE, "choose it by that tag");
    assert_ok(roll_back(TO_TAG("best")));
    ck_assert_str_eq(result.name, "step-000000002-2");
    ck_assert_uint_eq(resume_step(), 2);
    ck_assert_uint_eq(assert_all_whole(), 2);

    rp_owner *owner = claim_here();
    commit_step(owner, 3, "");
    assert_ok(prune_to(owner, 1));
    rp_owner_release(owner);
    ck_assert_str_eq(catalog_names(), "step-000000003 step-000000002");
    assert_all_whole();
}
END_TEST

START_TEST(a_twin_is_a_copy_where_files_cannot_be_linked)
{
    train();
    char elsewhere[] = "/dev/shm/reprieve-XXXXXX";
    ck_assert(mkdtemp(elsewhere) && !setenv("ELSEWHERE", elsewhere, 1));
    shell("mv step-000000002 $ELSEWHERE && ln -s $ELSEWHERE/step-000000002 .");
    assert_ok(roll_back(TO_TAG("best")));
    shell("rm -r step-000000002 $ELSEWHERE");
    ck_assert_uint_eq(assert_all_whole(), 2);
}
END_TEST

START_TEST(a_target_that_is_missing_or_damaged_changes_nothing)
{
    assert_fails(roll_back(ONE_BACK), REPRIEVE_ERR_MISMATCH, "has no checkpoint");
    ck_assert_str_eq(names(".r*"), "");
    train();
    flip_bit("step-000000004/rank-00000.safetensors", RP_BLOCK, 0);
    write_file("step-000000003/manifest.json", "");
    assert_fails(roll_back(ONE_BACK), REPRIEVE_ERR_DAMAGED, "cannot go back to step-000000004");
    assert_fails(roll_back(TO_STEP(3)), REPRIEVE_ERR_DAMAGED, "manifest.json");
    assert_fails(roll_back(TO_STEP(7)), REPRIEVE_ERR_MISMATCH, "of step 7; it has step-000000006");
    assert_fails(roll_back(TO_TAG("worst")), REPRIEVE_ERR_MISMATCH, "(best)");
    ck_assert_str_eq(names("rolled-*"), "");
    assert_ok(roll_back(TO_STEP(1)));
    ck_assert_str_eq(catalog_names(), "step-000000001");
}
END_TEST

static const rp_choice choices[] = {{REPRIEVE_NEWEST, NULL}, {3, NULL}, {REPRIEVE_NEWEST, "best"}};
static const uint64_t targets[] = {4, 3, 2};

START_TEST(a_requeued_job_does_not_roll_back_again_but_another_job_does)
{
    train();
    assert_ok(roll_back_as(job_numbered(7, 0), choices[_i]));
    assert_ok(roll_back_as(job_numbered(7, 1), choices[_i]));
    ck_assert(result.repeated && resume_step() == targets[_i]);
    train_to(9);
    assert_ok(roll_back_as(job_numbered(7, 2), choices[_i]));
    ck_assert(result.repeated && resume_step() == 9);
    assert_ok(roll_back_as(job_numbered(8, 2), choices[_i]));
    ck_assert(!result.repeated && resume_step() == targets[_i]);
}
END_TEST

static int roll_back_once(int which)
{
    return roll_back_as(job_numbered(7, 0), choices[which]) != REPRIEVE_OK;
}

static void survive(fault planned, int which)
{
    int point = planned.point;
    train();
    int status = live_with(planned, roll_back_once, which);
    assert_all_whole();
    uint64_t step = resume_step();
    ck_assert_msg(step == targets[which] || (step == 6 && status), "point %d: at step %d", point,
                  (int)step);

    assert_ok(roll_back_as(job_numbered(7, 1), choices[which]));
    ck_assert_msg(resume_step() == targets[which], "point %d: not rolled back once", point);
    shell("for n in 1 2 3 4 5 6; do test -f *step-00000000$n/rank-00000.safetensors || exit; done");
}

START_TEST(after_a_kill_or_failure_at_any_point_a_requeue_has_rolled_back_once)
{
    ck_assert_int_gt(at_every_point(_i % 2, survive, _i / 2), 20);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, each_rollback_goes_one_back_until_there_is_none);
    tcase_add_test(tests, a_step_reached_and_rolled_back_again_keeps_both);
    tcase_add_test(tests, a_tag_gets_a_twin_that_is_resumed_from_and_then_pruned);
    tcase_add_test(tests, a_twin_is_a_copy_where_files_cannot_be_linked);
    tcase_add_test(tests, a_target_that_is_missing_or_damaged_changes_nothing);
    tcase_add_loop_test(tests, a_requeued_job_does_not_roll_back_again_but_another_job_does, 0,
                        RP_COUNT(choices));
    tcase_add_loop_test(tests, after_a_kill_or_failure_at_any_point_a_requeue_has_rolled_back_once,
                        0, 2 * RP_COUNT(choices));
}
