/* The coordinator's end of the link: accepts connections, drops strangers, and carries messages to
 * and from ranks. It lives on the thread that runs its event loop. */
#ifndef RP_HUB_H
#define RP_HUB_H

#include <event2/event.h>

#include "link/channel.h"

typedef struct rp_hub rp_hub;

typedef struct {
    void *context;
    /* A rank's first message is its JOIN. If that names a rank which is out of range or taken, the
     * hub passes it on and hangs up. */
    void (*received)(void *context, uint32_t rank, const rp_message *message);
    void (*lost)(void *context, uint32_t rank);
    /* No more connections can be accepted; rp_error() says why. */
    void (*failed)(void *context);
} rp_hub_handlers;

rp_hub *rp_hub_new(struct event_base *loop, const rp_key *key, uint32_t ranks,
                   const rp_hub_handlers *handlers);
void rp_hub_free(rp_hub *hub);

/* Takes over a listening socket, and closes it once all ranks have connected. */
void rp_hub_listen(rp_hub *hub, int listener);

/* Does nothing if the rank is not connected. */
void rp_hub_send(rp_hub *hub, uint32_t rank, const rp_message *message);

uint32_t rp_hub_connected(const rp_hub *hub);

#endif
