/* A rank's part in a save, and the calls with which the program asks for one. */
#include <inttypes.h>
#include <string.h>

#include "base/reason.h"
#include "base/text.h"
#include "run/run.h"
#include "settings/quantity.h"
#include "store/catalog.h"
#include "store/owner.h"

static uint64_t memory_for_saves(reprieve_run *run)
{
    const rp_value *setting = &run->launch.settings.value[RP_SET_MEMORY];
    if (run->memory == RP_UNSET)
        run->memory = setting->form == RP_GIVEN ? (uint64_t)setting->number
                                                : rp_memory_headroom() / 2 / run->ranks_on_node;
    return run->memory;
}

reprieve_status rp_reserve_memory(reprieve_run *run)
{
    reprieve_status status = rp_collect(run);
    if (!status && run->gpu)
        status = rp_gpu_prepare(run->gpu, run->spared_on_gpu);
    if (!status && run->launch.settings.value[RP_SET_EVERY].form != RP_OFF)
        rp_writer_reserve(run->writer, run->share.state, memory_for_saves(run));
    return status;
}

static void on_written(void *context, reprieve_status status, const rp_shard *shard)
{
    const rp_save_label *label = context;
    rp_message written = rp_report(RP_WRITTEN, status);
    written.step = label->step;
    written.serial = label->serial;
    written.balance = label->balance;
    if (!status) {
        written.size = shard->size;
        written.crc = shard->header_crc;
    }
    rp_member_send(label->member, &written);
}

static rp_save_label *label_next_save(reprieve_run *run, bool tagged)
{
    uint64_t step = rp_member_steps(&run->member);
    if (step != run->serial_step)
        memset(run->serials, 0, sizeof run->serials);
    run->serial_step = step;
    rp_save_label *label = &run->labels[run->saves_begun++ % RP_SAVES_OPEN_MAX];
    *label = (rp_save_label){&run->member, step, 2 * run->serials[tagged]++ + tagged, 0};
    return label;
}

static void write_share(reprieve_run *run, rp_save_label *label, uint32_t reasons)
{
    reprieve_status status = REPRIEVE_OK;
    if (run->on_save.call) {
        int stage = rp_enter_hook(run, RP_IN_HOOK);
        status = rp_leave_hook(
            run, stage, run->on_save.call(run->on_save.argument, rp_name_reasons(reasons).text));
    }
    /* Nothing shows how much of the device the work in a phase will need. */
    if (status || (status = rp_collect(run)) ||
        (run->gpu && (status = rp_gpu_prepare(
                          run->gpu, reasons & RP_PHASE ? UINT64_MAX : run->spared_on_gpu)))) {
        on_written(label, status, &(rp_shard){0});
        return;
    }
    label->balance = run->share.balance;
    char folder[PATH_MAX];
    rp_staging_path(folder, run->launch.directory, run->epoch, label->step, label->serial);
    bool is_last = reasons & (RP_STOP_REASONS | RP_CLOSE | RP_FINISH);
    rp_writer_save(run->writer, run->share.state, folder, run->launch.rank,
                   is_last ? 0 : memory_for_saves(run), on_written, label);
}

reprieve_status rp_begin_save(reprieve_run *run, uint32_t reasons, const char *tag)
{
    int64_t began_ms = rp_now_ms();
    rp_member_await_saves(&run->member, RP_SAVES_OPEN_MAX - 1);
    rp_message over = rp_member_await(&run->member, RP_OVER, RP_OVER, 0);
    if (over.kind == RP_OVER)
        return rp_end_over(run, &over);

    rp_save_label *label = label_next_save(run, tag);
    rp_message begin = {.kind = RP_BEGIN,
                        .step = label->step,
                        .serial = label->serial,
                        .reasons = reasons | (run->finished ? RP_FINISH : 0)};
    if (tag)
        RP_COPY(begin.text, tag);
    else
        run->saved_step = label->step;
    rp_member_begin_save(&run->member, &begin);
    write_share(run, label, reasons);
    rp_member_send(&run->member, &(rp_message){.kind = RP_HELD, .ms = rp_now_ms() - began_ms});
    return REPRIEVE_OK;
}

