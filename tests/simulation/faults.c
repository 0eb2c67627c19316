/* What goes wrong, and when. Faults often come close together, where they meet the handling of the
 * one before. After the last, all is well again. */
#include <signal.h>

#include "link/pulse.h"
#include "world.h"

#define FAULTS_MAX 6
/* For the link to be mended, once a fault has passed. */
#define RECOVERY_MS (3 * RP_SECOND_MS)

static int faults_left;

static const rp_value *hang(void)
{
    return &world.plan.settings.value[RP_SET_HANG];
}

bool is_healthy(const run *judged)
{
    int64_t patience_ms = rp_silence_patience_ms(&world.plan.settings);
    if (judged->was_reset)
        patience_ms = MIN(patience_ms, RP_RESET_PATIENCE_MS);
    return !judged->is_harmed && judged->disturbed_ms < patience_ms * 3 / 4;
}

/* Mostly short enough to be survived. Gives its end. */
static int64_t disturb(run *victim)
{
    int64_t duration_ms = one_in(6) ? pick(0, 8 * RP_MINUTE_MS) : pick(0, 12 * RP_SECOND_MS);
    victim->disturbed_ms += duration_ms + RECOVERY_MS;
    TRACE("for %d ms", (int)duration_ms);
    return now_ms + duration_ms;
}

static void reset(rank *victim)
{
    if (!victim->way)
        return;
    victim->run->was_reset = true;
    victim->run->disturbed_ms += RECOVERY_MS;
    network_reset(victim->way);
}

static void slow_down(rank *victim)
{
    victim->run->disturbed_ms += RECOVERY_MS;
    for (rank *each = victim; each < victim->run->ranks + world.plan.ranks; each++)
        if (each->way)
            each->way->slow_until_ms = now_ms + pick(0, RP_MINUTE_MS);
}

static bool share_node(const rank *left, const rank *right)
{
    return left->way == right->way;
}

static void cut_off_until(rank *victim, int64_t until_ms)
{
    for (uint32_t i = 0; i < world.plan.ranks; i++) {
        rank *each = &victim->run->ranks[i];
        if (each->way && (each == victim || !victim->way))
            each->way->cut_until_ms = MAX(each->way->cut_until_ms, until_ms);
    }
}

static void cut_off(rank *victim)
{
    cut_off_until(victim, disturb(victim->run));
}

static void freeze(rank *victim)
{
    if (now_ms >= victim->process.frozen_until_ms)
        victim->frozen_ms = now_ms;
    int64_t until_ms = disturb(victim->run);
    victim->process.frozen_until_ms = MAX(victim->process.frozen_until_ms, until_ms);
}

static void crash(rank *victim)
{
    victim->run->is_harmed = true;
    rank_end(victim, SIGKILL);
}

static void get_stuck(rank *victim)
{
    /* In a first step, and by default, only a time limit would end that. */
    if (victim->state <= disk_newest_step() || (hang()->form != RP_GIVEN && !world.plan.limit_ms))
        return;
    victim->is_stuck = victim->run->is_harmed = true;
}

static void set_down(rank *victim)
{
    victim->run->is_harmed = true;
    slurm_give_up_node(victim->run);
}

/* Nobody hears of it, until the controller misses the node. */
static void lose_node(rank *victim)
{
    run *hit = victim->run;
    hit->is_harmed = true;
    cut_off_until(victim, NEVER);
    for (uint32_t i = 0; i < world.plan.ranks; i++)
        if (share_node(&hit->ranks[i], victim)) {
            warden_process(hit->ranks[i].warden)->frozen_until_ms = NEVER;
            hit->ranks[i].process.frozen_until_ms = NEVER;
        }
    if (!victim->way)
        warden_process(hit->script)->frozen_until_ms = NEVER;
    after(pick(5 * RP_SECOND_MS, 100 * RP_SECOND_MS), slurm_give_up_node, hit);
}

static void starve(rank *victim)
{
    victim->run->starved_until_ms = disturb(victim->run);
}

static void fail_write(rank *victim)
{
    (void)victim;
    (*(one_in(2) ? &world.failing_writes : &world.failing_commits))++;
}

static void ask_for_save(rank *victim)
{
    rank_notice(victim, RP_REQUEST);
}

static void ask_to_stop(rank *victim)
{
    world.was_asked_to_stop = true;
    rank_notice(victim, RP_STOP);
}

static void warn(rank *victim)
{
    slurm_signal_tasks(victim->run, SIGUSR1);
}

static void warn_one(rank *victim)
{
    rank_signal(victim, SIGUSR1);
}

