/* The tensors that one rank saves and restores. */
#ifndef RP_STATE_H
#define RP_STATE_H

#include "base/error.h"

typedef struct rp_state rp_state;

rp_state *rp_state_new(void); /* NULL if memory is short */
void rp_state_free(rp_state *state);

/* Refuses what could not be saved later: a repeated, reserved or non-UTF-8 name, an unknown type,
 * a size that overflows, NULL data. */
reprieve_status rp_state_add(rp_state *state, const char *name, void *data, reprieve_dtype dtype,
                             size_t ndim, const uint64_t *shape);

#endif
