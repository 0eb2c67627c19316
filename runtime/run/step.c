/* The calls that a training loop makes at every step. */
#include <sys/param.h>

#include "base/reason.h"
#include "run/notices.h"
#include "run/run.h"

void rp_plan_duties(reprieve_run *run)
{
    uint64_t step = rp_member_steps(&run->member);
    uint64_t every = run->every_steps;
    run->duty_at = every ? step - step % every + every : RP_UNSET;
    if (run->reserve_at > step)
        run->duty_at = MIN(run->duty_at, run->reserve_at);
    if (run->vote.voter)
        run->duty_at = 0;
}

__attribute__((noinline)) static reprieve_status attend(reprieve_run *run, uint64_t step)
{
    rp_notices_retake_term();
    /* A run that reaches its last step has finished, whatever was on its way. */
    bool is_last = step == run->total;
    rp_message order = rp_member_orders(&run->member, is_last);
    if (order.kind == RP_OVER)
        return rp_end_over(run, &order);
    reprieve_status status = run->vote.voter ? rp_vote_at_step(run, is_last, &order) : REPRIEVE_OK;
    if (status)
        return status;
    if (run->every_steps && step % run->every_steps == 0)
        order.reasons |= RP_PERIOD;
    if (order.reasons & RP_STOP_REASONS)
        return rp_stop(run, &order);

    rp_plan_duties(run);
    if (order.reasons)
        return rp_begin_save(run, order.reasons, NULL);
    return step == run->reserve_at && !is_last ? rp_reserve_memory(run) : REPRIEVE_OK;
}

static inline reprieve_status end_step(reprieve_run *run)
{
    run->in_step = false;
    uint64_t word = atomic_fetch_add(&run->member.orders.word, RP_ONE_STEP) + RP_ONE_STEP;
    uint64_t step = word / RP_ONE_STEP;
    return word & RP_ATTENTION || step >= run->duty_at ? attend(run, step) : REPRIEVE_OK;
}

reprieve_status reprieve_step(reprieve_run *run)
{
    return run && run->stage == RP_RUNNING ? end_step(run) : rp_require(run, RP_RUNNING, "step");
}

reprieve_status rp_end_last_step(reprieve_run *run)
{
    if (!run->in_step)
        return REPRIEVE_OK;
    run->total = rp_member_steps(&run->member) + 1;
    return end_step(run);
}

reprieve_status reprieve_next(reprieve_run *run, uint64_t total, uint64_t *step)
{
    if (!run || run->stage != RP_RUNNING)
        return rp_require(run, RP_RUNNING, "next");
    if (total != run->total)
        run->member.heading_for = run->total = total;
    reprieve_status status = run->in_step ? end_step(run) : REPRIEVE_OK;
    if (status)
        return status;

    uint64_t completed = rp_member_steps(&run->member);
    if (step)
        *step = completed;
    if (completed < total && !run->finished) {
        run->in_step = true;
        return REPRIEVE_OK;
    }
    /* What follows the loop may take long, and has no steps at which a stop could save. */
    run->member.loop_ended_at = completed;
    if (run->saved_step != completed)
        status = rp_begin_save(run, RP_CLOSE, NULL);
    return status ? status : REPRIEVE_FINISHED;
}
