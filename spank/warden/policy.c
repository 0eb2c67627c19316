/* The part of the policy that deals with signals, ranks and the task. */
#include "warden/policy.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <sysexits.h>

#include "base/clock.h"
#include "base/reason.h"
#include "link/pulse.h"
#include "warden/decision.h"

/* `scancel JOB.STEP` kills node by node, so the last wardens see ranks fail before they die too. */
#define SETTLE_MS (2 * RP_SECOND_MS)
/* Deputies step in only if the leading warden has not, and one after another. */
#define BACKSTOP_MS (3 * RP_SECOND_MS)
#define TURN_MS RP_SECOND_MS
#define STAGGER_MS 100
/* A signal that is sent to every process can kill the task before it reaches us. */
#define OWN_SIGNAL_MS 500
/* When KillWait is up, Slurm kills the steps one by one. If the script's ends by itself just as its
 * turn comes, slurmstepd can hang in step_terminate_monitor_stop(), and that drains the node. */
#define KILL_SPREAD_MS (3 * RP_SECOND_MS)

static int chosen_signal(const rp_policy *policy)
{
    return (int)policy->known.settings.value[RP_SET_SIGNAL].number;
}

void rp_policy_init(rp_policy *policy, const rp_job *job, const rp_settings *settings,
                    uint32_t seed)
{
    *policy = (rp_policy){
        .known = {.job = *job, .settings = *settings},
        .asked_ms = RP_NONE,
        .facts_ms = RP_NONE,
        .next_ask_ms = RP_NEVER,
        .jitter = seed,
        .term_ms = RP_NEVER,
        .exit_ms = RP_NEVER,
    };
}

bool rp_policy_leads(const rp_policy *policy)
{
    return policy->has_rank_zero || policy->known.job.task <= 0;
}

/* Ranks 1, 2, 4, 8... and the last: few, yet on several nodes however the ranks are laid out. */
bool rp_policy_is_deputy(const rp_policy *policy, int64_t rank)
{
    return rank > 0 && (powerof2(rank) || rank == policy->run_size - 1);
}

static int64_t turn_ms(int64_t rank)
{
    int64_t delay_ms = SETTLE_MS + BACKSTOP_MS;
    for (int64_t before = rank - 1; before > 0; before /= 2)
        delay_ms += TURN_MS;
    return delay_ms;
}

bool rp_policy_is_busy(const rp_policy *policy, int64_t now_ms)
{
    return policy->phase == RP_DECIDING || policy->phase == RP_LINGERING ||
           now_ms < policy->hold_ms;
}

bool rp_policy_is_judging_failure(const rp_policy *policy, int64_t now_ms)
{
    return policy->known.reasons & RP_FAILURE && rp_policy_is_busy(policy, now_ms);
}

void rp_policy_configure(rp_policy *policy, int64_t now_ms, const rp_settings *settings)
{
    policy->known.settings = *settings;
    if (!policy->awake)
        policy->next_ask_ms = now_ms + MAX(policy->known.job.task, 0) * STAGGER_MS;
    policy->awake = true;
}

/* For a decision with no run behind it, of which the program's user expects to hear little. */
static rp_decision *decide_quietly(rp_policy *policy, int64_t from_ms)
{
    rp_decision *decision = rp_decision_begin(policy, from_ms);
    if (decision)
        decision->quiet = true;
    return decision;
}

static rp_delivery signal_with_no_run(rp_policy *policy, int64_t now_ms)
{
    if (policy->steps) {
        policy->known.reasons |= RP_SIGNAL;
        policy->for_steps |= RP_SIGNAL;
        return RP_HOLD_BACK;
    }
    /* Whether the signal is an unlinked program's own shows in how the program takes it. */
    policy->had_signal = true;
    if (!policy->known.linked)
        return policy->known.settings.value[RP_SET_SIGNAL].source > RP_FROM_SITE
                   ? RP_PASS_TO_CATCHERS
                   : RP_PASS_ON;
    if (rp_policy_leads(policy) && !policy->halted) {
        policy->known.reasons |= RP_SIGNAL;
        decide_quietly(policy, now_ms);
    }
    return RP_PASS_ON;
}

