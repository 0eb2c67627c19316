/* A rank's part in the vote over NCCL, and the watch on its collectives. Calls are for the training
 * thread, unless they say otherwise. */
#ifndef RP_VOTER_H
#define RP_VOTER_H

#include "base/error.h"

#define RP_LAG_MAX 8
#define RP_VOTER_ID_MAX 257

typedef struct rp_voter rp_voter;

typedef struct {
    void *comm; /* the program's, or NULL to make one */
    int device;
    void *stream;
    uint32_t lag;
    uint32_t rank;
    uint32_t ranks;
    int64_t patience_ms; /* with a stream that does not move */

    void *context;
    /* Once at most, on any thread, before the abort. That thread's error says why. */
    void (*on_broken)(void *context);
    /* Now and then during a long wait, which any result but REPRIEVE_OK ends. */
    reprieve_status (*on_waiting)(void *context);
} rp_voter_setup;

/* Waits for no other rank. On rank 0 with no `comm`, `id` gets the text that all start with. */
reprieve_status rp_voter_new(rp_voter **made, const rp_voter_setup *setup,
                             char id[RP_VOTER_ID_MAX]);
/* All ranks: connects, and holds one vote, so that no step has to wait for a first use. */
reprieve_status rp_voter_start(rp_voter *voter, const char *id);
/* Gives unfinished votes a few seconds, and then aborts them. Takes NULL. */
void rp_voter_free(rp_voter *voter);

/* Gives the reasons that are new in the vote of `lag` steps ago, waiting for it if need be. */
reprieve_status rp_voter_read(rp_voter *voter, uint32_t *reasons);
/* Queues this step's vote. */
reprieve_status rp_voter_cast(rp_voter *voter, uint64_t step);
/* Waits for all that were cast. */
reprieve_status rp_voter_drain(rp_voter *voter);

/* These three take no lock, and any thread may call them. */
void rp_voter_wish(rp_voter *voter, uint32_t reasons);
/* While some rank is in a phase, no time counts as stuck. */
void rp_voter_excuse(rp_voter *voter, bool is_excused);
/* The run has failed, so what is stuck will stay so. */
void rp_voter_doom(rp_voter *voter);

/* For a new run, which restores whatever an abort has spoilt. */
void rp_voter_forget_abort(void);

#endif
