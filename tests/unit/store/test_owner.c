#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "sample.h"

#define OWNER_1 ".reprieve/epoch-000001/owner.json"
#define RIVALS 6

static rp_owner *beating;

static bool at_once(void)
{
    return true;
}

static bool beat_meanwhile(void)
{
    assert_ok(rp_owner_beat(beating));
    return false;
}

static reprieve_status try_claim(int64_t id, int64_t restarts, bool (*give_up)(void))
{
    rp_owner *owner;
    rp_job job = job_numbered(id, restarts);
    reprieve_status status = rp_owner_claim(&owner, here(), &job, give_up);
    rp_owner_release(owner);
    return status;
}

static void edit_owner(const char *key, json_t *value)
{
    json_t *content = json_load_file(OWNER_1, 0, NULL);
    ck_assert(!json_object_set_new(content, key, value) && !json_dump_file(content, OWNER_1, 0));
    json_decref(content);
}

/* It has exited without a release, and is a zombie until waited for. */
static pid_t dead_owner(void)
{
    pid_t child = fork();
    if (!child)
        _exit(!claim_here());
    siginfo_t info;
    ck_assert(!waitid(P_PID, child, &info, WEXITED | WNOWAIT) && !info.si_status);
    return child;
}

START_TEST(a_released_directory_is_taken_at_once)
{
    ck_assert_uint_eq(rp_epoch_newest(here()), 0);
    rp_owner *owner = claim_here();
    ck_assert(rp_epoch_newest(here()) == 1 && rp_epoch_is_held(here(), 1));
    rp_owner_release(owner);
    ck_assert(!rp_epoch_is_held(here(), 1));
    assert_ok(try_claim(7, 0, at_once));
    ck_assert_str_eq(names(".reprieve/*"), ".reprieve/epoch-000002");
}
END_TEST

START_TEST(a_live_owner_is_named_and_left_alone)
{
    beating = claim_here();
    char who[64];
    RP_FORMAT(who, "in use by pid %d on node7, of job 42; stop that run", getpid());
    assert_fails(try_claim(43, 5, beat_meanwhile), REPRIEVE_ERR_OWNED, who);
    assert_fails(try_claim(42, 0, beat_meanwhile), REPRIEVE_ERR_OWNED, who);
    ck_assert_int_eq(try_claim(43, 0, at_once), REPRIEVE_STOPPED);
    commit_step(beating, 1, "");
    ck_assert_str_eq(names(".reprieve/*"), ".reprieve/epoch-000001");
    rp_owner_release(beating);
}
END_TEST

START_TEST(an_owner_that_is_gone_or_a_zombie_is_replaced_at_once)
{
    pid_t child = dead_owner();
    if (_i)
        waitpid(child, NULL, 0);
    ck_assert(!rp_epoch_is_held(here(), 1));
    assert_ok(try_claim(43, 0, at_once));
}
END_TEST

START_TEST(a_reused_pid_does_not_pass_for_the_owner)
{
    rp_owner *owner = claim_here();
    edit_owner("started", json_integer(1));
    assert_ok(try_claim(43, 0, at_once));
    rp_owner_release(owner);
}
END_TEST

START_TEST(an_owner_elsewhere_is_replaced_only_after_silence_whatever_its_clock_says)
{
    waitpid(dead_owner(), NULL, 0);
    if (_i == 2)
        write_file(OWNER_1, "");
    else
        edit_owner("pid_space", json_string("another machine"));
    struct timespec beat = {.tv_sec = time(NULL) + (_i ? 86400 : -86400)};
    ck_assert(!utimensat(AT_FDCWD, OWNER_1, (struct timespec[]){beat, beat}, 0));
    ck_assert_int_eq(try_claim(43, 0, at_once), REPRIEVE_STOPPED);

    rp_owner *owner;
    rp_job job = job_numbered(43, 0);
    int64_t began_ms = rp_now_ms();
    assert_ok(rp_owner_claim_within(&owner, here(), &job, NULL, 200));
    ck_assert_int_ge(rp_now_ms() - began_ms, 200);
    rp_owner_release(owner);
}
END_TEST