static reprieve_status await_saves(reprieve_run *run)
{
    run->parked_ms = run->is_stopping ? rp_now_ms() : 0;
    rp_message last = rp_member_await_saves(&run->member, 0);
    run->parked_ms = 0;
    return last.kind == RP_OVER ? rp_end_over(run, &last) : rp_adopt(&last);
}

reprieve_status rp_commit_progress(reprieve_run *run, uint32_t reasons)
{
    uint64_t step = rp_member_steps(&run->member);
    /* Otherwise save before waiting, because the other ranks may be waiting for this save. */
    if (run->saved_step == step) {
        reprieve_status status = await_saves(run);
        if (run->stage != RP_RUNNING || rp_member_has_committed(&run->member, step))
            return status;
    }
    reprieve_status status = rp_begin_save(run, reasons, NULL);
    return status ? status : await_saves(run);
}

reprieve_status reprieve_wait(reprieve_run *run)
{
    reprieve_status status = rp_require(run, RP_RUNNING, "wait");
    return status ? status : await_saves(run);
}

static reprieve_status require_boundary(const reprieve_run *run, const char *call)
{
    reprieve_status status = rp_require(run, RP_RUNNING, call);
    if (status || !run->in_step)
        return status;
    return rp_fail(REPRIEVE_ERR_USAGE,
                   "%s: rank %u is in the middle of step %" PRIu64
                   ", and resuming from there would "
                   "apply part of it twice; call step first",
                   call, run->launch.rank, reprieve_completed(run));
}

static reprieve_status check_tag(const char *tag)
{
    json_t *as_text = json_string(tag);
    bool valid = as_text && *tag && strlen(tag) < RP_TAG_MAX;
    json_decref(as_text);
    return valid ? REPRIEVE_OK
                 : rp_fail(REPRIEVE_ERR_USAGE,
                           "save: cannot use the tag \"%.80s\"; give 1 to %d bytes of UTF-8", tag,
                           RP_TAG_MAX - 1);
}

reprieve_status reprieve_save(reprieve_run *run, const char *tag)
{
    reprieve_status status =
        tag ? rp_require(run, RP_RUNNING, "save") : require_boundary(run, "save");
    if (!status && tag)
        status = check_tag(tag);
    return status ? status : rp_begin_save(run, RP_CALL, tag);
}

reprieve_status reprieve_phase(reprieve_run *run, const char *name, const char *timeout, bool save)
{
    char call[96];
    RP_FORMAT(call, "phase \"%.64s\"", name ? name : "");
    reprieve_status status = save ? require_boundary(run, call) : rp_require(run, RP_RUNNING, call);
    int64_t timeout_ms = 0;
    if (!status && timeout && (!rp_parse_duration(timeout, &timeout_ms) || !timeout_ms))
        status = rp_fail(REPRIEVE_ERR_SETTING,
                         "%s: cannot use the timeout \"%.40s\"; give a duration such as 90s or 2h",
                         call, timeout);
    if (!status && save && run->saved_step != reprieve_completed(run))
        status = rp_begin_save(run, RP_PHASE, NULL);
    if (!status) {
        rp_member_count_phases(&run->member, 1);
        rp_vote_count_phases(run, 1);
    }
    /* With no limit of its own, it stays under that of a phase around it. */
    if (status || !timeout)
        return status;
    char overrun[sizeof run->member.phase_overrun];
    RP_FORMAT(overrun, "is still in %s after %s", call, rp_show_duration(timeout_ms).text);
    rp_member_limit_phase(&run->member, timeout_ms, overrun);
    return REPRIEVE_OK;
}

void reprieve_end_phase(reprieve_run *run)
{
    if (!run || run->stage == RP_FORKED)
        return;
    rp_member_limit_phase(&run->member, 0, "");
    rp_member_count_phases(&run->member, -1);
    rp_vote_count_phases(run, -1);
}

reprieve_status reprieve_finish(reprieve_run *run)
{
    reprieve_status status = rp_require(run, RP_RUNNING, "finish");
    if (status || run->finished || (status = rp_end_last_step(run)))
        return status;
    run->finished = true;
    run->member.loop_ended_at = reprieve_completed(run);
    return (status = rp_begin_save(run, RP_FINISH, NULL)) ? status : await_saves(run);
}
