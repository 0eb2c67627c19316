/* A rank's end of the link. It watches for the coordinator's heartbeats and, over a network,
 * replaces a connection that breaks or falls silent. No call blocks. For one thread at a time. */
#ifndef RP_UPLINK_H
#define RP_UPLINK_H

#include "link/address.h"
#include "link/pulse.h"
#include "link/session.h"

#define RP_UPLINK_SOCKETS 2

/* Starts as all zeros. */
typedef struct {
    bool is_open;
    uint32_t rank;
    rp_route route;
    rp_session session;
    rp_channel *channel; /* NULL between connections */
    bool is_rejoining;   /* the channel has yet to be admitted */
    bool has_ended;      /* the coordinator has hung up */
    int dialled;         /* a socket that may replace the channel, or -1 */
    int64_t dial_again_ms;

    rp_pulse pulse;
    rp_message ping; /* the latest */
} rp_uplink;

/* Takes over a channel that has been admitted. */
void rp_uplink_open(rp_uplink *link, rp_channel *channel, const rp_route *route, uint32_t rank,
                    int64_t now_ms);
void rp_uplink_close(rp_uplink *link);

/* Those to poll for input. Either may be -1. */
void rp_uplink_sockets(const rp_uplink *link, int sockets[RP_UPLINK_SOCKETS]);

void rp_uplink_send(rp_uplink *link, const rp_message *message);

/* To be called when a socket has input, and several times a second. 1 with a message, 0 if there is
 * none for now, -1 once rank 0 is lost, which rp_error() then describes. */
int rp_uplink_receive(rp_uplink *link, int64_t now_ms, rp_message *message);

#endif
