/* Rounds that give every rank the same step at which to save or stop, and the timer that starts
 * the periodic ones. */
#include <inttypes.h>
#include <sys/param.h>

#include "coordinator/parts.h"

#define AUTO_PERIOD_MIN_MS RP_MINUTE_MS
#define AUTO_PERIOD_MAX_MS (30 * RP_MINUTE_MS)
#define IDLE_HOLD_MS 500
#define RUN_TIME_PER_COST 100

static bool is_stopping(const rp_coordinator *coordinator)
{
    return coordinator->agreement.order.reasons & RP_STOP_REASONS;
}

static const rp_message *open_order(rp_coordinator *coordinator, uint64_t step)
{
    rp_message *order = &coordinator->agreement.order;
    *order = (rp_message){.kind = RP_ORDER,
                          .step = step,
                          .reasons = coordinator->agreement.noticed,
                          .ms = coordinator->agreement.noticed_ms};
    RP_COPY(order->text, coordinator->agreement.misuse);
    coordinator->agreement.noticed = 0;
    coordinator->agreement.asking = false;
    coordinator->agreement.order_open = true;
    return order;
}

static void announce_stop(rp_coordinator *coordinator)
{
    const rp_message *order = &coordinator->agreement.order;
    if (is_stopping(coordinator))
        rp_announce(coordinator, "stop", order->step, order->reasons,
                    "all ranks will save and stop at step %" PRIu64 " (%s)", order->step,
                    rp_name_reasons(order->reasons & RP_STOP_REASONS).text);
}

/* One rank is enough to move a save, and several might do so in different votes. All hear of a
 * stop, because they may be waiting for data. */
static void propose(rp_coordinator *coordinator)
{
    rp_message proposal = *open_order(coordinator, RP_BY_VOTE);
    proposal.kind = RP_PROPOSE;
    if (is_stopping(coordinator))
        rp_tell_all(coordinator, &proposal);
    else
        rp_tell(coordinator, 0, &proposal);
}

void rp_agreement_begun(rp_coordinator *coordinator, const rp_message *begin)
{
    rp_message *order = &coordinator->agreement.order;
    if (!coordinator->vote.is_held)
        return;
    /* The vote may outrun the notice. */
    uint32_t stop = begin->reasons & RP_STOP_REASONS;
    if (stop)
        rp_coordinator_notice(coordinator, stop);
    bool fulfils = is_stopping(coordinator) ? stop : begin->reasons & order->reasons;
    if (order->step != RP_BY_VOTE || !fulfils)
        return;
    order->step = begin->step;
    order->reasons |= stop;
    announce_stop(coordinator);
}

/* The other ranks wait in a collective for one that is in a phase, and are not stuck. */
void rp_agreement_phase(rp_coordinator *coordinator, uint32_t rank, bool in_phase)
{
    if (coordinator->ranks[rank].in_phase == in_phase)
        return;
    coordinator->ranks[rank].in_phase = in_phase;
    if (in_phase ? !coordinator->vote.in_phase++ : !--coordinator->vote.in_phase)
        rp_tell_all(coordinator, &(rp_message){.kind = RP_EXCUSE, .count = in_phase});
}

/* A stop need not queue behind a save that is under way. */
void rp_agreement_advance(rp_coordinator *coordinator)
{
    uint32_t noticed = coordinator->agreement.noticed;
    if (coordinator->stage != RP_TRAINING || !noticed || coordinator->agreement.asking ||
        is_stopping(coordinator) ||
        (coordinator->agreement.order_open && !(noticed & RP_STOP_REASONS)))
        return;
    if (coordinator->vote.is_held) {
        propose(coordinator);
        return;
    }
    coordinator->agreement.asking = true;
    rp_expect_answers(coordinator);
    rp_tell_all(coordinator, &(rp_message){.kind = RP_ASK});
}

void rp_coordinator_notice(rp_coordinator *coordinator, uint32_t reasons)
{
    if (is_stopping(coordinator))
        return;
    if (!coordinator->agreement.noticed)
        coordinator->agreement.noticed_ms = coordinator->now_ms;
    coordinator->agreement.noticed |= reasons;
    rp_agreement_advance(coordinator);
}

/* No rank can end a step between its answer and the order, so none has ended this one. */
static uint64_t first_step_ahead_of_all(const rp_coordinator *coordinator)
{
    uint64_t highest = 0;
    for (uint32_t rank = 0; rank < coordinator->setup.ranks; rank++)
        highest = MAX(highest, coordinator->ranks[rank].step);
    return highest + 1;
}

