/* One rank's file in a checkpoint. */
#ifndef RP_SHARD_H
#define RP_SHARD_H

#include "store/state.h"

/* What the manifest says of the file. The data's checksums are in the file's header, so this stays
 * small enough for a message, and still vouches for every byte. */
typedef struct {
    uint64_t size;
    uint32_t header_crc;
} rp_shard;

/* Fills `state` from the rank's file in `folder`, checking every byte. REPRIEVE_ERR_DAMAGED says
 * that the file is missing, cut or altered; _MISMATCH that it holds other tensors, which it finds
 * out before touching the state; _SYSTEM that it could not be read just now. */
reprieve_status rp_shard_load(const char *folder, uint32_t rank, const rp_shard *shard,
                              const rp_state *state);

#endif
