/* How a semaphore finds the open run. A rank keeps the way to rank 0 in a file in memory, which its
 * descendants open through /proc. So the key is in no environment, argument or handle, only the
 * same user can read it, and it goes with the rank. */
#ifndef RP_LEASE_SIGNPOST_H
#define RP_LEASE_SIGNPOST_H

#include <pthread.h>

#include "link/address.h"

typedef struct {
    rp_route route;
    uint32_t rank;
} rp_signpost;

/* What a run's stop means for the leases of its own process. Any thread may ask, until the signpost
 * is taken down. A mark is a few bits that stand for a semaphore's name. */
typedef struct {
    void *run;
    /* For a waiter, ten times a second: 0 unless a stop waits for it; then, how long that is worth
     * waiting on. */
    int64_t (*stop_patience_ms)(void *run, uint64_t mark);
    /* How long `thread` has stood at the stop, while another rank needs such a lease to get there;
     * or 0. */
    int64_t (*in_the_way_ms)(void *run, uint64_t mark, pthread_t thread);
} rp_stop_view;

reprieve_status rp_signpost_put_up(const rp_signpost *signpost, const rp_stop_view *view);
void rp_signpost_take_down(void);

/* This process's signpost, or its nearest ancestor's. */
bool rp_signpost_find(rp_signpost *signpost);

/* These ask this process's own run, and give 0 if it has none. Whoever is not waiting yet gives
 * no name. */
int64_t rp_signpost_stop_patience_ms(const char *name);
int64_t rp_signpost_in_the_way_ms(const char *name, pthread_t thread);

/* Counts this process's handles to the run's semaphores, and gives the new count. */
int rp_signpost_count_handles(int change);

#endif