START_TEST(an_earlier_restart_never_takes_over_from_a_later_one)
{
    rp_owner *first = claim_here();
    rp_owner *second = claim_here();
    assert_fails(try_claim(42, 0, NULL), REPRIEVE_ERR_OWNED, "restart 1 of job 42 has replaced");
    rp_owner_release(second);
    assert_fails(try_claim(42, 0, NULL), REPRIEVE_ERR_OWNED, "restart 1 of job 42 has replaced");
    rp_owner_release(first);
}
END_TEST

START_TEST(a_deposed_run_can_commit_and_delete_nothing)
{
    rp_owner *old = claim_here();
    commit_step(old, 1, "");
    commit_step(old, 2, "");
    rp_shard shard;
    stage(old, 3, &shard);
    /* The second time, the new owner gets the same epoch number. */
    if (_i)
        shell("rm -r .reprieve");
    rp_owner *successor = claim_here();
    stage(successor, 3, &shard);

    assert_fails(commit_staged(old, 3, &shard, ""), REPRIEVE_ERR_OWNED, "has taken over");
    ck_assert_int_eq(prune_to(old, 1), REPRIEVE_ERR_OWNED);
    ck_assert_int_eq(rp_set_aside(old, "step-000000002"), REPRIEVE_ERR_OWNED);
    ck_assert_int_eq(rp_owner_beat(old), REPRIEVE_ERR_OWNED);
    json_t *content = json_object();
    ck_assert_int_eq(rp_owner_publish(old, "history", content, 0600), REPRIEVE_ERR_OWNED);
    json_decref(content);
    rp_discard_staged(old, 3, 0);
    rp_owner_release(old);

    ck_assert_str_eq(names("*"), "latest step-000000001 step-000000002");
    assert_ok(commit_staged(successor, 3, &shard, ""));
    ck_assert_uint_eq(assert_all_whole(), 3);
    rp_owner_release(successor);
}
END_TEST

static void commit_until_deposed(void)
{
    rp_owner *owner = claim_here();
    for (uint64_t step = 1; step < 100000; step++) {
        char staging[PATH_MAX];
        rp_staging_path(staging, here(), 1, step, 0);
        sample state = sample_of_bytes(STEP_STATE_SIZE, step);
        outcome saved = try_save(state.state, staging, 0, SNAPSHOT);
        sample_free(&state);
        if (saved.status || commit_staged(owner, step, &saved.shard, "") || prune_to(owner, 2))
            _exit(rp_owner_beat(owner) != REPRIEVE_ERR_OWNED);
    }
    _exit(1);
}

START_TEST(a_run_deposed_at_a_random_moment_changes_nothing_more)
{
    pid_t child = fork();
    if (!child)
        commit_until_deposed();
    while (!*latest())
        usleep(100);
    usleep(_i * 371);
    rp_owner *successor = claim_here();
    char before[4096];
    RP_COPY(before, names("*"));

    int status;
    ck_assert(waitpid(child, &status, 0) == child && !status);
    ck_assert_str_eq(names("*"), before);
    ck_assert_uint_gt(assert_all_whole(), 0);
    ck_assert_str_eq(names(".reprieve/*"), ".reprieve/epoch-000002");
    rp_owner_release(successor);
}
END_TEST

/* A winner stays alive until it is killed. A loser sees that the directory is held, and leaves. */
static void race_to_claim(int start, int results)
{
    char won;
    (void)!read(start, &won, 1);
    rp_owner *owner;
    rp_job job = job_numbered(getpid(), 0);
    reprieve_status status = rp_owner_claim(&owner, here(), &job, at_once);
    (void)!write(results, &status, sizeof status);
    if (!status)
        sleep(100);
    _exit(0);
}

