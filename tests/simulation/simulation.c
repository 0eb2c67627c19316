/* Whole jobs under random faults, one for each seed. docs/development.md says what is real. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/text.h"
#include "suite.h"
#include "world.h"

#define DEFAULT_SEEDS 5000
#define MANY_SEEDS 100000
#define REAL_DISK_ONE_IN 16

world_state world;

/* The rules prove little unless the seeds get to these. */
static const char *const common[] = {
    "end: a plain SIGTERM",
    "end: asked to stop",
    "end: cancelled",
    "end: finished",
    "end: finished after restarts",
    "network: a message was lost",
    "network: a rank has rejoined",
    "requeue: a call came second, and did nothing",
    "requeue: a call met a cancelled job",
    "requeue: called by a deputy",
    "requeue: called by the leading warden",
    "requeue: called by the script's warden",
    "run: a rank stopped while it waited for data",
    "run: failed by the coordinator",
    "run: stopped",
    "scontrol: a call was late",
    "scontrol: a call was lost",
    "stale: a commit was refused",
    "stale: a write was refused",
    "stale: two runs overlap",
};
static const char *const rare[] = {
    "end: no progress",
    "end: the controller was out of reach",
    "end: too many restarts",
    "slurm: a time limit was enforced",
    "stale: the real store refused a commit",
    "window: a late requeue hit the next run",
};

/* Shared with Check's parent process, which outlives a crash. */
static int64_t *unfinished_seed;

static void choose(const char *const *choices, size_t count)
{
    assert_ok(rp_settings_assign(&world.plan.settings, choices[pick(0, (int64_t)count - 1)],
                                 RP_FROM_FLAG));
}

#define CHOOSE(...) choose((const char *[]){__VA_ARGS__}, RP_COUNT(((const char *[]){__VA_ARGS__})))

static void make_plan(void)
{
    plan *job = &world.plan;
    job->ranks = pick(1, RANKS_MAX);
    job->steps = pick(5, 24);
    job->step_ms = one_in(3) ? pick(2, 50) : pick(50, 2000);
    job->write_ms = one_in(2) ? pick(4, 100) : pick(100, 3000);
    job->has_collective = !one_in(5);
    job->collective_can_fail = one_in(3);
    job->counts_own_steps = one_in(2);
    job->saves_every = pick(2, 30);
    job->has_real_disk = one_in(REAL_DISK_ONE_IN);
    job->limit_ms = one_in(2) ? 0 : pick(40, 120) * RP_SECOND_MS;
    job->signals_reach_tasks = one_in(2);
    job->kills_on_bad_exit = one_in(3);
    rp_settings_init(&job->settings);
    CHOOSE("every=off", "every=1s", "every=5s", "every=1step", "every=4steps");
    CHOOSE("hang=auto", "hang=20s", "hang=45s");
    CHOOSE("memory=0", "memory=1G", "memory=1G");
    CHOOSE("max-restarts=2", "max-restarts=100", "max-restarts=100");
    char settings[RP_SETTINGS_TEXT_MAX];
    rp_settings_encode(&job->settings, settings);
    TRACE("%u ranks, %" PRIu64 " steps, a limit of %" PRId64 " ms; %s", job->ranks, job->steps,
          job->limit_ms, settings);
}

static void judge_end(void *argument)
{
    (void)argument;
    REQUIRE(world.has_ended && !world.run->wardens_left, "the job does not end");
    if (disk_newest_step() == world.plan.steps)
        tally(world.run->restarts ? "end: finished after restarts" : "end: finished");
    else if (world.was_cancelled)
        tally("end: cancelled");
    else if (world.stated_end)
        tally(world.stated_end);
    else if (world.controller_troubled_until_ms > world.run->started_ms)
        tally("end: the controller was out of reach");
    else
        violate("the job has ended unfinished, for no reason");
}

/* Gives the rule that was broken, or NULL. */
static const char *simulate(uint64_t seed)
{
    engine_start(seed);
    network_start();
    world = (world_state){0};
    make_plan();
    disk_start();
    slurm_submit();
    faults_start();
    const char *broken = engine_run();
    if (!broken) {
        after(0, judge_end, NULL);
        broken = engine_run();
    }
    disk_finish();
    return broken;
}

static int64_t variable(const char *name, int64_t fallback)
{
    int64_t value = fallback;
    ck_assert_msg(!getenv(name) || rp_parse_count(getenv(name), &value), "%s is no number", name);
    return value;
}

static void check_coverage(int64_t seeds)
{
    for (size_t i = 0; fault_name(i); i++)
        ck_assert_msg(tally_of(fault_name(i)), "never seen: %s", fault_name(i));
    for (size_t i = 0; i < RP_COUNT(common); i++)
        ck_assert_msg(tally_of(common[i]), "never seen: %s", common[i]);
    for (size_t i = 0; seeds >= MANY_SEEDS && i < RP_COUNT(rare); i++)
        ck_assert_msg(tally_of(rare[i]), "never seen: %s", rare[i]);
}

START_TEST(every_job_keeps_the_rules)
{
    int64_t first = variable("SEED", 1);
    int64_t count = variable("SEEDS", getenv("SEED") ? 1 : DEFAULT_SEEDS);
    is_tracing = count == 1;
    for (int64_t seed = first; seed - first < count; seed++) {
        *unfinished_seed = seed;
        const char *broken = simulate(seed);
        if (broken && !is_tracing) {
            is_tracing = true;
            simulate(seed);
        }
        fflush(stdout);
        if (broken)
            ck_abort_msg("SEED=%" PRId64 ": %s", seed, broken);
    }
    *unfinished_seed = RP_NONE;
    print_tallies();
    fflush(stdout);
    if (count >= DEFAULT_SEEDS)
        check_coverage(count);
}
END_TEST

static void share_seed(void)
{
    unfinished_seed = mmap(NULL, sizeof *unfinished_seed, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(unfinished_seed != MAP_FAILED);
    *unfinished_seed = RP_NONE;
}

static void name_seed(void)
{
    if (*unfinished_seed != RP_NONE)
        printf("To see it again, set SEED=%" PRId64 "\n", *unfinished_seed);
}

void add_tests(TCase *tests)
{
    tcase_add_unchecked_fixture(tests, share_seed, name_seed);
    if (getenv("SEEDS"))
        tcase_set_timeout(tests, 0);
    tcase_add_test(tests, every_job_keeps_the_rules);
}
