/* The changes that an owner makes to the set of checkpoints. Each gives REPRIEVE_ERR_OWNED once
 * another run has taken over. */
#ifndef RP_COMMIT_H
#define RP_COMMIT_H

#include "settings/settings.h"
#include "store/catalog.h"
#include "store/owner.h"

/* Makes a staged save, whose files are all synced, a durable commit, and moves `latest` to it.
 * Fills in the manifest's sequence and times. */
reprieve_status rp_commit_staged(rp_owner *owner, uint32_t serial, rp_manifest *manifest,
                                 char name[RP_COMMIT_NAME_MAX]);

/* Removes what was staged for a save that failed. */
void rp_discard_staged(rp_owner *owner, uint64_t step, uint32_t serial);

/* Renames a damaged commit to "damaged-NAME", and mends `latest`. Deletes nothing. */
reprieve_status rp_set_aside(rp_owner *owner, const char *name);

/* Removes the commits that the `keep` setting no longer wants. */
reprieve_status rp_prune(rp_owner *owner, const rp_value *keep);

#endif
