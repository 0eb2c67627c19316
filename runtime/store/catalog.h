/* The commits in a run directory. Reading needs no ownership. */
#ifndef RP_CATALOG_H
#define RP_CATALOG_H

#include <jansson.h>
#include <time.h>

#include "store/shard.h"

#define RP_TAG_MAX 64
#define RP_COMMIT_NAME_MAX 48

typedef struct {
    uint64_t sequence; /* orders commits */
    uint64_t step;
    int64_t time_ms;
    int64_t run_ms; /* time spent running, over all restarts: the clock that pruning goes by */
    uint32_t ranks;
    bool finished;        /* the program recorded an early end */
    char tag[RP_TAG_MAX]; /* empty for a point to resume from */
    json_t *notes;        /* an object that the store keeps for the run, or NULL */
    rp_shard *shards;     /* one for each rank */
} rp_manifest;

typedef struct {
    char name[RP_COMMIT_NAME_MAX]; /* "step-000001200" */
    char *damage;                  /* NULL, or why there is no manifest */
    bool foreign; /* the user copied, renamed or linked it here, so it is not ours to prune */
    struct timespec changed; /* the manifest file's */
    rp_manifest manifest;
} rp_commit;

/* Newest first. One with a damaged manifest is placed by the step in its name. */
typedef struct {
    rp_commit *commits;
    size_t count;
} rp_catalog;

/* Fails, rather than report damage, where a manifest cannot be read just now or has a later format
 * version. */
reprieve_status rp_catalog_read(const char *directory, rp_catalog *catalog);
/* The same for a catalog that is zeroed or was read before. Old manifests that have not changed are
 * not read again. After a failure the catalog is empty. */
reprieve_status rp_catalog_refresh(const char *directory, rp_catalog *catalog);
void rp_catalog_free(rp_catalog *catalog);

/* The name of the `repeat`th commit at a step, counting from 1. */
void rp_commit_name(char name[RP_COMMIT_NAME_MAX], uint64_t step, uint32_t repeat);
/* The manifest's step or, where that is damaged, the one in the name. */
uint64_t rp_commit_step(const rp_commit *commit);

#endif
