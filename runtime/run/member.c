#include "run/member.h"

#include <poll.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "base/thread.h"
#include "link/uninherited.h"
#include "run/notices.h"

/* The coordinator bounds the wait for other ranks. This is for a disk or a rank 0 that hangs. */
#define LONGEST_WAIT_MS (6 * RP_HOUR_MS)
#define PHASE_TICK_MS INT64_C(250)
#define NO_STEP UINT64_MAX

/* Up to the next such comment, functions are called with the lock held. */

static bool is_over(const rp_member *member)
{
    return member->inbox[RP_OVER].kind;
}

static bool send_message(rp_member *member, const rp_message *message)
{
    bool linked = member->channel && !is_over(member);
    if (linked)
        rp_channel_send(member->channel, message);
    return linked;
}

static void tell_warden_end(rp_member *member, rp_outcome outcome, uint32_t reasons)
{
    if (member->warden_expects_end)
        rp_wire_send(member->warden, &(rp_wire_message){.verb = RP_WIRE_END,
                                                        .outcome = outcome,
                                                        .reasons = reasons,
                                                        .step = (int64_t)rp_member_steps(member)});
    member->warden_expects_end = false;
}

/* The step that is under way may outlast the job, which must not be requeued then. */
static void tell_warden_of_stop(rp_member *member, uint32_t reasons)
{
    if (reasons & RP_STOP && member->warden_expects_end)
        rp_wire_send(member->warden,
                     &(rp_wire_message){.verb = RP_WIRE_NOTICE, .reasons = RP_STOP});
}

static void on_over(rp_member *member, const rp_message *over)
{
    if (is_over(member))
        return;
    member->inbox[RP_OVER] = *over;
    member->word |= RP_ATTENTION;
    if (over->status < 0) {
        /* Nothing can be saved now, and the training thread may be stuck in a collective for good,
         * so SIGTERM must be able to end the process again. */
        rp_notices_stand_down();
        if (member->voter)
            rp_voter_doom(member->voter);
        tell_warden_end(member, RP_OUTCOME_BROKEN, rp_notices_stops() & RP_STOP);
    }
}

static void break_off(rp_member *member, const char *why)
{
    rp_message over = {.kind = RP_OVER, .status = REPRIEVE_ERR_PEER};
    RP_COPY(over.text, why);
    on_over(member, &over);
}

static void on_saved(rp_member *member, const rp_message *saved)
{
    member->saves_open--;
    if (saved->step == member->last_begun.step && saved->serial == member->last_begun.serial)
        member->inbox[RP_SAVED] = *saved;
    if (saved->status == REPRIEVE_ERR_USAGE && !member->misuse.status)
        member->misuse = *saved;
    if (saved->status != REPRIEVE_OK || rp_is_tagged(saved->serial))
        return;
    member->committed_step = saved->step;
    rp_wire_send(member->warden, &(rp_wire_message){.verb = RP_WIRE_PROGRESS,
                                                    .step = (int64_t)saved->step,
                                                    .stop_ms = saved->ms});
}

static void on_proposal(rp_member *member, const rp_message *proposal)
{
    if (member->voter)
        rp_voter_wish(member->voter, proposal->reasons);
    if (!(proposal->reasons & RP_STOP_REASONS))
        return;
    member->stop_ordered = true;
    member->stop_order = *proposal;
    tell_warden_of_stop(member, proposal->reasons);
}

static void on_message(rp_member *member, const rp_message *message)
{
    switch (message->kind) {
    case RP_ASK:
        member->asked = true;
        member->reported_step = atomic_fetch_or(&member->word, RP_ATTENTION) / RP_ONE_STEP;
        send_message(member, &(rp_message){.kind = RP_POSITION, .step = member->reported_step});
        break;
    case RP_ORDER:
        member->asked = false;
        member->stop_ordered = message->reasons & RP_STOP_REASONS;
        *(member->stop_ordered ? &member->stop_order : &member->save_order) = *message;
        tell_warden_of_stop(member, message->reasons);
        break;
    case RP_PROPOSE:
        on_proposal(member, message);
        break;
    case RP_EXCUSE:
        if (member->voter)
            rp_voter_excuse(member->voter, message->count);
        break;
    case RP_GO_ON:
        member->asked = false;
        break;
    case RP_PING:
        send_message(member, &(rp_message){.kind = RP_PONG, .step = rp_member_steps(member)});
        break;
    case RP_RESTORED: /* the count is set here, because an ASK may come next */
        member->word = message->step * RP_ONE_STEP;
        member->committed_step = message->step;
        member->inbox[RP_RESTORED] = *message;
        break;
    case RP_SAVED:
        on_saved(member, message);
        break;
    case RP_OVER:
        on_over(member, message);
        break;
    default:
        member->inbox[message->kind] = *message;
    }
}

