#include "sample.h"
#include "store/keep.h"

#define COMMITS_MAX 16

static const rp_value automatic = {.form = RP_AUTO};

/* Adds a commit and prunes, in memory. */
static void commit_at(rp_catalog *catalog, int64_t run_ms, const char *tag, const rp_value *keep)
{
    rp_commit *commits = catalog->commits;
    ck_assert_uint_lt(catalog->count, COMMITS_MAX);
    memmove(commits + 1, commits, catalog->count++ * sizeof *commits);
    *commits = (rp_commit){.manifest.run_ms = run_ms};
    RP_COPY(commits->manifest.tag, tag);

    bool unwanted[COMMITS_MAX];
    rp_choose_unwanted(catalog, keep, unwanted);
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++)
        if (!unwanted[i])
            commits[kept++] = commits[i];
    catalog->count = kept;
}

static const int64_t intervals_ms[] = {20 * RP_SECOND_MS, RP_MINUTE_MS, 7 * RP_MINUTE_MS,
                                       30 * RP_MINUTE_MS};

START_TEST(auto_always_has_the_newest_two_and_one_from_an_hour_or_two_ago)
{
    int64_t longest_ms = intervals_ms[_i / 2];
    uint64_t seed = _i;
    rp_catalog catalog = {.commits = (rp_commit[COMMITS_MAX]){{.name = ""}}};
    commit_at(&catalog, 0, "", &automatic);
    for (int64_t now_ms = 0; now_ms < 72 * RP_HOUR_MS;) {
        int64_t previous_ms = now_ms;
        now_ms += _i % 2 ? 1 + (int64_t)(next_random(&seed) % longest_ms) : longest_ms;
        commit_at(&catalog, now_ms, "", &automatic);
        ck_assert(catalog.count >= 2 && catalog.count <= 4);
        ck_assert_int_eq(catalog.commits[0].manifest.run_ms, now_ms);
        ck_assert_int_eq(catalog.commits[1].manifest.run_ms, previous_ms);
        int64_t age_ms = now_ms - catalog.commits[catalog.count - 1].manifest.run_ms;
        ck_assert(age_ms >= RP_HOUR_MS || age_ms == now_ms);
        ck_assert_int_lt(age_ms, 2 * RP_HOUR_MS + longest_ms);
    }
}
END_TEST

START_TEST(auto_keeps_two_when_saves_are_hours_apart)
{
    rp_catalog catalog = {.commits = (rp_commit[COMMITS_MAX]){{.name = ""}}};
    for (int day = 0; day < 5; day++)
        commit_at(&catalog, day * 24 * RP_HOUR_MS, "", &automatic);
    ck_assert_uint_eq(catalog.count, 2);
}
END_TEST

START_TEST(a_count_leaves_tags_out_and_all_keeps_all)
{
    rp_catalog some = {.commits = (rp_commit[COMMITS_MAX]){{.name = ""}}};
    rp_catalog all = {.commits = (rp_commit[COMMITS_MAX]){{.name = ""}}};
    for (int i = 0; i < 10; i++) {
        commit_at(&some, i, i % 9 ? "" : "best", &(rp_value){.number = 1});
        commit_at(&all, i, "", &(rp_value){.form = RP_ALL});
    }
    ck_assert_uint_eq(all.count, 10);
    ck_assert_uint_eq(some.count, 3);
    ck_assert_int_eq(some.commits[1].manifest.run_ms, 8);
}
END_TEST

START_TEST(run_time_carries_on_over_a_restart)
{
    int64_t run_ms = 0;
    for (uint64_t step = 1; step <= 3; step++) {
        rp_owner *owner = claim_here();
        for (int64_t claimed_ms = rp_now_ms(); rp_now_ms() < claimed_ms + 20;)
            usleep(1000);
        commit_step(owner, step, "");
        rp_owner_release(owner);
        rp_catalog catalog;
        assert_ok(rp_catalog_read(here(), &catalog));
        ck_assert_int_ge(catalog.commits->manifest.run_ms, run_ms + 20);
        run_ms = catalog.commits->manifest.run_ms;
        rp_catalog_free(&catalog);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, auto_always_has_the_newest_two_and_one_from_an_hour_or_two_ago, 0,
                        2 * RP_COUNT(intervals_ms));
    tcase_add_test(tests, auto_keeps_two_when_saves_are_hours_apart);
    tcase_add_test(tests, a_count_leaves_tags_out_and_all_keeps_all);
    tcase_add_test(tests, run_time_carries_on_over_a_restart);
}
