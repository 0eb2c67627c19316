#include "warden/decision.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/reason.h"

#define POLL_MS RP_MINUTE_MS
#define POLL_JITTER_MS (15 * RP_SECOND_MS)
/* Where every task's warden polls, a step makes about this many calls a minute. */
#define POLLS_PER_STEP 16
#define EARLY_RECHECK_MS (10 * RP_SECOND_MS)
#define RECHECK_MS (2 * RP_SECOND_MS)
/* How long a job that was suspended past its time to stop waits to hear of a new one. */
#define DOUBT_MS (5 * RP_SECOND_MS)
#define RETRY_MS RP_SECOND_MS
#define DECIDING_RETRY_MAX_MS (8 * RP_SECOND_MS)
/* Well within the time that rank 0 waits to be released. */
#define PATIENCE_MS (5 * RP_MINUTE_MS)
#define ATTEMPTS_MAX 20
/* A step's warden knows more than the script's, and so goes first. */
#define SCRIPT_DELAY_MS (2 * RP_SECOND_MS)
#define TERM_PATIENCE_MS (10 * RP_SECOND_MS)
#define TERM_SPREAD_MS RP_SECOND_MS

bool rp_wants_warning(const rp_policy *policy)
{
    return policy->awake && !policy->known.linked && !policy->tried_warning &&
           policy->known.settings.value[RP_SET_SIGNAL].source > RP_FROM_SITE;
}

static bool watches(const rp_policy *policy)
{
    bool has_charge = policy->exit_ms == RP_NEVER || policy->ranks;
    return policy->awake && policy->known.job.id != RP_NONE && has_charge &&
           (rp_policy_leads(policy) || rp_wants_warning(policy));
}

void rp_decision_refresh(rp_policy *policy, int64_t now_ms)
{
    if (rp_policy_leads(policy))
        policy->next_ask_ms = MIN(policy->next_ask_ms, MAX(now_ms, policy->asked_ms + RETRY_MS));
}

void rp_decision_continued(rp_policy *policy, int64_t now_ms)
{
    int64_t recheck_ms = rp_stop_time_ms(&policy->known) - RECHECK_MS;
    if (policy->asked_ms < recheck_ms && recheck_ms < now_ms)
        policy->known.in_doubt_until_ms = now_ms + DOUBT_MS;
}

rp_decision *rp_decision_begin(rp_policy *policy, int64_t from_ms)
{
    policy->decision.at_last_call = false;
    if (policy->phase != RP_WATCHING)
        return NULL;
    policy->phase = RP_DECIDING;
    policy->decision = (rp_decision){.from_ms = from_ms, .give_up_ms = from_ms + PATIENCE_MS};
    policy->next_ask_ms = from_ms;
    policy->failures = 0;
    return &policy->decision;
}

static int64_t poll_interval_ms(rp_policy *policy)
{
    policy->jitter = policy->jitter * 1664525 + 1013904223;
    int64_t crowd = rp_policy_leads(policy) ? 1 : 1 + policy->known.job.tasks / POLLS_PER_STEP;
    return crowd * (POLL_MS + (policy->jitter >> 8) % POLL_JITTER_MS);
}

static int64_t backoff_ms(const rp_policy *policy, int failures)
{
    int64_t delay_ms = RETRY_MS << MIN(failures, 6);
    return MIN(delay_ms, policy->phase == RP_DECIDING ? DECIDING_RETRY_MAX_MS : POLL_MS);
}

void rp_policy_answered(rp_policy *policy, int64_t now_ms, const rp_facts *facts)
{
    policy->calling = false;
    if (!facts) {
        policy->next_ask_ms =
            MIN(policy->next_ask_ms, now_ms + backoff_ms(policy, policy->failures));
        policy->failures++;
        return;
    }
    /* A job submitted from a restarted job inherits that job's count. */
    if (facts->restarts < policy->known.job.restarts)
        policy->known.job.restarts = 0;
    policy->known.facts = *facts;
    policy->known.informed = true;
    if (policy->asked_ms >= policy->known.in_doubt_until_ms - DOUBT_MS)
        policy->known.in_doubt_until_ms = 0;
    policy->facts_ms = policy->asked_ms;
    policy->failures = 0;
}

/* scontrol also succeeds when it does nothing, and fails when its request is only late. So its
 * status says nothing, and the next facts decide. */
void rp_policy_requeue_returned(rp_policy *policy, int64_t now_ms)
{
    int attempts = policy->decision.attempts;
    policy->calling = false;
    policy->facts_ms = RP_NONE;
    policy->next_ask_ms = now_ms + (attempts > 1 ? backoff_ms(policy, attempts - 2) : 0);
}

static int64_t last_call_ms(const rp_policy *policy)
{
    const rp_situation *known = &policy->known;
    bool in_a_run = policy->ranks || policy->steps;
    if (!watches(policy) || !rp_policy_leads(policy) || policy->verdict ||
        (policy->halted && !in_a_run) || !(known->linked || known->facts.preempted))
        return RP_NEVER;
    /* Slurm does not show the end of the grace time for a job that has no limit. */
    if (known->facts.preempted && known->facts.end_ms == RP_NEVER && !in_a_run)
        return policy->facts_ms;
    int64_t call_ms = rp_last_call_ms(known);
    bool is_backstop = known->job.step == RP_NONE && !policy->ranks;
    return call_ms != RP_NEVER && is_backstop ? call_ms + SCRIPT_DELAY_MS : call_ms;
}

