#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>

#include "sample.h"

#define EPOCH_1 ".reprieve/epoch-000001"

static rp_owner *owner_with_steps(uint64_t last)
{
    rp_owner *owner = claim_here();
    for (uint64_t step = 1; step <= last; step++)
        commit_step(owner, step, "");
    return owner;
}

START_TEST(a_commit_keeps_what_it_was_given)
{
    rp_owner *owner = claim_here();
    rp_shard shards[2] = {[1] = {.size = UINT64_C(1) << 40, .header_crc = UINT32_MAX}};
    stage(owner, 1200, shards);
    rp_manifest given = {.step = 1200,
                         .ranks = 2,
                         .finished = true,
                         .tag = "best",
                         .shards = shards,
                         .notes = json_pack("{sfss}", "rate", 1.0 / 3, "by", "\xc3\xa9")};
    char name[RP_COMMIT_NAME_MAX];
    assert_ok(rp_commit_staged(owner, 0, &given, name));
    ck_assert_str_eq(name, "step-000001200");
    ck_assert_str_eq(latest(), name);

    rp_catalog catalog;
    assert_ok(rp_catalog_read(here(), &catalog));
    const rp_manifest *found = &catalog.commits->manifest;
    ck_assert(found->sequence == 1 && found->time_ms == given.time_ms && found->finished);
    ck_assert(found->shards[1].size == shards[1].size && found->shards[1].header_crc == UINT32_MAX);
    ck_assert(json_equal(found->notes, given.notes));
    ck_assert_str_eq(found->tag, "best");
    json_decref(given.notes);
    rp_catalog_free(&catalog);
    rp_owner_release(owner);
}
END_TEST

START_TEST(commits_are_ordered_by_sequence_across_runs)
{
    const uint64_t steps[] = {5, 9, 5, 5, 2};
    for (size_t i = 0; i < RP_COUNT(steps); i++) {
        rp_owner *owner = claim_here();
        commit_step(owner, steps[i], "");
        rp_owner_release(owner);
    }
    ck_assert_str_eq(catalog_names(), "step-000000002 step-000000005-3 step-000000005-2 "
                                      "step-000000009 step-000000005");
    ck_assert_uint_eq(assert_all_whole(), 2);
}
END_TEST

START_TEST(each_step_is_synced_before_the_one_that_relies_on_it)
{
    rp_owner *owner = owner_with_steps(1);
    inject("FAULT_TRACE", "trace");
    commit_step(owner, 2, "");
    assert_ok(prune_to(owner, 1));
    stop_injecting();
    shell("grep -E '^(sync|rename)|remove.*rank' trace | sed \"s| $(pwd -P)| .|\" >order");
    ck_assert_str_eq(read_file("order"),
                     "sync ./" EPOCH_1 "/save-2-0/rank-00000.safetensors\n"
                     "sync ./" EPOCH_1 "/save-2-0/manifest.json\n"
                     "sync ./" EPOCH_1 "/save-2-0\n"
                     "rename ./step-000000002\n"
                     "rename ./latest\n"
                     "sync .\n"
                     "rename ./" EPOCH_1 "/pruned-1-step-000000001\n"
                     "sync .\n"
                     "remove ./" EPOCH_1 "/pruned-1-step-000000001/rank-00000.safetensors\n");
    rp_owner_release(owner);
}
END_TEST

START_TEST(tagged_and_damaged_commits_are_neither_counted_nor_pruned)
{
    rp_owner *owner = claim_here();
    for (uint64_t step = 1; step <= 6; step++)
        commit_step(owner, step, step % 5 == 1 ? "best" : "");
    assert_ok(prune_to(owner, 9));
    flip_bit("step-000000004/manifest.json", 40, 0);
    assert_ok(prune_to(owner, 2));
    ck_assert_str_eq(catalog_names(), "step-000000006 step-000000005 step-000000004(damaged) "
                                      "step-000000003 step-000000001");
    rp_owner_release(owner);
}
END_TEST

START_TEST(setting_aside_deletes_nothing_and_mends_the_link)
{
    rp_owner *owner = owner_with_steps(2);
    assert_ok(rp_set_aside(owner, "step-000000002"));
    ck_assert_str_eq(latest(), "step-000000001");
    commit_step(owner, 2, "");
    assert_ok(rp_set_aside(owner, "step-000000002"));
    assert_ok(rp_set_aside(owner, "step-000000001"));
    ck_assert_str_eq(names("*"),
                     "damaged-step-000000001 damaged-step-000000002 damaged-step-000000002.2");
    rp_owner_release(owner);
    rp_owner_release(claim_here());
    ck_assert_str_eq(names("*1/*"), "damaged-step-000000001/manifest.json "
                                    "damaged-step-000000001/rank-00000.safetensors");
}
END_TEST

START_TEST(what_the_user_put_in_the_directory_survives)
{
    rp_owner *owner = owner_with_steps(4);
    shell("cp -r step-000000001 step-000000001.bak; cp -r step-000000001 step-000000001-2;"
          "mkdir step-000000001/eval step-7; echo 1 >step-000000001/eval/loss;"
          "echo 2 >step-000000001/rank-00001.safetensors; echo 3 >step-000000005;"
          "mv step-000000002 moved; ln -s moved step-000000002; rm -r step-000000003;"
          "rm latest; echo mine >latest");
    commit_step(owner, 5, "");
    assert_ok(prune_to(owner, 1));
    rp_owner_release(owner);
    rp_owner_release(claim_here());

    ck_assert_str_eq(names("*"), "kept-step-000000001 latest moved step-000000001-2 "
                                 "step-000000001.bak step-000000002 step-000000005 "
                                 "step-000000005-2 step-7");
    ck_assert_str_eq(names("kept*/*"),
                     "kept-step-000000001/eval kept-step-000000001/rank-00001.safetensors");
    ck_assert_str_eq(read_file("latest"), "mine\n");
    ck_assert_uint_eq(assert_all_whole(), 5);
}
END_TEST

