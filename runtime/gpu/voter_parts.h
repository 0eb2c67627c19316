/* What the voter's files share. */
#ifndef RP_VOTER_PARTS_H
#define RP_VOTER_PARTS_H

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/collectives.h"
#include "gpu/voter.h"
#include "vote.h"

struct rp_voter {
    rp_voter_setup setup;
    CUcontext context;
    rp_vote_board *board;
    CUdeviceptr mapped_board;
    CUdeviceptr ballot;
    CUevent probe;
    rp_nccl_id id;

    /* The training thread's. */
    uint64_t counted; /* votes that it has read */
    uint64_t steps[RP_VOTE_SLOTS];
    uint64_t seen[RP_VOTE_REASONS];

    _Atomic uint64_t cast;   /* votes begun */
    _Atomic uint64_t probes; /* odd while one waits in the stream */
    atomic_bool is_connecting;
    atomic_bool is_excused;
    atomic_bool is_doomed;
    atomic_bool is_broken;
    atomic_bool is_closing;

    pthread_mutex_t comm_lock; /* NCCL takes one thread at a time */
    void *_Atomic comm;
    atomic_bool may_poll; /* the watcher may ask it for errors, whatever the program is doing */

    pthread_mutex_t lock; /* over the call of on_broken, and what follows */
    pthread_cond_t changed;
    char failure[RP_ERROR_MAX];
    bool is_probed;   /* the prober has not finished */
    bool is_disowned; /* its run has closed, and another may have opened */

    bool is_watched;
    pthread_t watcher;
};

static inline bool rp_voter_has_votes_open(rp_voter *voter)
{
    return rp_vote_load(&voter->board->tallied) < voter->cast;
}

/* voter.c: frees what is on the device, which may wait for it. */
void rp_voter_release(rp_voter *voter);

/* voter_watch.c */
reprieve_status rp_voter_watch(rp_voter *voter);
/* False if the watcher is stuck in NCCL or the driver, and still needs the voter's memory. */
bool rp_voter_end_watch(rp_voter *voter);
/* Any thread: fails the run with this thread's error, unless it has failed already, and has the
 * watcher abort. Gives the first failure. */
reprieve_status rp_voter_break(rp_voter *voter);

#endif
