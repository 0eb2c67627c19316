/* The link thread: what it does with each message, and as time passes. */
#include "run/member_thread.h"

#include <poll.h>

#include "base/log.h"
#include "base/reason.h"
#include "base/text.h"
#include "link/uninherited.h"
#include "run/notices.h"

#define TICK_MS 250
/* A fetch that is still waiting says so more often than this. */
#define FETCH_SIGN_MS 250

bool rp_member_put(rp_member *member, const rp_message *message)
{
    bool linked = member->link.is_open && !rp_member_is_over(member);
    if (linked)
        rp_uplink_send(&member->link, message);
    return linked;
}

rp_activity rp_member_activity(const rp_member *member)
{
    uint64_t step = rp_member_steps(member);
    if (member->phases && member->phase_step == step)
        return RP_IN_A_PHASE;
    if (member->loop_ended_at == step)
        return RP_PAST_THE_LOOP;
    return rp_now_ms() - member->fetch_waited_ms < FETCH_SIGN_MS ? RP_FETCHING : RP_STEPPING;
}

void rp_member_put_pong(rp_member *member)
{
    rp_member_put(member, &(rp_message){.kind = RP_PONG,
                                        .step = rp_orders_position(&member->orders),
                                        .count = rp_member_activity(member),
                                        .size = member->heading_for,
                                        .balance = atomic_exchange(&member->needs_leases, 0)});
}

void rp_member_put_end(rp_member *member, rp_outcome outcome, uint32_t reasons)
{
    if (member->warden_expects_end)
        rp_wire_send(member->warden, &(rp_wire_message){.verb = RP_WIRE_END,
                                                        .outcome = outcome,
                                                        .reasons = reasons,
                                                        .step = (int64_t)rp_member_steps(member)});
    /* A stop is not safe until rank 0's warden has requeued, so its breaking off is news too. */
    member->warden_expects_end &= outcome == RP_OUTCOME_STOPPED;
}

/* The step that is under way may outlast the job, which must not be requeued then. */
static void tell_warden_of_stop(rp_member *member, uint32_t reasons)
{
    if (reasons & RP_STOP && member->warden_expects_end)
        rp_wire_send(member->warden,
                     &(rp_wire_message){.verb = RP_WIRE_NOTICE, .reasons = RP_STOP});
}

void rp_member_end(rp_member *member, const rp_message *over)
{
    if (rp_member_is_over(member))
        return;
    member->inbox[RP_OVER] = *over;
    member->orders.word |= RP_ORDERS_DUE;
    if (over->status < 0) {
        /* Nothing can be saved now, and the training thread may be stuck in a collective for good,
         * so SIGTERM must be able to end the process again. */
        rp_notices_stand_down();
        if (member->voter)
            rp_voter_doom(member->voter);
        rp_member_put_end(member, RP_OUTCOME_BROKEN, rp_notices_stops() & RP_STOP);
    }
}