static int64_t query_ms(const rp_policy *policy)
{
    if (policy->calling || policy->phase > RP_DECIDING)
        return RP_NEVER;
    if (policy->phase == RP_DECIDING)
        return MAX(policy->next_ask_ms, policy->decision.from_ms);
    if (!watches(policy))
        return RP_NEVER;
    /* The limit may have been raised, and the save will not wait for the answer. So ask at the
     * last moment, and, if we are not one of a crowd, before that in time for a slow controller. */
    int64_t stop_ms = rp_stop_time_ms(&policy->known);
    bool asks_early = rp_policy_leads(policy) && policy->asked_ms < stop_ms - EARLY_RECHECK_MS;
    int64_t recheck_ms = stop_ms - (asks_early ? EARLY_RECHECK_MS : RECHECK_MS);
    return policy->asked_ms < recheck_ms ? MIN(recheck_ms, policy->next_ask_ms)
                                         : policy->next_ask_ms;
}

static int64_t linger_end_ms(const rp_policy *policy)
{
    return policy->term_ms == RP_NEVER ? policy->decision.give_up_ms
                                       : policy->term_ms + TERM_SPREAD_MS;
}

static rp_action conclude(rp_policy *policy, int64_t now_ms, rp_verdict verdict)
{
    if (verdict == RP_VERDICT_ALREADY_REQUEUED && policy->decision.attempts)
        verdict = RP_VERDICT_REQUEUED;
    bool was_ours_to_requeue =
        verdict >= RP_VERDICT_INTERACTIVE && rp_policy_leads(policy) && rp_cause(&policy->known);
    bool quiet = policy->decision.quiet && !policy->decision.attempts && !was_ours_to_requeue;
    rp_action action = {RP_DO_CONCLUDE, rp_cause(&policy->known), verdict,
                        .quiet = quiet || verdict == policy->said};
    if (!quiet)
        policy->said = verdict;
    policy->verdict = verdict;
    policy->halted = true;
    policy->phase = RP_WATCHING;
    if (verdict == RP_VERDICT_REQUEUED || verdict == RP_VERDICT_ALREADY_REQUEUED) {
        policy->phase = RP_LINGERING;
        policy->decision.give_up_ms = now_ms + TERM_PATIENCE_MS;
    }
    return action;
}

static bool is_hopeless(const rp_policy *policy, int64_t now_ms)
{
    const rp_situation *known = &policy->known;
    return now_ms >= policy->decision.give_up_ms || policy->decision.attempts >= ATTEMPTS_MAX ||
           (known->informed && now_ms >= known->facts.end_ms);
}

static rp_action decide_on_fresh_facts(rp_policy *policy, int64_t now_ms)
{
    rp_decision *decision = &policy->decision;
    if (decision->at_last_call) {
        uint32_t due = rp_reasons_due(&policy->known, now_ms);
        if (due != RP_TERM && now_ms < last_call_ms(policy)) {
            policy->phase = RP_WATCHING;
            return (rp_action){0};
        }
        policy->known.reasons |= due;
    }
    rp_verdict verdict = rp_judge(&policy->known, now_ms);
    if (verdict != RP_VERDICT_REQUEUE)
        return conclude(policy, now_ms, verdict);
    if (decision->attempts && is_hopeless(policy, now_ms))
        return conclude(policy, now_ms, RP_VERDICT_UNREACHABLE);
    policy->calling = true;
    policy->term_ms = RP_NEVER;
    return (rp_action){RP_DO_REQUEUE, rp_cause(&policy->known), verdict,
                       .quiet = decision->attempts++ > 0};
}

static rp_action decide(rp_policy *policy, int64_t now_ms)
{
    rp_verdict verdict = rp_judge_alone(&policy->known);
    if (verdict && !policy->decision.attempts)
        return conclude(policy, now_ms, verdict);
    if (policy->calling)
        return (rp_action){0};
    if (policy->facts_ms >= policy->decision.from_ms)
        return decide_on_fresh_facts(policy, now_ms);
    if (policy->failures && policy->asked_ms >= policy->decision.from_ms &&
        is_hopeless(policy, now_ms))
        return conclude(policy, now_ms, RP_VERDICT_UNREACHABLE);
    return (rp_action){0};
}

rp_action rp_decision_next(rp_policy *policy, int64_t now_ms)
{
    if (policy->phase == RP_WATCHING && now_ms >= last_call_ms(policy)) {
        rp_decision_begin(policy, now_ms);
        policy->decision.at_last_call = true;
        policy->decision.quiet = !policy->ranks;
    }
    if (policy->phase == RP_LINGERING && now_ms >= linger_end_ms(policy))
        policy->phase = RP_SETTLED;
    rp_action action = policy->phase == RP_DECIDING ? decide(policy, now_ms) : (rp_action){0};
    if (action.kind || now_ms < query_ms(policy))
        return action;
    policy->calling = true;
    policy->asked_ms = now_ms;
    policy->next_ask_ms = now_ms + poll_interval_ms(policy);
    return (rp_action){.kind = RP_DO_QUERY};
}

int64_t rp_decision_wake_ms(const rp_policy *policy)
{
    if (policy->phase == RP_LINGERING)
        return linger_end_ms(policy);
    int64_t ask_ms = query_ms(policy);
    int64_t call_ms = policy->phase == RP_WATCHING ? last_call_ms(policy) : RP_NEVER;
    return MIN(ask_ms, call_ms);
}