static int count_opens(int watcher)
{
    int count = 0;
    _Alignas(struct inotify_event) char events[1 << 16];
    ssize_t size = read(watcher, events, sizeof events);
    for (const char *at = events; at < events + size; count++)
        at += sizeof(struct inotify_event) + ((const struct inotify_event *)at)->len;
    return count;
}

START_TEST(old_manifests_are_read_again_only_when_they_change)
{
    rp_owner *owner = owner_with_steps(12);
    assert_ok(prune_to(owner, 100));
    int watcher = inotify_init1(IN_NONBLOCK);
    ck_assert_int_ge(inotify_add_watch(watcher, "step-000000003", IN_OPEN), 0);
    commit_step(owner, 13, "");
    assert_ok(prune_to(owner, 100));
    assert_ok(rp_prune(owner, &(rp_value){.form = RP_ALL}));
    ck_assert_int_eq(count_opens(watcher), 0);

    shell("echo >step-000000003/manifest.json");
    assert_ok(prune_to(owner, 11));
    ck_assert_str_eq(names("step-00000000[1-3]"), "step-000000002 step-000000003");
    rp_owner_release(owner);
}
END_TEST

START_TEST(a_discarded_or_unfinished_save_leaves_nothing)
{
    rp_owner *owner = claim_here();
    rp_shard shard;
    stage(owner, 1, &shard);
    stage(owner, 2, &shard);
    rp_discard_staged(owner, 1, 0);
    ck_assert_str_eq(names(EPOCH_1 "/*"), EPOCH_1 "/owner.json " EPOCH_1 "/save-2-0");
    rp_owner_release(owner);
    ck_assert_str_eq(names(EPOCH_1 "/*"), EPOCH_1 "/released.json");
}
END_TEST

/* Claims, saves step 3, sets step 1 aside and prunes, as far as it can. Gives 0 if it committed. */
static int run_one_life(int variant)
{
    (void)variant;
    rp_owner *owner;
    rp_job job = job_numbered(RP_NONE, 0);
    if (rp_owner_claim(&owner, here(), &job, NULL))
        return 1;
    char staging[PATH_MAX];
    rp_staging_path(staging, here(), rp_owner_epoch(owner), 3, 0);
    sample state = sample_of_bytes(STEP_STATE_SIZE, 3);
    outcome saved = try_save(state.state, staging, 0, SNAPSHOT);
    if (saved.status || commit_staged(owner, 3, &saved.shard, ""))
        return 1;
    if (!rp_set_aside(owner, "step-000000001"))
        prune_to(owner, 1);
    rp_owner_release(owner);
    return 0;
}

static void survive(fault planned, int variant)
{
    int point = planned.point;
    rp_owner *earlier = owner_with_steps(2);
    write_file("step-000000002/mine", "");
    rp_owner_release(earlier);
    shell("mkdir -p " EPOCH_1 "/save-9-0; touch " EPOCH_1 "/save-9-0/rank-00000.safetensors");

    int status = live_with(planned, run_one_life, variant);
    uint64_t step = assert_all_whole();
    ck_assert_msg(step == 3 || (step == 2 && status), "point %d: at step %d", point, (int)step);

    rp_owner_release(claim_here());
    ck_assert_str_eq(latest(), step == 3 ? "step-000000003" : "step-000000002");
    ck_assert_msg(*names("*step-000000002/mine"), "point %d lost the user's file", point);
    ck_assert_msg(*names("*step-000000001/rank*"), "point %d lost what was set aside", point);
}

START_TEST(a_kill_or_failure_at_any_point_loses_nothing_and_leaves_nothing)
{
    ck_assert_int_gt(at_every_point(_i, survive, 0), 30);
}
END_TEST

START_TEST(odd_paths_and_tmpfs_work)
{
    char folder[] = "/dev/shm/reprieve \n%s*\xff-XXXXXX";
    ck_assert(mkdtemp(folder) && !chdir(folder));
    rp_owner *owner = owner_with_steps(3);
    assert_ok(prune_to(owner, 1));
    rp_owner_release(owner);
    ck_assert_uint_eq(assert_all_whole(), 3);
    ck_assert_str_eq(names("*"), "latest step-000000003");
    shell("rm -r latest step-000000003 .reprieve");
    ck_assert(!rmdir(folder));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_commit_keeps_what_it_was_given);
    tcase_add_test(tests, commits_are_ordered_by_sequence_across_runs);
    tcase_add_test(tests, each_step_is_synced_before_the_one_that_relies_on_it);
    tcase_add_test(tests, tagged_and_damaged_commits_are_neither_counted_nor_pruned);
    tcase_add_test(tests, setting_aside_deletes_nothing_and_mends_the_link);
    tcase_add_test(tests, what_the_user_put_in_the_directory_survives);
    tcase_add_test(tests, old_manifests_are_read_again_only_when_they_change);
    tcase_add_test(tests, a_discarded_or_unfinished_save_leaves_nothing);
    tcase_add_loop_test(tests, a_kill_or_failure_at_any_point_loses_nothing_and_leaves_nothing, 0,
                        2);
    tcase_add_test(tests, odd_paths_and_tmpfs_work);
}
