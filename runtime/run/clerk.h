/* Rank 0's thread for file work: commits, pruning, the journal, the owner's heartbeat and requests
 * from commands. A slow file system holds up nothing but this thread. */
#ifndef RP_CLERK_H
#define RP_CLERK_H

#include "coordinator/coordinator.h"
#include "run/history.h"
#include "run/launch.h"

typedef struct rp_clerk rp_clerk;

typedef struct {
    const rp_launch *launch;
    rp_owner *owner; /* only the clerk may use it until the clerk stops */
    rp_history history;
    void *context;
    /* Gives a commit's SAVED, or an OVER if the directory is lost. Called on the clerk's thread. */
    void (*report)(void *context, const rp_message *message);
} rp_clerk_setup;

reprieve_status rp_clerk_start(rp_clerk **clerk, const rp_clerk_setup *setup);

/* Any thread. False if memory is short. */
bool rp_clerk_assign(rp_clerk *clerk, const rp_chore *chore);

/* Any thread. Takes over the coordinator's description, or NULL, and publishes it when there is
 * time. */
void rp_clerk_post_status(rp_clerk *clerk, json_t *status);

/* Finishes the chores, records how the run ended, and frees. Takes NULL. */
void rp_clerk_stop(rp_clerk *clerk, const rp_message *ending);

/* Opens the journal's folder, creating it if need be. -1 on failure. */
int rp_open_journal_folder(const char *directory);

#endif
