/* The calls with which other threads use a member. */
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "base/thread.h"
#include "link/uninherited.h"
#include "run/member_thread.h"
#include "run/notices.h"

/* The coordinator bounds the wait for other ranks. This is for a disk that hangs, or hang=off. */
#define LONGEST_WAIT_MS (6 * RP_HOUR_MS)
#define NO_STEP UINT64_MAX

/* False at the deadline. */
static bool wait_for_change(rp_member *member, int64_t *deadline_ms)
{
    int64_t now_ms = rp_now_ms();
    if (now_ms >= *deadline_ms)
        return false;
    int64_t due_ms = MIN(*deadline_ms, now_ms + RP_SECOND_MS);
    rp_wait_until(&member->changed, &member->lock, due_ms);
    *deadline_ms = rp_put_off(*deadline_ms, due_ms);
    return true;
}

/* False once the run is over. */
static bool wait_for_coordinator(rp_member *member, int64_t *deadline_ms)
{
    if (rp_member_is_over(member))
        return false;
    if (!wait_for_change(member, deadline_ms))
        rp_member_break_off(member,
                            "rank 0 has not answered for hours; check its node and its disk");
    return true;
}

reprieve_status rp_member_start(rp_member *member, int warden)
{
    member->warden = warden;
    member->loop_ended_at = member->committed_step = NO_STEP;
    pthread_mutex_init(&member->lock, NULL);
    pthread_cond_init(&member->changed, NULL);
    reprieve_status status =
        rp_thread_start(&member->thread, "reprieve-link", rp_member_serve, member);
    member->started = !status;
    return status;
}

void rp_member_stop(rp_member *member)
{
    pthread_mutex_lock(&member->lock);
    member->quitting = true;
    pthread_mutex_unlock(&member->lock);
    rp_notices_post(0);
    if (member->started)
        pthread_join(member->thread, NULL);
    rp_uplink_close(&member->link);
    rp_uninherited_close(member->warden);
    pthread_cond_destroy(&member->changed);
    pthread_mutex_destroy(&member->lock);
}

void rp_member_attach(rp_member *member, rp_channel *channel, const rp_route *route, uint32_t rank)
{
    pthread_mutex_lock(&member->lock);
    rp_uplink_open(&member->link, channel, route, rank, rp_awake_ms(&member->clock));
    pthread_mutex_unlock(&member->lock);
    rp_notices_post(0);
}

void rp_member_use_voter(rp_member *member, rp_voter *voter)
{
    pthread_mutex_lock(&member->lock);
    member->voter = voter;
    member->orders.by_vote = voter;
    pthread_mutex_unlock(&member->lock);
}

void rp_member_stop_was_voted(rp_member *member, uint32_t reasons, char text[RP_ERROR_MAX])
{
    int64_t deadline_ms = rp_now_ms() + LONGEST_WAIT_MS;
    pthread_mutex_lock(&member->lock);
    member->orders.stop_ordered = true;
    while (reasons & RP_MISUSE && !member->orders.stop.kind &&
           wait_for_coordinator(member, &deadline_ms))
        continue;
    memcpy(text, member->orders.stop.text, RP_ERROR_MAX);
    pthread_mutex_unlock(&member->lock);
}

rp_message rp_member_fail(rp_member *member, reprieve_status status)
{
    rp_message over = rp_report(RP_OVER, status);
    rp_message leave = {.kind = RP_LEAVE, .status = status, .step = rp_member_steps(member)};
    RP_FORMAT(leave.text, "has failed: %.700s", over.text);
    pthread_mutex_lock(&member->lock);
    rp_member_put(member, &leave);
    rp_member_end(member, &over);
    over = member->inbox[RP_OVER];
    pthread_cond_broadcast(&member->changed);
    pthread_mutex_unlock(&member->lock);
    return over;
}

bool rp_member_send(rp_member *member, const rp_message *message)
{
    pthread_mutex_lock(&member->lock);
    bool sent = rp_member_put(member, message);
    pthread_mutex_unlock(&member->lock);
    return sent;
}

void rp_member_report_step(rp_member *member)
{
    pthread_mutex_lock(&member->lock);
    rp_member_put_pong(member);
    pthread_mutex_unlock(&member->lock);
}

rp_message rp_member_await(rp_member *member, rp_kind kind, rp_kind other, int64_t deadline_ms)
{
    pthread_mutex_lock(&member->lock);
    rp_message *inbox = member->inbox;
    while (!inbox[kind].kind && !inbox[other].kind && !rp_member_is_over(member) &&
           wait_for_change(member, &deadline_ms))
        continue;
    rp_kind found = inbox[kind].kind ? kind : inbox[other].kind ? other : RP_OVER;
    rp_message message = inbox[found];
    if (found != RP_OVER)
        inbox[found].kind = RP_NO_MESSAGE;
    pthread_mutex_unlock(&member->lock);
    return message;
}

