/* How a semaphore finds the open run. A rank keeps the way to rank 0 in a file in memory, which its
 * descendants open through /proc. So the key is in no environment, argument or handle, only the
 * same user can read it, and it goes with the rank. */
#ifndef RP_LEASE_SIGNPOST_H
#define RP_LEASE_SIGNPOST_H

#include "link/address.h"

typedef struct {
    rp_route route;
    uint32_t rank;
} rp_signpost;

/* Any thread may call `should_give_way`, until the signpost is taken down. */
reprieve_status rp_signpost_put_up(const rp_signpost *signpost,
                                   bool (*should_give_way)(const void *run), const void *run);
void rp_signpost_take_down(void);

/* This process's signpost, or its nearest ancestor's. */
bool rp_signpost_find(rp_signpost *signpost);

/* Whether this process's own run is waiting for its step to end, so that it can stop. */
bool rp_signpost_says_hurry(void);

#endif
