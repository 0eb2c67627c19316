/* Rank 0's side of the run's semaphores: serves the table to guests, on the thread that runs its
 * event loop. */
#ifndef RP_LEASE_DESK_H
#define RP_LEASE_DESK_H

#include <event2/event.h>
#include <jansson.h>

#include "link/channel.h"

typedef struct rp_desk rp_desk;

/* Tokens are above those of every earlier `epoch`. `announce` gets a sentence for each lease that
 * expires. NULL if memory is short. */
rp_desk *rp_desk_new(struct event_base *loop, uint64_t epoch,
                     void (*announce)(void *context, const char *sentence), void *context);
/* Tells the guests that the run is over. Takes NULL. */
void rp_desk_free(rp_desk *desk);

/* Takes over the channel. */
void rp_desk_admit(rp_desk *desk, rp_channel *channel);

/* Counts the requests so far, but not renewals. */
uint64_t rp_desk_requests(const rp_desk *desk);

/* An array of every semaphore's metrics. */
json_t *rp_desk_describe(rp_desk *desk);

#endif
