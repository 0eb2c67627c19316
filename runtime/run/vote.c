/* Agreement over NCCL: what the run does with a voter. */
#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "reprieve_cuda.h"
#include "run/notices.h"
#include "run/run.h"

#define DEFAULT_LAG 2
/* Longer than PyTorch's own limit, whose message names the collective. */
#define PATIENCE_MS (30 * RP_MINUTE_MS)

static void on_broken(void *context)
{
    reprieve_run *run = context;
    rp_member_fail(&run->member, REPRIEVE_ERR_GPU);
}

static reprieve_status on_waiting(void *context)
{
    reprieve_run *run = context;
    /* Only the coordinator knows whether a rank that it waits for has closed the run. */
    rp_member_report_step(&run->member);
    rp_message over = rp_member_await(&run->member, RP_OVER, RP_OVER, 0);
    bool can_end = over.status >= 0 && over.step >= reprieve_completed(run);
    return over.kind == RP_OVER && !can_end ? REPRIEVE_ERR_PEER : REPRIEVE_OK;
}

/* A rank that misses a vote leaves the others stuck, so any failure ends the run for all. */
static reprieve_status check(reprieve_run *run, reprieve_status status)
{
    if (!status)
        return REPRIEVE_OK;
    rp_message over = rp_member_fail(&run->member, status);
    return rp_end_over(run, &over);
}

reprieve_status reprieve_attach_nccl(reprieve_run *run, void *comm, int device, void *stream,
                                     uint32_t lag)
{
    reprieve_status status = rp_require(run, RP_OPENED, "attach_nccl");
    if (status)
        return status;
    if (run->vote.voter)
        return rp_fail(REPRIEVE_ERR_USAGE, "attach_nccl: the run has a communicator already");
    if (lag > RP_LAG_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "attach_nccl: cannot use a lag of %u; give 1 to %d, or 0 for the default",
                       lag, RP_LAG_MAX);
    const rp_value *hang = &run->launch.settings.value[RP_SET_HANG];
    rp_voter_setup setup = {.comm = comm,
                            .device = device,
                            .stream = stream,
                            .lag = lag ? lag : DEFAULT_LAG,
                            .rank = run->launch.rank,
                            .ranks = run->launch.ranks,
                            .patience_ms = hang->form == RP_GIVEN ? hang->number : PATIENCE_MS,
                            .context = run,
                            .on_broken = on_broken,
                            .on_waiting = on_waiting};
    if ((status = rp_voter_new(&run->vote.voter, &setup, run->vote.id)))
        return status;
    run->vote.terms = setup.lag | (comm ? 0 : RP_OWN_COMMUNICATOR);
    rp_member_use_voter(&run->member, run->vote.voter);
    return REPRIEVE_OK;
}

void rp_vote_describe(const reprieve_run *run, rp_message *ready)
{
    ready->serial = run->vote.terms;
    if (!ready->status)
        RP_COPY(ready->text, run->vote.id);
}

reprieve_status rp_vote_start(reprieve_run *run, const rp_message *restored)
{
    return run->vote.voter ? check(run, rp_voter_start(run->vote.voter, restored->text))
                           : REPRIEVE_OK;
}

reprieve_status rp_vote_at_step(reprieve_run *run, bool is_last, rp_message *order)
{
    rp_voter *voter = run->vote.voter;
    rp_vote_count_phases(run, -run->vote.phases);
    /* The link thread does this too, but may not have woken yet. */
    rp_voter_wish(voter, rp_notices_stops());
    uint32_t reasons;
    reprieve_status status = check(run, rp_voter_read(voter, &reasons));
    if (status)
        return status;

    reasons |= run->vote.put_off;
    bool put_off = is_last && !(reasons & RP_MISUSE);
    run->vote.put_off = put_off ? reasons & RP_STOP_REASONS : 0;
    order->reasons |= run->vote.put_off ? (reasons & ~RP_STOP_REASONS) | RP_CLOSE : reasons;
    if (reasons & RP_STOP_REASONS)
        rp_member_stop_was_voted(&run->member, reasons, order->text);
    if (order->reasons & RP_STOP_REASONS)
        return REPRIEVE_OK;
    return check(run, rp_voter_cast(voter, reprieve_completed(run)));
}

reprieve_status rp_vote_drain(reprieve_run *run)
{
    /* A phase that was left open would lift the deadline from this wait. */
    rp_vote_count_phases(run, -run->vote.phases);
    return run->vote.voter ? check(run, rp_voter_drain(run->vote.voter)) : REPRIEVE_OK;
}

void rp_vote_count_phases(reprieve_run *run, int change)
{
    int before = run->vote.phases;
    if (!run->vote.voter || before + change < 0)
        return;
    run->vote.phases += change;
    if (!before != !run->vote.phases)
        rp_member_send(&run->member, &(rp_message){.kind = RP_IN_PHASE, .count = !before});
}

void rp_vote_close(reprieve_run *run)
{
    rp_member_use_voter(&run->member, NULL);
    rp_voter_free(run->vote.voter);
}