rp_delivery rp_policy_signal(rp_policy *policy, int64_t now_ms, int signal, bool reached_task)
{
    uint32_t reasons =
        (signal == SIGTERM ? RP_TERM : 0) | (signal == chosen_signal(policy) ? RP_SIGNAL : 0);
    if (signal == SIGCONT)
        rp_decision_continued(policy, now_ms);
    if (policy->awake && (reasons || signal == SIGCONT))
        rp_decision_refresh(policy, now_ms);
    if (!policy->awake || !reasons)
        return RP_PASS_ON;
    if (reasons & RP_TERM) {
        policy->term_ms = MIN(policy->term_ms, now_ms);
        policy->hold_ms = 0;
    }
    if (policy->exit_ms != RP_NEVER)
        policy->exit_ms = MIN(policy->exit_ms, now_ms);

    if (policy->ranks) {
        policy->known.reasons |= reasons;
        policy->owes_term |= reasons & RP_TERM && !reached_task;
        return RP_HOLD_BACK;
    }
    if (policy->spares_task)
        return RP_HOLD_BACK;
    return reasons & RP_SIGNAL ? signal_with_no_run(policy, now_ms) : RP_PASS_ON;
}

void rp_policy_warned(rp_policy *policy, bool caught)
{
    policy->known.warned |= caught;
    policy->tried_warning |= caught;
}

bool rp_died_of(int status, int signal)
{
    return WIFSIGNALED(status) ? WTERMSIG(status) == signal : WEXITSTATUS(status) == 128 + signal;
}

void rp_policy_task_ended(rp_policy *policy, int64_t now_ms, int status)
{
    bool signal_may_follow = (rp_died_of(status, SIGTERM) && policy->term_ms == RP_NEVER) ||
                             (rp_died_of(status, chosen_signal(policy)) && !policy->had_signal);
    policy->task_status = status;
    policy->exit_ms = now_ms + (policy->awake && signal_may_follow ? OWN_SIGNAL_MS : 0);
}

static void forget_last_run(rp_policy *policy)
{
    policy->halted = policy->is_retrying = false;
    policy->known.reasons &= ~RP_FAILURE;
    policy->verdict = policy->said = RP_VERDICT_NONE;
    policy->outcome = RP_OUTCOME_CLOSED;
}

static void start_afresh(rp_policy *policy)
{
    policy->known.linked = true;
    if (!policy->halted || policy->ranks || policy->steps)
        return;
    if (policy->phase != RP_WATCHING) {
        policy->is_retrying = policy->known.reasons & RP_FAILURE;
        return;
    }
    policy->spares_task = policy->had_signal = false;
    policy->known.reasons = 0;
    forget_last_run(policy);
}

void rp_policy_rank_joined(rp_policy *policy)
{
    start_afresh(policy);
    policy->ranks++;
    policy->notified = 0;
}

void rp_policy_progress(rp_policy *policy, const rp_wire_message *report)
{
    policy->known.opened = true;
    policy->known.stop_ms = report->stop_ms;
    policy->known.strikes = report->strikes;
    /* A run opens with a strike against it, which its first commit takes away. */
    policy->known.committed |= !report->strikes;
    policy->known.idled = false;
    if (report->verb == RP_WIRE_OPEN) {
        policy->run_size = report->ranks;
        policy->has_rank_zero |= report->rank == 0;
    }
}

static void note_close(rp_policy *policy)
{
    policy->known.idled = !policy->known.committed && !policy->ranks && !policy->steps;
}

