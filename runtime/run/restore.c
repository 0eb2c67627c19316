/* Loading what the coordinator offers, until all ranks have the same checkpoint. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/reason.h"
#include "run/run.h"
#include "store/checkpoint.h"

#define STEPS_MAX (UINT64_C(1) << 62)
#define SLOWEST_RESTORE_MS (6 * RP_HOUR_MS)
/* By then optimizers and caches have taken their memory. */
#define WARM_UP_STEPS 3

static reprieve_status read_checkpoint(reprieve_run *run, reprieve_checkpoint *checkpoint)
{
    checkpoint->gpu = &run->gpu;
    if (run->on_restore.call) {
        int stage = rp_enter_hook(run, RP_IN_HOOK);
        return rp_leave_hook(run, stage,
                             run->on_restore.call(run->on_restore.argument, checkpoint));
    }
    bool same_ranks = checkpoint->manifest.ranks == run->launch.ranks;
    return rp_checkpoint_fill(checkpoint, same_ranks ? run->launch.rank : RP_NO_RANK, run->state,
                              true);
}

static void load(reprieve_run *run, const rp_message *offer)
{
    reprieve_checkpoint *checkpoint;
    reprieve_status status =
        rp_checkpoint_open(&checkpoint, rp_join(run->launch.directory, offer->text).text);
    rp_message loaded = rp_report(RP_LOADED, status ? status : read_checkpoint(run, checkpoint));
    rp_member_send(&run->member, &loaded);
    rp_checkpoint_close(checkpoint);
}

/* State that cannot be saved should show now, and not at the first preemption. Where a reader is
 * about to replace the state, that waits for the end of the warm-up. */
static void report_ready(reprieve_run *run, const uint64_t *completed)
{
    bool rehearse = !(run->may_resume && run->on_collect.call && run->on_restore.call);
    rp_message ready = rp_report(RP_READY, rehearse ? rp_collect(run) : REPRIEVE_OK);
    ready.balance = run->share.balance;
    rp_vote_describe(run, &ready);
    ready.count = completed != NULL;
    ready.step = completed ? *completed : 0;
    rp_member_send(&run->member, &ready);
}

static reprieve_status restore(reprieve_run *run, const uint64_t *completed)
{
    reprieve_status status = rp_require(run, RP_OPENED, "restore");
    if (status)
        return status;
    report_ready(run, completed);
    rp_message message;
    while ((message = rp_member_await(&run->member, RP_OFFER, RP_RESTORED,
                                      rp_now_ms() + SLOWEST_RESTORE_MS))
               .kind == RP_OFFER)
        load(run, &message);
    if (message.kind == RP_NO_MESSAGE)
        return rp_end(run, rp_fail(REPRIEVE_ERR_PEER, "restore: the other ranks have not finished "
                                                      "for hours; all must call it"));
    if (message.kind == RP_OVER || message.status < 0)
        return rp_end_over(run, &message);

    run->stage = RP_RUNNING;
    run->resumed = message.count;
    run->finished = message.reasons & RP_FINISH;
    run->saved_step = message.step;
    run->total = run->memory = RP_UNSET;
    run->reserve_at = message.step + WARM_UP_STEPS;
    rp_plan_duties(run);
    return message.reasons & RP_STOP_REASONS ? rp_stop(run, &message)
                                             : rp_vote_start(run, &message);
}

reprieve_status reprieve_restore(reprieve_run *run)
{
    return restore(run, NULL);
}

reprieve_status reprieve_restore_at(reprieve_run *run, uint64_t completed)
{
    if (completed > STEPS_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "restore: cannot have completed %" PRId64 " steps",
                       (int64_t)completed);
    return restore(run, &completed);
}
