/* How the program tells the run of its state: once, or through hooks. */
#include "reprieve_cuda.h"
#include "run/run.h"

static reprieve_status put(reprieve_run *run, const rp_spec *spec)
{
    if (!run || (run->stage != RP_OPENED && run->stage != RP_COLLECTING))
        return rp_require(run, RP_OPENED, "register");
    return rp_state_put_from(run->state, *spec, run->gpu);
}

reprieve_status reprieve_register(reprieve_run *run, const char *name, void *data,
                                  reprieve_dtype dtype, size_t ndim, const uint64_t *shape)
{
    return put(run, &(rp_spec){name, data, dtype, ndim, shape, .shared = false});
}

reprieve_status reprieve_register_bytes(reprieve_run *run, const char *name, void *data,
                                        size_t size)
{
    return reprieve_register(run, name, data, REPRIEVE_U8, 1, &(uint64_t){size});
}

reprieve_status reprieve_register_replicated(reprieve_run *run, const char *name, void *data,
                                             reprieve_dtype dtype, size_t ndim,
                                             const uint64_t *shape)
{
    return reprieve_register_part(run, name, data, dtype, ndim, shape, NULL, NULL,
                                  reprieve_rank(run), reprieve_world_size(run));
}

reprieve_status reprieve_register_part(reprieve_run *run, const char *name, void *data,
                                       reprieve_dtype dtype, size_t ndim, const uint64_t *shape,
                                       const uint64_t *whole, const uint64_t *offsets,
                                       uint32_t copy, uint32_t copies)
{
    if (run && (copy >= copies || copies > run->launch.ranks))
        return rp_fail(
            REPRIEVE_ERR_USAGE,
            "cannot register \"%.200s\" as copy %u of %u; count from 0, and give at most "
            "one to each of the run's %u ranks",
            name ? name : "", copy, copies, run->launch.ranks);
    return put(
        run, &(rp_spec){name, data, dtype, ndim, shape, true, whole, offsets, copy, copies, NULL});
}

reprieve_status reprieve_use_stream(reprieve_run *run, int device, void *stream)
{
    if (!run || run->stage == RP_HAS_ENDED || run->stage == RP_FORKED)
        return rp_require(run, RP_RUNNING, "use_stream");
    return rp_gpu_use(&run->gpu, device, stream);
}

void reprieve_spare_device_memory(reprieve_run *run, uint64_t bytes)
{
    if (run)
        run->spared_on_gpu = bytes;
}

reprieve_status reprieve_on_collect(reprieve_run *run, reprieve_status (*hook)(void *argument),
                                    void *argument)
{
    reprieve_status status = rp_require(run, RP_OPENED, "on_collect");
    if (!status) {
        run->on_collect.call = hook;
        run->on_collect.argument = argument;
    }
    return status;
}

reprieve_status reprieve_on_save(reprieve_run *run,
                                 reprieve_status (*hook)(void *argument, const char *reasons),
                                 void *argument)
{
    reprieve_status status = rp_require(run, RP_OPENED, "on_save");
    if (!status) {
        run->on_save.call = hook;
        run->on_save.argument = argument;
    }
    return status;
}

reprieve_status reprieve_on_restore(reprieve_run *run, reprieve_reader *reader, void *argument)
{
    reprieve_status status = rp_require(run, RP_OPENED, "on_restore");
    if (!status) {
        run->on_restore.call = reader;
        run->on_restore.argument = argument;
    }
    return status;
}

int rp_enter_hook(reprieve_run *run, int stage)
{
    int before = run->stage;
    run->stage = stage;
    return before;
}

reprieve_status rp_leave_hook(reprieve_run *run, int stage_before, reprieve_status result)
{
    if (run->stage != RP_FORKED)
        run->stage = stage_before;
    return result > 0 ? rp_fail(REPRIEVE_ERR_USAGE,
                                "a hook returned %d; give REPRIEVE_OK or a failure", result)
                      : result;
}

static reprieve_status register_afresh(reprieve_run *run)
{
    rp_state *state = rp_state_new();
    if (!state)
        return rp_fail_memory();
    rp_share_release(&run->share);
    rp_state_free(run->state);
    run->state = state;
    int stage = rp_enter_hook(run, RP_COLLECTING);
    return rp_leave_hook(run, stage, run->on_collect.call(run->on_collect.argument));
}

reprieve_status rp_collect(reprieve_run *run)
{
    reprieve_status status = run->on_collect.call ? register_afresh(run) : REPRIEVE_OK;
    if (status || run->share.state)
        return status;
    return rp_share_of(&run->share, run->state, run->launch.rank, run->launch.ranks);
}
