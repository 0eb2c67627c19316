/* What rank 0 does for all: it owns the directory, and runs the coordinator and the clerk. */
#ifndef RP_HOST_H
#define RP_HOST_H

#include "link/address.h"
#include "run/launch.h"
#include "run/status.h"

typedef struct rp_host rp_host;

/* Claims the directory. rp_host_stop() is due whatever the result.
 * `launch` and `deadline` must outlive the host. */
reprieve_status rp_host_start(rp_host **host, const rp_launch *launch, const rp_deadline *deadline,
                              bool (*give_up)(void));

/* `ending` has the run's last step, its reasons to stop, its status and a sentence. Takes NULL. */
void rp_host_stop(rp_host *host, const rp_message *ending);

uint64_t rp_host_epoch(const rp_host *host);

/* It is complete once all ranks have joined. */
const rp_address *rp_host_address(const rp_host *host);

/* Connects rank 0 itself, and only then lets the other ranks know where to go. */
reprieve_status rp_host_join(rp_host *host, const rp_message *join, rp_channel **channel);

/* To be called while ranks are missing. Listens on the network once a rank has asked for that. */
reprieve_status rp_host_answer_knock(rp_host *host);

#endif