rp_message rp_member_orders(rp_member *member, bool is_last)
{
    int64_t deadline_ms = rp_now_ms() + LONGEST_WAIT_MS;
    pthread_mutex_lock(&member->lock);
    while (rp_orders_must_wait(&member->orders) && wait_for_coordinator(member, &deadline_ms))
        continue;
    rp_message order = rp_member_is_over(member) ? member->inbox[RP_OVER]
                                                 : rp_orders_take(&member->orders, is_last);
    pthread_mutex_unlock(&member->lock);
    return order;
}

void rp_member_offer_idle(rp_member *member)
{
    int64_t deadline_ms = rp_now_ms() + LONGEST_WAIT_MS;
    pthread_mutex_lock(&member->lock);
    uint64_t step = rp_member_steps(member);
    rp_orders *orders = &member->orders;
    if (orders->stop.reasons && orders->stop.step > step) {
        orders->reported_step = step;
        orders->asked = rp_member_put(member, &(rp_message){.kind = RP_IDLE, .step = step});
        while (orders->asked && wait_for_coordinator(member, &deadline_ms))
            continue;
    }
    pthread_mutex_unlock(&member->lock);
}

void rp_member_count_phases(rp_member *member, int change)
{
    pthread_mutex_lock(&member->lock);
    uint64_t step = rp_member_steps(member);
    member->phases = MAX((step == member->phase_step ? member->phases : 0) + change, 0);
    member->phase_step = step;
    pthread_mutex_unlock(&member->lock);
}

bool rp_member_is_in_phase(rp_member *member)
{
    pthread_mutex_lock(&member->lock);
    bool is_in_phase = rp_member_activity(member) == RP_IN_A_PHASE;
    pthread_mutex_unlock(&member->lock);
    return is_in_phase;
}

void rp_member_limit_phase(rp_member *member, int64_t timeout_ms, const char *overrun)
{
    pthread_mutex_lock(&member->lock);
    member->phase_until_ms = timeout_ms ? rp_awake_ms(&member->clock) + timeout_ms : 0;
    RP_COPY(member->phase_overrun, overrun);
    pthread_mutex_unlock(&member->lock);
}

void rp_member_begin_save(rp_member *member, const rp_message *begin)
{
    pthread_mutex_lock(&member->lock);
    member->last_begun = *begin;
    member->saves_open++;
    rp_member_put(member, begin);
    pthread_mutex_unlock(&member->lock);
}

rp_message rp_member_await_saves(rp_member *member, uint32_t most)
{
    int64_t deadline_ms = rp_now_ms() + LONGEST_WAIT_MS;
    pthread_mutex_lock(&member->lock);
    if (member->saves_open > most)
        rp_member_put(member, &(rp_message){.kind = RP_WAITING});
    while (member->saves_open > most && wait_for_coordinator(member, &deadline_ms))
        continue;
    rp_message result = member->inbox[member->saves_open > most ? RP_OVER : RP_SAVED];
    pthread_mutex_unlock(&member->lock);
    return result;
}

void rp_member_linger_for_saves(rp_member *member, int64_t deadline_ms)
{
    pthread_mutex_lock(&member->lock);
    while (member->saves_open && !rp_member_is_over(member) &&
           wait_for_change(member, &deadline_ms))
        continue;
    pthread_mutex_unlock(&member->lock);
}

bool rp_member_has_committed(rp_member *member, uint64_t step)
{
    pthread_mutex_lock(&member->lock);
    bool committed = member->committed_step == step;
    pthread_mutex_unlock(&member->lock);
    return committed;
}

rp_message rp_member_misuse(rp_member *member)
{
    pthread_mutex_lock(&member->lock);
    rp_message misuse = member->misuse;
    pthread_mutex_unlock(&member->lock);
    return misuse;
}

void rp_member_tell_warden_open(rp_member *member, const rp_wire_message *open)
{
    pthread_mutex_lock(&member->lock);
    member->warden_expects_end = rp_wire_send(member->warden, open);
    if (member->inbox[RP_OVER].status < 0)
        rp_member_put_end(member, RP_OUTCOME_BROKEN, 0);
    pthread_mutex_unlock(&member->lock);
}

void rp_member_tell_warden_end(rp_member *member, rp_outcome outcome, uint32_t reasons)
{
    pthread_mutex_lock(&member->lock);
    member->released = !member->warden_expects_end;
    rp_member_put_end(member, outcome, reasons);
    pthread_mutex_unlock(&member->lock);
}

void rp_member_await_release(rp_member *member, int64_t deadline_ms)
{
    pthread_mutex_lock(&member->lock);
    while (!member->released && member->warden >= 0 && wait_for_change(member, &deadline_ms))
        continue;
    pthread_mutex_unlock(&member->lock);
}
