/* Loading what the coordinator offers, until all ranks have the same checkpoint. */
#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "run/run.h"

#define SLOWEST_RESTORE_MS (6 * RP_HOUR_MS)
/* By then optimizers and caches have taken their memory. */
#define WARM_UP_STEPS 3

static void load(reprieve_run *run, const rp_message *offer)
{
    char folder[PATH_MAX];
    RP_FORMAT(folder, "%s/%s", run->launch.directory, offer->text);
    rp_shard shard = {.size = offer->size, .header_crc = offer->crc};
    rp_message loaded =
        rp_report(RP_LOADED, rp_shard_load(folder, run->launch.rank, &shard, run->state));
    rp_member_send(&run->member, &loaded);
}

reprieve_status reprieve_restore(reprieve_run *run)
{
    reprieve_status status = rp_require(run, RP_OPENED, "restore");
    if (status)
        return status;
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
    run->total = run->memory = RP_NEVER;
    run->reserve_at = message.step + WARM_UP_STEPS;
    rp_plan_duties(run);
    return message.reasons & RP_STOP_REASONS ? rp_stop(run, &message) : REPRIEVE_OK;
}
