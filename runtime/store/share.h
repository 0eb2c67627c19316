/* What one rank writes of the state that it holds. Ranks work this out without a word between
 * them, and then check that their shares add up. */
#ifndef RP_SHARE_H
#define RP_SHARE_H

#include "store/state.h"

typedef struct {
    const rp_state *state;
    rp_state *owned;
    /* The sum over all ranks is 0 if every shared element is written exactly once. */
    uint64_t balance;
} rp_share;

/* Replaces what `share` held. It may point to `state`, and so is valid only as long. */
reprieve_status rp_share_of(rp_share *share, const rp_state *state, uint32_t rank, uint32_t ranks);
void rp_share_release(rp_share *share);

#endif
