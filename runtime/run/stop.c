/* Stopping together. One rank's exit makes launchers kill the rest, so none returns before the
 * commit, every rank's hooks and the requeue. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "run/notices.h"
#include "run/run.h"

#define HOOKS_MS (2 * RP_MINUTE_MS)
#define REQUEUE_MS (10 * RP_MINUTE_MS)
#define GOODBYE_MS (10 * RP_SECOND_MS)

static void describe_ending(const reprieve_run *run, rp_message *ending)
{
    ending->step = reprieve_completed(run);
    if (ending->status >= 0 && !*ending->text)
        RP_FORMAT(ending->text, "%s at step %" PRIu64 ", with all work saved",
                  ending->status == REPRIEVE_STOPPED ? "stopped" : "closed", ending->step);
}

void rp_leave(reprieve_run *run, const char *failure)
{
    rp_message leave = {.kind = RP_LEAVE, .step = reprieve_completed(run)};
    if (failure) {
        leave.status = REPRIEVE_ERR_PEER;
        RP_COPY(leave.text, failure);
    }
    if (rp_member_send(&run->member, &leave))
        rp_member_await(&run->member, RP_OVER, RP_OVER, rp_now_ms() + GOODBYE_MS);
    rp_message ending = run->ending;
    describe_ending(run, &ending);
    rp_host_stop(run->host, &ending);
    run->host = NULL;
}

static reprieve_status commit_last_step(reprieve_run *run, const rp_message *order)
{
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
    rp_notices_pass_on_term();
    return rp_adopt(&run->ending);
}
