/* Stopping together. One rank's exit makes launchers kill the rest, so none returns before the
 * commit, every rank's hooks and the requeue. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "coordinator/coordinator.h"
#include "run/notices.h"
#include "run/run.h"

#define HOOKS_MS (2 * RP_MINUTE_MS)
#define REQUEUE_MS (10 * RP_MINUTE_MS)
#define GOODBYE_MS (10 * RP_SECOND_MS)
/* For rank 0, while the others use its semaphores. */
#define LAST_GOODBYE_MS (6 * RP_HOUR_MS)

/* As long as the other ranks wait for this one's part of the save. */
static int64_t stop_patience_ms(void *argument, uint64_t mark)
{
    reprieve_run *run = argument;
    if (!reprieve_stop_pending(run))
        return 0;
    if (!run->parked_ms)
        run->member.needs_leases |= mark;
    return rp_member_is_in_phase(&run->member) ? INT64_MAX
                                               : rp_arrival_patience_ms(&run->launch.settings);
}

static int64_t in_the_way_ms(void *argument, uint64_t mark, pthread_t thread)
{
    const reprieve_run *run = argument;
    int64_t parked_ms = run->parked_ms;
    bool is_needed = (run->member.leases_needed & mark) == mark;
    return parked_ms && is_needed && pthread_equal(thread, run->parked_thread)
               ? rp_now_ms() - parked_ms
               : 0;
}

rp_stop_view rp_stop_view_of(reprieve_run *run)
{
    return (rp_stop_view){run, stop_patience_ms, in_the_way_ms};
}

static void describe_ending(const reprieve_run *run, rp_message *ending)
{
    ending->step = reprieve_completed(run);
    if (ending->status >= 0 && !*ending->text)
        RP_FORMAT(ending->text, "%s at step %" PRIu64 ", with all work saved",
                  ending->status == REPRIEVE_STOPPED ? "stopped" : "closed", ending->step);
}

void rp_leave(reprieve_run *run, const char *failure)
{
    rp_message leave = {
        .kind = RP_LEAVE, .step = reprieve_completed(run), .count = run->has_closed};
    if (failure) {
        leave.status = REPRIEVE_ERR_PEER;
        RP_COPY(leave.text, failure);
    }
    int64_t patience_ms = run->has_closed && run->host ? LAST_GOODBYE_MS : GOODBYE_MS;
    if (rp_member_send(&run->member, &leave))
        rp_member_await(&run->member, RP_OVER, RP_OVER, rp_now_ms() + patience_ms);
    rp_message ending = run->ending;
    describe_ending(run, &ending);
    rp_host_stop(run->host, &ending);
    run->host = NULL;
}

static reprieve_status commit_last_step(reprieve_run *run, const rp_message *order)
{
    run->is_stopping = true;
    run->parked_thread = pthread_self();
    reprieve_status status = rp_vote_drain(run);
    if (!status)
        status = rp_commit_progress(run, order->reasons);
    if (order->reasons & RP_MISUSE)
        return rp_fail(REPRIEVE_ERR_USAGE, "%s", order->text);
    return status ? status : REPRIEVE_STOPPED;
}

reprieve_status rp_stop(reprieve_run *run, const rp_message *order)
{
    reprieve_status status = rp_end(run, commit_last_step(run, order));
    rp_writer_settle(run->writer); /* a hook may exit */
    for (size_t i = 0; i < run->hook_count; i++)
        run->hooks[i].call(run->hooks[i].argument);
    run->parked_ms = rp_now_ms();

    rp_member *member = &run->member;
    rp_outcome outcome = status == REPRIEVE_STOPPED ? RP_OUTCOME_STOPPED : RP_OUTCOME_FAILED;
    uint32_t reasons =
        (order->reasons & RP_STOP_REASONS) | (status == REPRIEVE_ERR_USAGE ? RP_MISUSE : 0);
    if (run->launch.rank > 0) {
        rp_member_tell_warden_end(member, outcome, reasons | rp_notices_stops());
        rp_member_send(member, &(rp_message){.kind = RP_HALTED});
        rp_member_await(member, RP_OVER, RP_OVER, rp_now_ms() + HOOKS_MS + REQUEUE_MS);
    } else {
        rp_member_send(member, &(rp_message){.kind = RP_HALTED});
        rp_member_await(member, RP_ALL_HALTED, RP_ALL_HALTED, rp_now_ms() + HOOKS_MS);
        run->ending.reasons = reasons | rp_notices_stops();
        rp_member_tell_warden_end(member, outcome, run->ending.reasons);
        rp_member_await_release(member, rp_now_ms() + REQUEUE_MS);
        /* The directory is given up here, in case the program's SIGTERM handler never returns. */
        rp_leave(run, NULL);
    }
    run->parked_ms = 0;
    rp_notices_pass_on_term();
    return rp_adopt(&run->ending);
}
