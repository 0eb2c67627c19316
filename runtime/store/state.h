/* A set of tensors: those that one rank saves and restores, or those in a stored file. */
#ifndef RP_STATE_H
#define RP_STATE_H

#include "gpu/transfer.h"

#define RP_DIMENSIONS_MAX 64
#define RP_NAME_MAX 4096

typedef struct {
    const char *name;
    void *data;
    reprieve_dtype dtype;
    size_t ndim;
    const uint64_t *shape;

    bool shared;           /* all ranks mean the same tensor by this name */
    const uint64_t *whole; /* both NULL, unless this is a part of a larger tensor */
    const uint64_t *offsets;
    uint32_t copy; /* which of the ranks that hold these same elements this one is */
    uint32_t copies;

    rp_gpu *gpu; /* NULL for the host's memory */
} rp_spec;

typedef struct rp_state rp_state;

rp_state *rp_state_new(void); /* NULL if memory is short */
/* One that will not be written, and so may have tensors with no data. */
rp_state *rp_state_new_index(void);
void rp_state_free(rp_state *state);

/* Refuses what could not be saved later: a repeated, reserved or non-UTF-8 name, an unknown type,
 * a size that overflows, NULL data, a part that lies outside its whole. */
reprieve_status rp_state_put(rp_state *state, const rp_spec *spec);

/* The same, for data that may be on `gpu`, if that is not NULL. */
reprieve_status rp_state_put_from(rp_state *state, rp_spec spec, rp_gpu *gpu);

/* The same for a tensor that is this rank's own. */
reprieve_status rp_state_add(rp_state *state, const char *name, void *data, reprieve_dtype dtype,
                             size_t ndim, const uint64_t *shape);

#endif
