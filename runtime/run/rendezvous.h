/* How ranks find rank 0: through files in the owner's folder. */
#ifndef RP_RENDEZVOUS_H
#define RP_RENDEZVOUS_H

#include "link/address.h"
#include "run/launch.h"

/* Rank 0's side. The address holds the key, so only the user can read it. */
reprieve_status rp_rendezvous_publish(const rp_launch *launch, uint64_t epoch,
                                      const rp_address *address);

/* A rank on another node knocks, and only then does rank 0 listen on the network. */
bool rp_rendezvous_has_knock(const rp_launch *launch, uint64_t epoch);

/* Passes this thread's error on to the other ranks, for as long as the present owner lasts. */
void rp_rendezvous_refuse(const rp_launch *launch);

/* The other ranks' side: sends `join` to their launch's coordinator, once it is there. Gives up
 * with REPRIEVE_STOPPED when `give_up` says so. */
reprieve_status rp_rendezvous_join(const rp_launch *launch, const rp_message *join,
                                   bool (*give_up)(void), rp_channel **channel, rp_route *route,
                                   uint64_t *epoch);

#endif
