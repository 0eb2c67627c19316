#include "warden/situation.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/reason.h"

#define UNMEASURED_LEAD_MS (5 * RP_MINUTE_MS)
#define LEAD_MARGIN_MS RP_MINUTE_MS
#define LAST_CALL_MS (15 * RP_SECOND_MS)
#define STRIKES_MAX 2

static bool is_over(const rp_situation *known)
{
    return !known->facts.running || known->facts.restarts > known->job.restarts;
}

static bool has_end(const rp_situation *known)
{
    return known->informed && !is_over(known) && known->facts.end_ms != RP_NEVER;
}

static int64_t limit_ms(const rp_situation *known)
{
    return known->facts.end_ms - known->facts.start_ms;
}

bool rp_lead_is_too_long(const rp_situation *known)
{
    const rp_value *lead = &known->settings.value[RP_SET_LEAD];
    return has_end(known) && lead->form == RP_GIVEN && lead->number >= limit_ms(known);
}

static int64_t lead_ms(const rp_situation *known)
{
    const rp_value *lead = &known->settings.value[RP_SET_LEAD];
    int64_t half_ms = limit_ms(known) / 2;
    if (lead->form == RP_GIVEN)
        return rp_lead_is_too_long(known) ? half_ms : lead->number;
    int64_t measured_ms = LEAD_MARGIN_MS + 2 * MIN(known->stop_ms, half_ms);
    return MIN(known->stop_ms ? measured_ms : UNMEASURED_LEAD_MS, half_ms);
}

int64_t rp_stop_time_ms(const rp_situation *known)
{
    if (!has_end(known))
        return RP_NEVER;
    return MAX(known->facts.end_ms - lead_ms(known), known->in_doubt_until_ms);
}

int64_t rp_last_call_ms(const rp_situation *known)
{
    if (!has_end(known))
        return RP_NEVER;
    /* A short lead must leave the save some of its time. */
    return known->facts.end_ms -
           (known->facts.preempted ? LAST_CALL_MS : MIN(LAST_CALL_MS, lead_ms(known) / 2));
}

uint32_t rp_reasons_due(const rp_situation *known, int64_t now_ms)
{
    if (!known->informed)
        return 0;
    if (is_over(known))
        return RP_TERM;
    if (known->facts.preempted)
        return RP_PREEMPT;
    /* A run that is already stopping for a plain SIGTERM is meant to stay stopped. */
    return now_ms >= rp_stop_time_ms(known) && known->reasons != RP_TERM ? RP_TIMELIMIT : 0;
}

uint32_t rp_cause(const rp_situation *known)
{
    if (known->facts.preempted)
        return RP_PREEMPT;
    static const uint32_t strongest_first[] = {RP_FAILURE, RP_TIMELIMIT, RP_SIGNAL};
    for (size_t i = 0; i < RP_COUNT(strongest_first); i++)
        if (known->reasons & strongest_first[i])
            return strongest_first[i];
    return 0;
}

rp_verdict rp_obstacle(const rp_situation *known)
{
    if (known->job.id == RP_NONE)
        return RP_VERDICT_NO_JOB;
    if (!known->facts.batch)
        return RP_VERDICT_INTERACTIVE;
    if (!known->facts.may_requeue)
        return RP_VERDICT_FORBIDDEN;
    if (known->job.restarts >= known->settings.value[RP_SET_MAX_RESTARTS].number)
        return RP_VERDICT_TOO_MANY_RESTARTS;
    return RP_VERDICT_NONE;
}

rp_verdict rp_judge_alone(const rp_situation *known)
{
    if (known->reasons & RP_MISUSE)
        return RP_VERDICT_MISUSED;
    if (known->reasons & RP_STOP)
        return RP_VERDICT_ASKED_TO_STOP;
    return known->job.id == RP_NONE ? RP_VERDICT_NO_JOB : RP_VERDICT_NONE;
}

static rp_verdict judge_ended_job(const rp_situation *known)
{
    if (known->facts.restarts > known->job.restarts)
        return RP_VERDICT_ALREADY_REQUEUED;
    if (known->facts.preempted)
        return RP_VERDICT_PREEMPTED;
    return known->facts.timed_out ? RP_VERDICT_TIMED_OUT : RP_VERDICT_CANCELLED;
}

/* Whether the next run would only end as this one did. */
static rp_verdict judge_prospects(const rp_situation *known, uint32_t cause, int64_t now_ms)
{
    if (cause & (RP_FAILURE | RP_TIMELIMIT) && known->strikes >= STRIKES_MAX)
        return RP_VERDICT_NO_PROGRESS;
    /* A job that opens no run leaves no record to count strikes by, so it gets one more try. A
     * signal late in the job is taken for Slurm's warning of the time limit. */
    bool out_of_time =
        cause == RP_TIMELIMIT || (cause == RP_SIGNAL && has_end(known) &&
                                  now_ms >= known->facts.end_ms - limit_ms(known) / 2);
    if (out_of_time && !known->opened && !known->warned && known->job.restarts > 0)
        return RP_VERDICT_NEVER_OPENED;
    /* A finished run counts no strikes, however often the rest of the script runs out of time. */
    if (out_of_time && known->idled && !known->warned && known->job.restarts > 0)
        return RP_VERDICT_NOTHING_NEW;
    return RP_VERDICT_REQUEUE;
}

rp_verdict rp_judge(const rp_situation *known, int64_t now_ms)
{
    if (is_over(known))
        return judge_ended_job(known);
    uint32_t cause = rp_cause(known);
    if (!cause)
        return RP_VERDICT_NO_CAUSE;
    rp_verdict obstacle = rp_obstacle(known);
    if (obstacle)
        return obstacle;
    /* Otherwise sbatch's --signal would be a way around a site's limit. */
    uint32_t listed_as = cause == RP_SIGNAL ? RP_TIMELIMIT : cause;
    if (!(known->settings.value[RP_SET_REQUEUE_ON].number & listed_as))
        return RP_VERDICT_CAUSE_EXCLUDED;
    return judge_prospects(known, cause, now_ms);
}