static void read_link(rp_member *member)
{
    rp_message message;
    int got = 0;
    while (!is_over(member) && (got = rp_channel_receive(member->channel, &message)) > 0)
        on_message(member, &message);
    if (got < 0)
        break_off(member, "rank 0 ended without closing the run; see its output");
    if (is_over(member)) {
        rp_channel_free(member->channel);
        member->channel = NULL;
    }
}

static void read_warden(rp_member *member)
{
    rp_wire_message message;
    int got;
    while ((got = rp_wire_receive(member->warden, &message)) > 0) {
        if (message.verb == RP_WIRE_NOTICE)
            rp_notices_post(message.reasons & RP_STOP_REASONS);
        member->released |= message.verb == RP_WIRE_RELEASE;
    }
    if (got < 0) {
        rp_uninherited_close(member->warden);
        member->warden = -1;
    }
}

/* Longer gaps do not count: the job was suspended. */
static void time_phase(rp_member *member, int64_t elapsed_ms)
{
    if (!member->phase_left_ms)
        return;
    member->phase_left_ms -= MIN(MIN(elapsed_ms, 2 * PHASE_TICK_MS), member->phase_left_ms);
    if (member->phase_left_ms)
        return;
    rp_message leave = {
        .kind = RP_LEAVE, .status = REPRIEVE_ERR_PEER, .step = rp_member_steps(member)};
    RP_COPY(leave.text, member->phase_overrun);
    send_message(member, &leave);
}

static void *serve(void *argument)
{
    rp_member *member = argument;
    uint32_t unsent = 0;
    uint32_t stops_sent = 0;
    pthread_mutex_lock(&member->lock);
    while (!member->quitting) {
        struct pollfd sources[] = {
            {member->channel ? rp_channel_socket(member->channel) : -1, POLLIN, 0},
            {member->warden, POLLIN, 0},
            {rp_notices_fd(), POLLIN, 0},
        };
        bool timed = member->phase_left_ms;
        int64_t began_ms = rp_now_ms();
        pthread_mutex_unlock(&member->lock);
        poll(sources, RP_COUNT(sources), timed ? PHASE_TICK_MS : -1);
        pthread_mutex_lock(&member->lock);

        if (timed)
            time_phase(member, rp_now_ms() - began_ms);
        if (sources[1].revents)
            read_warden(member);
        if (sources[2].revents)
            unsent |= rp_notices_take() & ~stops_sent;
        if (member->voter && unsent) {
            rp_voter_wish(member->voter, unsent);
            unsent &= RP_STOP_REASONS; /* the coordinator would propose a second save */
        }
        /* A new channel may hold messages that were read along with its admission. */
        if (member->channel)
            read_link(member);
        if (member->channel && unsent) {
            send_message(member, &(rp_message){.kind = RP_NOTICE, .reasons = unsent});
            tell_warden_of_stop(member, unsent);
            stops_sent |= unsent & RP_STOP_REASONS;
            unsent = 0;
        }
        pthread_cond_broadcast(&member->changed);
    }
    pthread_mutex_unlock(&member->lock);
    return NULL;
}

/* False once the run is over. */
static bool wait_for_coordinator(rp_member *member, int64_t deadline_ms)
{
    if (is_over(member))
        return false;
    if (!rp_wait_until(&member->changed, &member->lock, deadline_ms))
        break_off(member, "rank 0 has not answered for hours; check its node and its disk");
    return true;
}

static uint32_t take_order(rp_message *order, uint64_t step)
{
    uint32_t reasons = order->step == step ? order->reasons : 0;
    order->reasons &= ~reasons;
    return reasons;
}

/* From here on, functions take the lock themselves. */

reprieve_status rp_member_start(rp_member *member, int warden)
{
    member->warden = warden;
    member->committed_step = NO_STEP;
    pthread_mutex_init(&member->lock, NULL);
    pthread_cond_init(&member->changed, NULL);
    reprieve_status status = rp_thread_start(&member->thread, "reprieve-link", serve, member);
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
    rp_channel_free(member->channel);
    rp_uninherited_close(member->warden);
    pthread_cond_destroy(&member->changed);
    pthread_mutex_destroy(&member->lock);
}

void rp_member_attach(rp_member *member, rp_channel *channel)
{
    pthread_mutex_lock(&member->lock);
    member->channel = channel;
    pthread_mutex_unlock(&member->lock);
    rp_notices_post(0);
}

void rp_member_use_voter(rp_member *member, rp_voter *voter)
{
    pthread_mutex_lock(&member->lock);
    member->voter = voter;
    pthread_mutex_unlock(&member->lock);
}

void rp_member_stop_was_voted(rp_member *member, uint32_t reasons, char text[RP_ERROR_MAX])
{
    int64_t deadline_ms = rp_now_ms() + LONGEST_WAIT_MS;
    pthread_mutex_lock(&member->lock);
    member->stop_ordered = true;
    while (reasons & RP_MISUSE && !member->stop_order.kind &&
           wait_for_coordinator(member, deadline_ms))
        continue;
    memcpy(text, member->stop_order.text, RP_ERROR_MAX);
    pthread_mutex_unlock(&member->lock);
}

