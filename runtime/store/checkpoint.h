/* A commit that is open for reading. Files are opened only as they are needed. */
#ifndef RP_CHECKPOINT_H
#define RP_CHECKPOINT_H

#include "store/catalog.h"
#include "store/files.h"

/* For a reader that has no claim to any rank's own tensors. */
#define RP_NO_RANK UINT32_MAX

struct reprieve_checkpoint {
    rp_path folder;
    rp_manifest manifest;
    rp_shard_file **files;
    rp_gpu *const *gpu; /* where a run keeps its device, if it has one; else NULL */
    rp_scratch scratch;
    rp_state *wanted; /* by reprieve_want(), since the last reprieve_read() */
};

/* Reads the manifest in `folder`. */
reprieve_status rp_checkpoint_open(reprieve_checkpoint **checkpoint, const char *folder);
/* Takes over a manifest that is at hand, whatever the result. */
reprieve_status rp_checkpoint_adopt(reprieve_checkpoint **checkpoint, const char *folder,
                                    rp_manifest manifest);
void rp_checkpoint_close(reprieve_checkpoint *checkpoint);

/* _USAGE if not. */
reprieve_status rp_checkpoint_has_rank(const reprieve_checkpoint *checkpoint, uint32_t rank);

/* The checkpoint keeps the file. */
reprieve_status rp_checkpoint_file(reprieve_checkpoint *checkpoint, uint32_t rank,
                                   rp_shard_file **file);
/* As rp_shard_read(). */
reprieve_status rp_checkpoint_read(reprieve_checkpoint *checkpoint, uint32_t rank,
                                   const rp_layout *layout);

/* match.c: fills `state` from the shared tensors and from those that were `rank`'s own. Gives
 * _MISMATCH, before it touches the state, if some are missing or differ, or with `exact` if the
 * checkpoint has others. */
reprieve_status rp_checkpoint_fill(reprieve_checkpoint *checkpoint, uint32_t rank,
                                   const rp_state *state, bool exact);

#endif