void rp_agreement_position(rp_coordinator *coordinator, uint32_t rank)
{
    if (!coordinator->agreement.asking || !rp_take_answer(coordinator, rank))
        return;
    rp_tell_all(coordinator, open_order(coordinator, first_step_ahead_of_all(coordinator)));
    announce_stop(coordinator);
}

/* Ranks that stop at a step which is committed anyway make no save for the stop. */
static void halt_if_committed(rp_coordinator *coordinator)
{
    uint64_t step = MAX(coordinator->agreement.committed_step, coordinator->restore.step);
    if (is_stopping(coordinator) && coordinator->agreement.order.step == step)
        coordinator->halt.begun = true;
}

/* A stop needs one more step, and so one more batch. If no rank can get one, none has begun that
 * step, and all can stop where they are. */
void rp_agreement_idle(rp_coordinator *coordinator, uint32_t rank, uint64_t step)
{
    if (!coordinator->agreement.idle) {
        coordinator->agreement.idle_step = step;
        coordinator->agreement.idle_until_ms = coordinator->now_ms + IDLE_HOLD_MS;
    }
    if (!is_stopping(coordinator) || step != coordinator->agreement.idle_step ||
        coordinator->ranks[rank].idle) {
        rp_tell(coordinator, rank, &(rp_message){.kind = RP_GO_ON});
        return;
    }
    coordinator->ranks[rank].idle = true;
    if (++coordinator->agreement.idle < coordinator->setup.ranks)
        return;
    coordinator->agreement.idle = 0;
    rp_message *order = &coordinator->agreement.order;
    order->step = step;
    halt_if_committed(coordinator);
    rp_tell_all(coordinator, order);
    rp_announce(coordinator, "stop", step, order->reasons,
                "all ranks are waiting for data, so they stop at step %" PRIu64 " instead", step);
}

void rp_agreement_release_idle(rp_coordinator *coordinator)
{
    if (!coordinator->agreement.idle || coordinator->now_ms < coordinator->agreement.idle_until_ms)
        return;
    coordinator->agreement.idle = 0;
    for (uint32_t rank = 0; rank < coordinator->setup.ranks; rank++) {
        if (coordinator->ranks[rank].idle)
            rp_tell(coordinator, rank, &(rp_message){.kind = RP_GO_ON});
        coordinator->ranks[rank].idle = false;
    }
}

/* A save that the program began tells how long a stop would take, less the wait for a step. */
static int64_t time_from_notice_ms(const rp_coordinator *coordinator, const rp_message *saved,
                                   int64_t begun_ms)
{
    const rp_message *order = &coordinator->agreement.order;
    if (coordinator->agreement.order_open && saved->step == order->step)
        return coordinator->now_ms - order->ms;
    uint64_t steps = MAX(saved->step - coordinator->restore.step, 1);
    return coordinator->now_ms - begun_ms +
           (begun_ms - coordinator->restore.done_ms) / (int64_t)steps;
}

void rp_agreement_saved(rp_coordinator *coordinator, const rp_message *saved, int64_t begun_ms)
{
    if (rp_is_tagged(saved->serial))
        return;
    if (saved->status == REPRIEVE_OK) {
        /* Too long a lead wastes seconds and too short a one loses work: rise fast, fall slowly. */
        int64_t measured_ms = MAX(time_from_notice_ms(coordinator, saved, begun_ms), 1);
        int64_t *stop_ms = &coordinator->setup.stop_ms;
        *stop_ms = MAX(measured_ms, (3 * *stop_ms + measured_ms) / 4);
        coordinator->agreement.committed_step = saved->step;
        halt_if_committed(coordinator);
    }
    coordinator->agreement.period_from_ms = coordinator->now_ms;
    if (saved->step >= coordinator->agreement.order.step)
        coordinator->agreement.order_open = false;
    if (saved->reasons & RP_STOP_REASONS)
        coordinator->halt.begun = true;
}

int64_t rp_agreement_due_ms(const rp_coordinator *coordinator)
{
    const rp_settings *settings = &coordinator->setup.settings;
    const rp_value *every = &settings->value[RP_SET_EVERY];
    if (every->form == RP_OFF || every->form == RP_STEPS || coordinator->agreement.noticed ||
        coordinator->agreement.order_open || coordinator->saves || is_stopping(coordinator))
        return INT64_MAX;
    int64_t period_ms = every->number;
    if (every->form == RP_AUTO) {
        period_ms = RUN_TIME_PER_COST *
                    MIN(coordinator->agreement.held_ms, AUTO_PERIOD_MAX_MS / RUN_TIME_PER_COST);
        period_ms = MAX(period_ms, MAX(AUTO_PERIOD_MIN_MS, settings->limit[RP_SET_EVERY].number));
    }
    return coordinator->agreement.period_from_ms + period_ms;
}
