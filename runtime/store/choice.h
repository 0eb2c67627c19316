/* How readers and commands name the checkpoint that they mean. */
#ifndef RP_CHOICE_H
#define RP_CHOICE_H

#include "store/catalog.h"
#include "store/files.h"

/* With neither a step nor a tag, any point to resume from will do. */
typedef struct {
    int64_t step;    /* or REPRIEVE_NEWEST */
    const char *tag; /* or NULL */
} rp_choice;

bool rp_choice_is_open(rp_choice choice);
/* One with a damaged manifest may have had any tag. */
bool rp_choice_allows(rp_choice choice, const rp_commit *commit);
/* Gives _MISMATCH, and names what the directory has instead. */
reprieve_status rp_choice_missing(rp_choice choice, const char *directory,
                                  const rp_catalog *catalog);

/* Whether `path` is one commit's folder rather than a run directory. `folder` is then its real
 * path, because a link such as `latest` may move between two files. */
bool rp_resolve_commit(const char *path, rp_path *folder);

/* Whether a live run has taken away the commit that was in `folder`, which is then not damaged
 * however a read has failed. `sequence` is 0 if unknown. Keeps the thread's error. */
bool rp_commit_is_gone(const char *folder, uint64_t sequence);

#endif