static void rank_failed(rp_policy *policy, int64_t now_ms, int64_t rank, bool others_know)
{
    /* A rank that dies after a SIGTERM was meant to end. A SIGTERM that follows changes nothing. */
    if (policy->known.reasons != RP_TERM)
        policy->known.reasons |= RP_FAILURE;
    if (rp_policy_leads(policy))
        rp_decision_begin(policy, now_ms + (policy->known.job.step == RP_NONE ? 0 : SETTLE_MS));
    else if (rp_policy_is_deputy(policy, rank))
        decide_quietly(policy, now_ms + turn_ms(rank));
    else if (policy->known.reasons != RP_TERM) /* one exit can make srun kill the deputies */
        policy->hold_ms = now_ms + turn_ms(policy->run_size - 1) + TURN_MS +
                          (others_know ? 0 : RP_RESET_PATIENCE_MS);
}

void rp_policy_stop_broke(rp_policy *policy, int64_t now_ms, int64_t rank)
{
    if (!policy->has_rank_zero)
        rank_failed(policy, now_ms, rank, true);
}

bool rp_is_failure(rp_outcome outcome, uint32_t reasons)
{
    return outcome == RP_OUTCOME_BROKEN || (outcome == RP_OUTCOME_FAILED && !reasons);
}

static void rank_stopped(rp_policy *policy, int64_t now_ms, int64_t rank, uint32_t reasons)
{
    policy->known.reasons |= reasons & RP_STOP_REASONS;
    if (rank != 0)
        return;
    policy->owes_release = true;
    rp_decision_begin(policy, now_ms);
    policy->decision.quiet = false;
}

void rp_policy_rank_ended(rp_policy *policy, int64_t now_ms, int64_t rank, bool is_task,
                          rp_outcome outcome, uint32_t reasons)
{
    policy->ranks--;
    if (rank == RP_NONE) {
        policy->had_signal |= (policy->known.reasons & RP_SIGNAL) != 0;
        return;
    }
    if (outcome == RP_OUTCOME_CLOSED) {
        policy->owes_term &= !is_task;
        note_close(policy);
        return;
    }
    policy->outcome = MAX(policy->outcome, outcome);
    policy->halted = true;
    policy->is_retrying = false;
    if (rp_is_failure(outcome, reasons)) {
        rank_failed(policy, now_ms, rank, outcome == RP_OUTCOME_BROKEN);
    } else {
        policy->spares_task |= is_task;
        rank_stopped(policy, now_ms, rank, reasons);
    }
}

void rp_policy_step_opened(rp_policy *policy)
{
    start_afresh(policy);
    policy->steps++;
}

void rp_policy_step_ended(rp_policy *policy, int64_t now_ms, rp_outcome outcome)
{
    if (outcome >= RP_OUTCOME_FAILED && policy->term_ms != RP_NEVER)
        policy->hold_ms = now_ms + KILL_SPREAD_MS;
    policy->steps--;
    policy->halted |= outcome != RP_OUTCOME_CLOSED;
    policy->is_retrying &= outcome == RP_OUTCOME_CLOSED;
    if (outcome == RP_OUTCOME_CLOSED)
        note_close(policy);
}

void rp_policy_step_killed(rp_policy *policy, int64_t now_ms, bool is_fragile)
{
    rp_policy_step_ended(policy, now_ms, RP_OUTCOME_FAILED);
    if (is_fragile && policy->term_ms == RP_NEVER)
        rank_failed(policy, now_ms, 0, true);
}

void rp_policy_told(rp_policy *policy, int64_t now_ms, uint32_t reasons)
{
    if (reasons & RP_PREEMPT)
        rp_decision_refresh(policy, now_ms);
    policy->known.reasons |= reasons & (policy->ranks ? RP_STOP | RP_SIGNAL | RP_TERM : RP_STOP);
}

/* The task has ended with no run stopped or failed. Slurm may still be behind that. */
static void judge_exit(rp_policy *policy, int64_t now_ms)
{
    rp_situation *known = &policy->known;
    int status = policy->task_status;
    if (!policy->awake || policy->halted || !rp_policy_leads(policy) || (known->opened && !status))
        return;
    if (known->warned && (!status || status == W_EXITCODE(EX_TEMPFAIL, 0)))
        known->reasons |= policy->had_signal ? RP_SIGNAL : RP_TIMELIMIT;
    else if (policy->had_signal && rp_died_of(status, chosen_signal(policy)))
        known->reasons |= RP_SIGNAL;

    if (known->reasons || policy->term_ms != RP_NEVER) {
        decide_quietly(policy, now_ms);
    } else if (status && known->job.step == RP_NONE) {
        /* A preemption signals the steps and not the script, which then fails. Ask once. */
        rp_decision *decision = decide_quietly(policy, now_ms);
        if (decision)
            decision->give_up_ms = now_ms;
    }
}

