#include "link/uplink.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/text.h"
#include "link/uninherited.h"
#include "settings/quantity.h"

#define DIAL_EVERY_MIN_MS (2 * RP_SECOND_MS)
#define DIAL_EVERY_MAX_MS (10 * RP_SECOND_MS)
/* After a cut, TCP may wait two more minutes before it tries the old connection again. */
#define BEATS_MISSED_MAX 3

void rp_uplink_open(rp_uplink *link, rp_channel *channel, const rp_route *route, uint32_t rank,
                    int64_t now_ms)
{
    *link = (rp_uplink){
        .is_open = true, .rank = rank, .route = *route, .channel = channel, .dialled = -1};
    rp_pulse_heard(&link->pulse, now_ms);
}

static void stop_dialling(rp_uplink *link)
{
    rp_uninherited_close(link->dialled);
    link->dialled = -1;
}

void rp_uplink_close(rp_uplink *link)
{
    if (!link->is_open)
        return;
    link->is_open = false;
    stop_dialling(link);
    rp_channel_free(link->channel);
    rp_session_free(&link->session);
}

void rp_uplink_sockets(const rp_uplink *link, int sockets[RP_UPLINK_SOCKETS])
{
    sockets[0] = link->is_open && link->channel ? rp_channel_socket(link->channel) : -1;
    sockets[1] = link->is_open ? link->dialled : -1;
}

static void send_on(void *channel, const rp_message *message)
{
    rp_channel_send(channel, message);
}

void rp_uplink_send(rp_uplink *link, const rp_message *message)
{
    rp_message stamped = rp_session_stamp(&link->session, message);
    if (link->channel && !link->is_rejoining)
        rp_channel_send(link->channel, &stamped);
}

static void replace_channel(rp_uplink *link, rp_channel *channel)
{
    rp_channel_abandon(link->channel);
    link->channel = channel;
    link->is_rejoining = channel;
}

/* The old connection is kept until the coordinator has spoken on the new one. */
static void rejoin_if_answered(rp_uplink *link)
{
    ssize_t peeked = recv(link->dialled, &(char){0}, 1, MSG_PEEK);
    if (peeked < 0 && errno == EAGAIN)
        return;
    rp_channel *channel = rp_channel_new(link->dialled, &link->route.address.key, false);
    link->dialled = -1;
    rp_message early;
    if (!channel || rp_channel_receive(channel, &early) || !rp_channel_is_ready(channel)) {
        rp_channel_free(channel);
        return;
    }
    replace_channel(link, channel);
    rp_channel_send(
        channel,
        &(rp_message){.kind = RP_REJOIN, .rank = link->rank, .heard = link->session.heard});
}

static void mend(rp_uplink *link, int64_t now_ms)
{
    int64_t beat_ms = MAX((int64_t)link->ping.size, RP_SECOND_MS);
    bool is_sound = link->channel && !link->is_rejoining &&
                    now_ms - link->pulse.heard_ms < BEATS_MISSED_MAX * beat_ms;
    if (is_sound || link->route.same_node) {
        stop_dialling(link);
        return;
    }
    if (link->dialled >= 0)
        rejoin_if_answered(link);
    if (now_ms < link->dial_again_ms)
        return;
    link->dial_again_ms = now_ms + MIN(MAX(beat_ms, DIAL_EVERY_MIN_MS), DIAL_EVERY_MAX_MS);
    stop_dialling(link);
    link->dialled = rp_address_connect(&link->route.address);
}

/* A coordinator may hang up on any connection that it has not yet admitted. */
static void on_channel_end(rp_uplink *link, int64_t now_ms)
{
    rp_ending ending = link->is_rejoining ? RP_TIMED_OUT : rp_channel_ending(link->channel);
    link->has_ended = ending == RP_HUNG_UP;
    if (ending == RP_RESET)
        rp_pulse_reset(&link->pulse, now_ms);
    replace_channel(link, NULL);
}

static bool read_channel(rp_uplink *link, int64_t now_ms, rp_message *message)
{
    int got = 0;
    while (link->channel && (got = rp_channel_receive(link->channel, message)) > 0) {
        rp_pulse_heard(&link->pulse, now_ms);
        if (!link->is_rejoining) {
            rp_session_hear(&link->session, message);
            if (message->kind == RP_PING)
                link->ping = *message;
            return true;
        }
        link->is_rejoining = false;
        link->has_ended = !rp_session_can_resume(&link->session, message->heard);
        if (link->has_ended)
            return false;
        rp_session_resume(&link->session, message->heard, send_on, link->channel);
    }
    if (got < 0)
        on_channel_end(link, now_ms);
    return false;
}

static void describe_loss(const rp_uplink *link, int64_t now_ms)
{
    char who[128] = "rank 0";
    if (link->ping.kind)
        RP_APPEND(who, " on %.64s", link->ping.text);
    if (link->has_ended || link->pulse.was_reset)
        rp_set_error("%s ended without closing the run, last seen at step %" PRIu64
                     "; see its output",
                     who, link->ping.step);
    else
        rp_set_error("%s has been silent for %s, last seen at step %" PRIu64 "; it is frozen, or "
                     "cut off from rank %u (the hang setting allows longer)",
                     who, rp_show_duration(now_ms - link->pulse.heard_ms).text, link->ping.step,
                     link->rank);
}

int rp_uplink_receive(rp_uplink *link, int64_t now_ms, rp_message *message)
{
    if (read_channel(link, now_ms, message))
        return 1;
    if (link->has_ended || rp_pulse_is_lost(&link->pulse, now_ms, link->ping.ms)) {
        describe_loss(link, now_ms);
        return -1;
    }
    mend(link, now_ms);
    return 0;
}
