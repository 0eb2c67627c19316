/* A commit's manifest.json. docs/format.md describes it. */
#ifndef RP_MANIFEST_H
#define RP_MANIFEST_H

#include "store/catalog.h"

/* Writes and syncs it in `folder`, for a commit that will be called `name`. */
reprieve_status rp_manifest_write(const char *folder, const char *name,
                                  const rp_manifest *manifest);

/* Fills in the commit, which has its name, from `folder`. */
reprieve_status rp_manifest_read(const char *folder, rp_commit *commit);

/* The bytes in all the ranks' files. */
uint64_t rp_manifest_size(const rp_manifest *manifest);

void rp_manifest_free(rp_manifest *manifest);

#endif
