/* Where one save takes its bytes from: the host's memory, and a device's. */
#ifndef RP_SOURCE_H
#define RP_SOURCE_H

#include "store/layout.h"

typedef struct {
    rp_layout host;
    rp_layout device;
    rp_image *image;
    char *host_copy;
} rp_source;

/* Whether spare device memory, and `memory` bytes of the host's, could hold a copy. */
bool rp_source_could_detach(const rp_state *state, uint64_t memory);

/* With `detach` it tries to make that copy. Close it whatever the result. */
reprieve_status rp_source_open(rp_source *source, const rp_state *state, bool detach);
/* Whether it has made it, and so the state may change. */
bool rp_source_is_detached(const rp_source *source);

/* Copies a span to `bytes`, and sets its checksums in the header. Any thread. */
reprieve_status rp_source_copy(rp_source *source, uint64_t span, char *bytes, char *header);
/* May be called again. */
void rp_source_close(rp_source *source);

#endif