static rp_action next_for_ended_task(rp_policy *policy, int64_t now_ms)
{
    if (!policy->exit_judged && !policy->ranks && !policy->steps) {
        policy->exit_judged = true;
        judge_exit(policy, now_ms);
    }
    rp_action action = rp_decision_next(policy, now_ms);
    if (action.kind || !policy->exit_judged || policy->ranks || policy->steps ||
        rp_policy_is_busy(policy, now_ms))
        return action;
    bool stopped = policy->outcome == RP_OUTCOME_STOPPED;
    return (rp_action){RP_DO_EXIT,
                       .status = stopped ? W_EXITCODE(EX_TEMPFAIL, 0) : policy->task_status};
}

static rp_action next_notice(rp_policy *policy, int64_t now_ms)
{
    /* Slurm would now kill whatever the task has left behind. Let it save instead. */
    uint32_t orphaned = now_ms >= policy->exit_ms ? RP_TERM : 0;
    if (policy->ranks) {
        /* Other wardens do not keep their facts up to date. */
        if (rp_policy_leads(policy))
            policy->known.reasons |= rp_reasons_due(&policy->known, now_ms);
        uint32_t reasons = policy->known.reasons & RP_STOP_REASONS;
        uint32_t news = (reasons ? reasons : orphaned) & ~policy->notified;
        policy->notified |= news;
        if (news)
            return (rp_action){RP_DO_NOTIFY, .reasons = news};
    }
    uint32_t news = (policy->for_steps | orphaned) & ~policy->steps_notified;
    if (!policy->steps || !news)
        return (rp_action){0};
    policy->for_steps = 0;
    policy->steps_notified |= news & orphaned;
    return (rp_action){RP_DO_NOTIFY_STEPS, .reasons = news};
}

static bool can_warn(const rp_policy *policy)
{
    return rp_wants_warning(policy) && policy->exit_ms == RP_NEVER;
}

rp_action rp_policy_next(rp_policy *policy, int64_t now_ms)
{
    if (policy->is_retrying && policy->phase == RP_WATCHING)
        forget_last_run(policy);
    rp_action action = next_notice(policy, now_ms);
    if (action.kind)
        return action;
    if (can_warn(policy) && now_ms >= rp_stop_time_ms(&policy->known)) {
        policy->tried_warning = true;
        return (rp_action){.kind = RP_DO_WARN};
    }
    /* Before the release, or a shell above the run would go on to its next line. */
    if (policy->owes_term && !policy->ranks) {
        policy->owes_term = false;
        if (!policy->spares_task)
            return (rp_action){.kind = RP_DO_PASS_TERM};
    }
    action = now_ms >= policy->exit_ms ? next_for_ended_task(policy, now_ms)
                                       : rp_decision_next(policy, now_ms);
    bool decided = policy->phase == RP_WATCHING || policy->phase == RP_SETTLED;
    if ((!action.kind || action.kind == RP_DO_EXIT) && policy->owes_release && decided) {
        policy->owes_release = false;
        return (rp_action){.kind = RP_DO_RELEASE};
    }
    return action;
}

int64_t rp_policy_wake_ms(const rp_policy *policy, int64_t now_ms)
{
    int64_t wake_ms = rp_decision_wake_ms(policy);
    int64_t moments_ms[] = {rp_stop_time_ms(&policy->known), policy->exit_ms, policy->hold_ms};
    for (size_t i = 0; i < RP_COUNT(moments_ms); i++)
        if (moments_ms[i] > now_ms)
            wake_ms = MIN(wake_ms, moments_ms[i]);
    return wake_ms;
}
