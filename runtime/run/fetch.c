/* Waiting for data: what counts as a timeout, what is retried, and how a stop gets past. */
#include <sys/param.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/reason.h"
#include "base/text.h"
#include "run/run.h"
#include "settings/quantity.h"

#define DEFAULT_RETRIES 3
#define SLICE_MS INT64_C(100)
/* Data that is merely slow gets this long after a stop is seen, before each remedy is tried. */
#define OFFER_IDLE_AFTER_MS RP_SECOND_MS
#define REPLACE_AFTER_MS (5 * RP_SECOND_MS)

typedef struct {
    reprieve_run *run;
    const char *what;
    int64_t timeout_ms;
    bool between_steps;
    reprieve_source *source;
    void *argument;

    uint32_t attempt;
    int64_t stop_seen_ms;
    bool replaced_for_stop;
} fetch;

static void warn(const fetch *job, const char *remedy)
{
    char rank[32] = "";
    if (job->run)
        RP_FORMAT(rank, "rank %u: ", job->run->launch.rank);
    rp_log("%sfetching %.200s: %s; %s", rank, job->what, rp_error(), remedy);
}

/* REPRIEVE_WAITING if the run goes on. */
static reprieve_status stop_if_all_are_idle(reprieve_run *run)
{
    rp_member_offer_idle(&run->member);
    rp_message order = rp_member_orders(&run->member, false);
    if (order.kind == RP_OVER)
        return rp_end_over(run, &order);
    return order.reasons & RP_STOP_REASONS ? rp_stop(run, &order) : REPRIEVE_WAITING;
}

static reprieve_status give_way_to_stop(fetch *job)
{
    if (!job->run)
        return REPRIEVE_WAITING;
    job->run->member.fetch_waited_ms = rp_now_ms(); /* for heartbeats */
    if (!reprieve_stop_pending(job->run))
        return REPRIEVE_WAITING;
    if (!job->stop_seen_ms)
        job->stop_seen_ms = rp_now_ms();
    int64_t waited_ms = rp_now_ms() - job->stop_seen_ms;
    if (waited_ms >= REPLACE_AFTER_MS && !job->replaced_for_stop) {
        job->replaced_for_stop = true;
        job->attempt++;
        rp_set_error("a stop is waiting for it");
        warn(job, "starting it afresh");
    }
    if (job->between_steps && job->run->stage == RP_RUNNING && waited_ms >= OFFER_IDLE_AFTER_MS)
        return stop_if_all_are_idle(job->run);
    return REPRIEVE_WAITING;
}

static reprieve_status try_once(fetch *job)
{
    int64_t patience_ms = job->timeout_ms ? job->timeout_ms : INT64_MAX;
    rp_awake_clock clock = {0};
    for (int64_t left_ms; (left_ms = patience_ms - rp_awake_ms(&clock)) > 0;) {
        reprieve_status status = job->source(job->argument, job->attempt, MIN(left_ms, SLICE_MS));
        if (status != REPRIEVE_WAITING || (status = give_way_to_stop(job)) != REPRIEVE_WAITING)
            return status;
    }
    return rp_fail(REPRIEVE_ERR_TIMEOUT, "nothing came for %s",
                   rp_show_duration(job->timeout_ms).text);
}

reprieve_status reprieve_fetch(reprieve_run *run, const char *what, int64_t timeout_ms,
                               int32_t max_retries, bool between_steps, reprieve_source *source,
                               void *argument)
{
    if (!what || !source || timeout_ms < 0 || timeout_ms > INT64_MAX / 2 ||
        max_retries < REPRIEVE_DEFAULT_RETRIES)
        return rp_fail(REPRIEVE_ERR_USAGE, "fetch: give a name and a source, and a timeout and a "
                                           "number of retries that are not negative");
    fetch job = {run, what, timeout_ms, between_steps, source, argument, .attempt = 0};
    int64_t retries = max_retries == REPRIEVE_DEFAULT_RETRIES ? DEFAULT_RETRIES : max_retries;
    for (int64_t retry = 1;; retry++, job.attempt++) {
        rp_set_error("it timed out");
        reprieve_status status = try_once(&job);
        if (status != REPRIEVE_ERR_TIMEOUT)
            return status;
        if (retry > retries)
            return rp_fail(status, "gave up fetching %.200s after %d %s: %s", what, (int)retry,
                           retry > 1 ? "tries" : "try", rp_error());
        char remedy[48];
        RP_FORMAT(remedy, "retry %d/%d", (int)retry, (int)retries);
        warn(&job, remedy);
    }
}