static void warn_script(rank *victim)
{
    warden_signal(victim->run->script, SIGUSR1, false);
}

static void terminate(rank *victim)
{
    victim->run->had_plain_term = true;
    slurm_signal_tasks(victim->run, SIGTERM);
}

static void preempt(rank *victim)
{
    (void)victim;
    slurm_preempt(one_in(3) ? 0 : pick(20, 120) * RP_SECOND_MS);
}

static void requeue_by_hand(rank *victim)
{
    (void)victim;
    slurm_requeue_by_hand();
}

static void cancel(rank *victim)
{
    (void)victim;
    slurm_cancel();
}

static void trouble_controller(rank *victim)
{
    (void)victim;
    world.controller_troubled_until_ms = now_ms + pick(0, 2 * RP_MINUTE_MS);
}

typedef enum {
    ANY_TIME,
    WHILE_OPEN, /* even while Slurm ends the run */
    WHILE_RUNNING,
} occasion;

static const struct fault {
    const char *name;
    int weight;
    occasion when;
    void (*strike)(rank *victim);
} faults[] = {
    {"fault: a connection is reset", 8, WHILE_OPEN, reset},
    {"fault: the network is slow", 5, WHILE_OPEN, slow_down},
    {"fault: a node is cut off", 5, WHILE_OPEN, cut_off},
    {"fault: a rank is frozen", 3, WHILE_OPEN, freeze},
    {"fault: a rank crashes", 5, WHILE_OPEN, crash},
    {"fault: a rank is stuck", 1, WHILE_OPEN, get_stuck},
    {"fault: data is late", 3, WHILE_OPEN, starve},
    {"fault: the disk is full", 2, WHILE_OPEN, fail_write},
    {"fault: a node dies", 2, WHILE_RUNNING, lose_node},
    {"fault: a live node is set down", 4, WHILE_RUNNING, set_down},
    {"fault: a save is requested", 6, WHILE_OPEN, ask_for_save},
    {"fault: a stop is requested", 1, WHILE_OPEN, ask_to_stop},
    {"fault: SIGUSR1 to all tasks", 5, WHILE_RUNNING, warn},
    {"fault: SIGUSR1 to one rank", 3, WHILE_OPEN, warn_one},
    {"fault: SIGUSR1 to the script", 2, WHILE_RUNNING, warn_script},
    {"fault: a plain SIGTERM", 1, WHILE_RUNNING, terminate},
    {"fault: preemption", 5, WHILE_RUNNING, preempt},
    {"fault: a requeue by hand", 1, WHILE_RUNNING, requeue_by_hand},
    {"fault: scancel", 3, ANY_TIME, cancel},
    {"fault: the controller is in trouble", 4, ANY_TIME, trouble_controller},
};

const char *fault_name(size_t index)
{
    return index < RP_COUNT(faults) ? faults[index].name : NULL;
}

static const struct fault *pick_fault(void)
{
    int64_t total = 0;
    for (size_t i = 0; i < RP_COUNT(faults); i++)
        total += faults[i].weight;
    const struct fault *picked = faults;
    for (int64_t lot = pick(1, total); lot > picked->weight; picked++)
        lot -= picked->weight;
    return picked;
}

static void plan_next(void);

static void strike(void *argument)
{
    const struct fault *fault = argument;
    run *current = world.run;
    if (world.has_ended)
        return;
    bool is_open = current->opened == world.plan.ranks && current->wardens_left;
    if (fault->when != ANY_TIME &&
        (!is_open || (fault->when == WHILE_RUNNING && !slurm_is_running()))) {
        after(pick(1, 2 * RP_SECOND_MS), strike, argument);
        return;
    }
    rank *victim = &current->ranks[pick(0, world.plan.ranks - 1)];
    tally(fault->name);
    TRACE("at rank %u", victim->number);
    fault->strike(victim);
    plan_next();
}

static void plan_next(void)
{
    int64_t training_ms = (int64_t)world.plan.steps * world.plan.step_ms;
    int64_t spans_ms[] = {50, world.plan.step_ms + world.plan.write_ms, 5 * RP_SECOND_MS,
                          training_ms};
    if (faults_left-- > 0)
        after(pick(0, spans_ms[pick(0, RP_COUNT(spans_ms) - 1)]), strike, (void *)pick_fault());
}

static void begin(void *argument)
{
    (void)argument;
    plan_next();
}

void faults_start(void)
{
    faults_left = (int)pick(0, FAULTS_MAX);
    after(pick(0, (int64_t)world.plan.steps * world.plan.step_ms * 3 / 4), begin, NULL);
}