START_TEST(of_racing_claimers_exactly_one_wins)
{
    for (int round = 0; round < 30; round++) {
        int start[2], results[2];
        ck_assert(!pipe(start) && !pipe(results));
        pid_t rivals[RIVALS];
        for (int i = 0; i < RIVALS; i++)
            if (!(rivals[i] = fork()))
                race_to_claim(start[0], results[1]);
        ck_assert_int_eq(write(start[1], (char[RIVALS]){0}, RIVALS), RIVALS);

        int winners = 0;
        for (int i = 0; i < RIVALS; i++) {
            reprieve_status status;
            ck_assert_int_eq(read(results[0], &status, sizeof status), sizeof status);
            ck_assert_int_ge(status, REPRIEVE_OK);
            winners += !status;
        }
        for (int i = 0; i < RIVALS; i++)
            ck_assert(!kill(rivals[i], SIGKILL) && waitpid(rivals[i], NULL, 0) > 0);
        ck_assert_int_eq(winners, 1);
        ck_assert_uint_eq(rp_epoch_newest(here()), round + 1);
    }
}
END_TEST

static bool let_two_runs_pass(void)
{
    if (rp_epoch_newest(here()) == 1) {
        rp_owner_release(claim_here());
        beating = claim_here();
    }
    return beat_meanwhile();
}

START_TEST(a_slow_claimer_cannot_reuse_an_old_epoch)
{
    rp_owner *first = claim_here();
    assert_fails(try_claim(43, 0, let_two_runs_pass), REPRIEVE_ERR_OWNED, "in use by");
    ck_assert_str_eq(names(".reprieve/*"), ".reprieve/epoch-000003");
    rp_owner_release(first);
    rp_owner_release(beating);
}
END_TEST

START_TEST(a_published_file_has_its_mode_and_outlives_the_epoch)
{
    rp_owner *owner = claim_here();
    json_t *content = json_pack("{si}", "key", 1);
    assert_ok(rp_owner_publish(owner, ".reprieve/history.json", content, 0666));
    assert_ok(rp_owner_publish(owner, ".reprieve/history.json", content, 0600));
    json_decref(content);
    rp_owner_release(owner);
    rp_owner_release(claim_here());
    struct stat info;
    ck_assert(!stat(".reprieve/history.json", &info) && (info.st_mode & 0777) == 0600);
    assert_contains(read_file(".reprieve/history.json"), "\"key\": 1");
}
END_TEST

START_TEST(an_unwritable_directory_is_explained)
{
    inject("FAULT_FAIL_AT", "1");
    inject("FAULT_ERRNO", "30");
    assert_fails(try_claim(1, 0, NULL), REPRIEVE_ERR_SYSTEM, "Read-only file system; check the");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_released_directory_is_taken_at_once);
    tcase_add_test(tests, a_live_owner_is_named_and_left_alone);
    tcase_add_loop_test(tests, an_owner_that_is_gone_or_a_zombie_is_replaced_at_once, 0, 2);
    tcase_add_test(tests, a_reused_pid_does_not_pass_for_the_owner);
    tcase_add_loop_test(
        tests, an_owner_elsewhere_is_replaced_only_after_silence_whatever_its_clock_says, 0, 3);
    tcase_add_test(tests, an_earlier_restart_never_takes_over_from_a_later_one);
    tcase_add_loop_test(tests, a_deposed_run_can_commit_and_delete_nothing, 0, 2);
    tcase_add_loop_test(tests, a_run_deposed_at_a_random_moment_changes_nothing_more, 0, 30);
    tcase_add_test(tests, of_racing_claimers_exactly_one_wins);
    tcase_add_test(tests, a_slow_claimer_cannot_reuse_an_old_epoch);
    tcase_add_test(tests, a_published_file_has_its_mode_and_outlives_the_epoch);
    tcase_add_test(tests, an_unwritable_directory_is_explained);
}
