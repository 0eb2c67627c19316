/* The coordinator's end of the link: accepts connections, drops strangers, and carries messages to
 * and from ranks, each once and in order, over as many connections as it takes. It lives on the
 * thread that runs its event loop. */
#ifndef RP_HUB_H
#define RP_HUB_H

#include <event2/event.h>

#include "link/channel.h"

typedef struct rp_hub rp_hub;

typedef struct {
    void *context;
    /* A rank's first message is its JOIN. If that names a rank which is out of range or taken while
     * others are missing, the hub passes it on and hangs up. A later connection gives a REJOIN. */
    void (*received)(void *context, uint32_t rank, const rp_message *message);
    void (*lost)(void *context, uint32_t rank, rp_ending ending);
    /* Takes over a connection that began with a GUEST, and has been admitted. May be NULL. */
    void (*guest)(void *context, rp_channel *channel, const rp_message *first);
    /* Ranks are missing, and cannot be accepted; rp_error() says why. */
    void (*failed)(void *context);
} rp_hub_handlers;

/* For a large run, raises the process's soft limit on open files. */
rp_hub *rp_hub_new(struct event_base *loop, const rp_key *key, uint32_t ranks,
                   const rp_hub_handlers *handlers);
void rp_hub_free(rp_hub *hub);

/* Takes over a listening socket. */
void rp_hub_listen(rp_hub *hub, int listener);

/* If the rank has no connection now, it gets the message with its next one. */
void rp_hub_send(rp_hub *hub, uint32_t rank, const rp_message *message);

uint32_t rp_hub_connected(const rp_hub *hub);

#endif
