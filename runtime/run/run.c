/* The run's stages, and the calls that only look at it or add to it. */
#include "run/run.h"

#include <stdlib.h>

#include "base/reason.h"
#include "run/notices.h"

reprieve_status rp_require(const reprieve_run *run, int stage, const char *call)
{
    if (!run)
        return rp_fail(REPRIEVE_ERR_USAGE, "%s: no run is open", call);
    if ((int)run->stage == stage)
        return REPRIEVE_OK;
    switch ((int)run->stage) {
    case RP_OPENED:
        return rp_fail(REPRIEVE_ERR_USAGE, "%s: restore must come first", call);
    case RP_RUNNING:
        return rp_fail(REPRIEVE_ERR_USAGE, "%s: the run has been restored already", call);
    case RP_COLLECTING:
    case RP_IN_HOOK:
        return rp_fail(REPRIEVE_ERR_USAGE, "%s: cannot be called from within a save or a restore",
                       call);
    case RP_HAS_ENDED:
        return rp_adopt(&run->ending);
    default:
        return rp_fail(REPRIEVE_ERR_USAGE, "%s: a forked child cannot use its parent's run", call);
    }
}

reprieve_status rp_end(reprieve_run *run, reprieve_status status)
{
    run->stage = RP_HAS_ENDED;
    run->ending = rp_report(RP_OVER, status);
    return status;
}

reprieve_status rp_end_over(reprieve_run *run, const rp_message *over)
{
    if (over->status < 0)
        return rp_end(run, rp_adopt(over));
    return rp_end(run, rp_fail(REPRIEVE_ERR_USAGE,
                               "%s, but rank %u went on; all ranks must take the same steps, and "
                               "make the same calls between them",
                               over->text, run->launch.rank));
}

reprieve_status reprieve_on_stop(reprieve_run *run, void (*hook)(void *argument), void *argument)
{
    if (!run || !hook)
        return rp_fail(REPRIEVE_ERR_USAGE, "on_stop: give a run and a hook");
    rp_hook *hooks = reallocarray(run->hooks, run->hook_count + 1, sizeof *hooks);
    if (!hooks)
        return rp_fail_memory();
    hooks[run->hook_count++] = (rp_hook){hook, argument};
    run->hooks = hooks;
    return REPRIEVE_OK;
}

static reprieve_status request(reprieve_run *run, uint32_t reason, const char *call)
{
    /* The stage belongs to the training thread, but a forked child has no run's notices open. */
    if (!run || rp_notices_fd() < 0)
        return rp_require(run, RP_RUNNING, call);
    rp_notices_post(reason);
    return REPRIEVE_OK;
}

reprieve_status reprieve_request_save(reprieve_run *run)
{
    return request(run, RP_REQUEST, "request_save");
}

reprieve_status reprieve_request_stop(reprieve_run *run)
{
    return request(run, RP_STOP, "request_stop");
}

bool reprieve_stop_pending(const reprieve_run *run)
{
    return run && rp_orders_stop_pending(&run->member.orders);
}

uint64_t reprieve_completed(const reprieve_run *run)
{
    return run ? rp_member_steps(&run->member) : 0;
}

bool reprieve_resumed(const reprieve_run *run)
{
    return run && run->resumed;
}

bool reprieve_finished(const reprieve_run *run)
{
    return run && run->finished;
}

uint32_t reprieve_rank(const reprieve_run *run)
{
    return run ? run->launch.rank : 0;
}

uint32_t reprieve_world_size(const reprieve_run *run)
{
    return run ? run->launch.ranks : 0;
}

const char *reprieve_directory(const reprieve_run *run)
{
    return run ? run->launch.directory : "";
}

reprieve_status reprieve_fail(reprieve_status status, const char *message)
{
    return rp_fail(status, "%s", message ? message : "the program failed");
}

const char *reprieve_error(void)
{
    return rp_error();
}

const char *reprieve_version(void)
{
    return RP_VERSION;
}