rp_message rp_member_fail(rp_member *member, reprieve_status status)
{
    rp_message over = rp_report(RP_OVER, status);
    rp_message leave = {.kind = RP_LEAVE, .status = status, .step = rp_member_steps(member)};
    RP_FORMAT(leave.text, "has failed: %.700s", over.text);
    pthread_mutex_lock(&member->lock);
    send_message(member, &leave);
    on_over(member, &over);
    over = member->inbox[RP_OVER];
    pthread_cond_broadcast(&member->changed);
    pthread_mutex_unlock(&member->lock);
    return over;
}

bool rp_member_send(rp_member *member, const rp_message *message)
{
    pthread_mutex_lock(&member->lock);
    bool sent = send_message(member, message);
    pthread_mutex_unlock(&member->lock);
    return sent;
}

rp_message rp_member_await(rp_member *member, rp_kind kind, rp_kind other, int64_t deadline_ms)
{
    pthread_mutex_lock(&member->lock);
    rp_message *inbox = member->inbox;
    while (!inbox[kind].kind && !inbox[other].kind && !is_over(member) &&
           rp_wait_until(&member->changed, &member->lock, deadline_ms))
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
    uint64_t step = rp_member_steps(member);
    while (member->asked && step > member->reported_step &&
           wait_for_coordinator(member, deadline_ms))
        continue;

    rp_message *stop = &member->stop_order;
    rp_message order = {.kind = RP_ORDER, .reasons = take_order(&member->save_order, step)};
    if (is_last && stop->step == step && !(stop->reasons & RP_MISUSE)) {
        stop->step++;
        order.reasons |= RP_CLOSE;
    }
    order.reasons |= take_order(stop, step);
    if (order.reasons & RP_MISUSE)
        RP_COPY(order.text, stop->text);

    if (is_over(member))
        order = member->inbox[RP_OVER];
    else if (!member->asked && !member->save_order.reasons && !stop->reasons)
        member->word &= ~RP_ATTENTION;
    pthread_mutex_unlock(&member->lock);
    return order;
}

void rp_member_offer_idle(rp_member *member)
{
    int64_t deadline_ms = rp_now_ms() + LONGEST_WAIT_MS;
    pthread_mutex_lock(&member->lock);
    uint64_t step = rp_member_steps(member);
    if (member->stop_order.reasons && member->stop_order.step > step) {
        member->asked = send_message(member, &(rp_message){.kind = RP_IDLE, .step = step});
        while (member->asked && wait_for_coordinator(member, deadline_ms))
            continue;
    }
    pthread_mutex_unlock(&member->lock);
}

void rp_member_limit_phase(rp_member *member, int64_t timeout_ms, const char *overrun)
{
    pthread_mutex_lock(&member->lock);
    member->phase_left_ms = timeout_ms;
    RP_COPY(member->phase_overrun, overrun);
    pthread_mutex_unlock(&member->lock);
    if (timeout_ms)
        rp_notices_post(0);
}

void rp_member_begin_save(rp_member *member, const rp_message *begin)
{
    pthread_mutex_lock(&member->lock);
    member->last_begun = *begin;
    member->saves_open++;
    send_message(member, begin);
    pthread_mutex_unlock(&member->lock);
}

rp_message rp_member_await_saves(rp_member *member, uint32_t most)
{
    int64_t deadline_ms = rp_now_ms() + LONGEST_WAIT_MS;
    pthread_mutex_lock(&member->lock);
    if (member->saves_open > most)
        send_message(member, &(rp_message){.kind = RP_WAITING});
    while (member->saves_open > most && wait_for_coordinator(member, deadline_ms))
        continue;
    rp_message result = member->inbox[member->saves_open > most ? RP_OVER : RP_SAVED];
    pthread_mutex_unlock(&member->lock);
    return result;
}

void rp_member_linger_for_saves(rp_member *member, int64_t deadline_ms)
{
    pthread_mutex_lock(&member->lock);
    while (member->saves_open && !is_over(member) &&
           rp_wait_until(&member->changed, &member->lock, deadline_ms))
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
        tell_warden_end(member, RP_OUTCOME_BROKEN, 0);
    pthread_mutex_unlock(&member->lock);
}

void rp_member_tell_warden_end(rp_member *member, rp_outcome outcome, uint32_t reasons)
{
    pthread_mutex_lock(&member->lock);
    member->released = !member->warden_expects_end;
    tell_warden_end(member, outcome, reasons);
    pthread_mutex_unlock(&member->lock);
}

void rp_member_await_release(rp_member *member, int64_t deadline_ms)
{
    pthread_mutex_lock(&member->lock);
    while (!member->released && member->warden >= 0 &&
           rp_wait_until(&member->changed, &member->lock, deadline_ms))
        continue;
    pthread_mutex_unlock(&member->lock);
}