void rp_member_break_off(rp_member *member, const char *why)
{
    rp_message over = {.kind = RP_OVER, .status = REPRIEVE_ERR_PEER};
    RP_COPY(over.text, why);
    rp_member_end(member, &over);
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

static void on_order(rp_member *member, const rp_message *order)
{
    if (order->kind == RP_PROPOSE && member->voter)
        rp_voter_wish(member->voter, order->reasons);
    rp_orders_receive(&member->orders, order);
    member->sent_reasons &= RP_STOP_REASONS;
    member->unsent_reasons &= ~(order->kind == RP_ORDER ? order->reasons & RP_REQUEST : 0);
    tell_warden_of_stop(member, order->reasons);
}

static void on_message(rp_member *member, const rp_message *message)
{
    switch (message->kind) {
    case RP_ASK:
        rp_orders_receive(&member->orders, message);
        rp_member_put(member, &(rp_message){.kind = RP_POSITION,
                                            .step = rp_orders_position(&member->orders)});
        break;
    case RP_ORDER:
    case RP_PROPOSE:
    case RP_GO_ON:
        on_order(member, message);
        break;
    case RP_EXCUSE:
        if (member->voter)
            rp_voter_excuse(member->voter, message->count);
        break;
    case RP_PING:
        member->leases_needed = message->balance;
        rp_member_put_pong(member);
        break;
    case RP_RESTORED: /* the count is set here, because an ASK may come next */
        rp_orders_receive(&member->orders, message);
        member->committed_step = message->step;
        member->inbox[RP_RESTORED] = *message;
        break;
    case RP_SAVED:
        on_saved(member, message);
        break;
    case RP_OVER:
        rp_member_end(member, message);
        break;
    default:
        member->inbox[message->kind] = *message;
    }
}

/* The training thread may never return to report it. Of thousands of ranks a few say it, which are
 * not all on rank 0's node. */
static void report_loss_of_rank_0(rp_member *member)
{
    rp_member_break_off(member, rp_error());
    if (member->link.rank & (member->link.rank - 1))
        return;
    pthread_mutex_unlock(&member->lock);
    rp_log("%s", rp_error());
    pthread_mutex_lock(&member->lock);
}

static void read_link(rp_member *member, int64_t now_ms)
{
    rp_message message;
    int got = 0;
    while (!rp_member_is_over(member) &&
           (got = rp_uplink_receive(&member->link, now_ms, &message)) > 0)
        on_message(member, &message);
    if (got < 0)
        report_loss_of_rank_0(member);
    if (rp_member_is_over(member))
        rp_uplink_close(&member->link);
}

static void read_warden(rp_member *member)
{
    rp_wire_message message;
    int got;
    while ((got = rp_wire_receive(member->warden, &message)) > 0) {
        if (message.verb == RP_WIRE_NOTICE)
            rp_notices_post(message.reasons & RP_STOP_REASONS);
        if (message.verb == RP_WIRE_DEADLINE) {
            member->deadline.lead_ms = message.lead_ms;
            member->deadline.end_ms =
                message.left_ms == RP_NONE ? 0 : rp_now_ms() + message.left_ms;
        }
        member->released |= message.verb == RP_WIRE_RELEASE;
    }
    if (got < 0) {
        rp_uninherited_close(member->warden);
        member->warden = -1;
    }
}

static void time_phase(rp_member *member, int64_t now_ms)
{
    if (!member->phase_until_ms || now_ms < member->phase_until_ms)
        return;
    member->phase_until_ms = 0;
    rp_message leave = {
        .kind = RP_LEAVE, .status = REPRIEVE_ERR_PEER, .step = rp_member_steps(member)};
    RP_COPY(leave.text, member->phase_overrun);
    rp_member_put(member, &leave);
}

/* A reason to stop is sent once, and a request once for each order. */
static void pass_on_notices(rp_member *member)
{
    if (member->voter && member->unsent_reasons) {
        rp_voter_wish(member->voter, member->unsent_reasons);
        member->unsent_reasons &= RP_STOP_REASONS; /* the coordinator would propose a second save */
    }
    member->unsent_reasons &= ~(member->sent_reasons & RP_STOP_REASONS);
    uint32_t news = member->unsent_reasons & ~member->sent_reasons;
    if (!news || !rp_member_put(member, &(rp_message){.kind = RP_NOTICE, .reasons = news}))
        return;
    tell_warden_of_stop(member, news);
    member->sent_reasons |= news;
    member->unsent_reasons &= ~news;
}

void *rp_member_serve(void *argument)
{
    rp_member *member = argument;
    pthread_mutex_lock(&member->lock);
    while (!member->quitting) {
        int sockets[RP_UPLINK_SOCKETS];
        rp_uplink_sockets(&member->link, sockets);
        struct pollfd sources[] = {{member->warden, POLLIN, 0},
                                   {rp_notices_fd(), POLLIN, 0},
                                   {sockets[0], POLLIN, 0},
                                   {sockets[1], POLLIN, 0}};
        pthread_mutex_unlock(&member->lock);
        poll(sources, RP_COUNT(sources), TICK_MS);
        pthread_mutex_lock(&member->lock);

        int64_t now_ms = rp_awake_ms(&member->clock);
        time_phase(member, now_ms);
        if (sources[0].revents)
            read_warden(member);
        if (sources[1].revents)
            member->unsent_reasons |= rp_notices_take();
        /* A new channel may hold messages that were read along with its admission. */
        if (member->link.is_open)
            read_link(member, now_ms);
        pass_on_notices(member);
        pthread_cond_broadcast(&member->changed);
    }
    pthread_mutex_unlock(&member->lock);
    return NULL;
}
