/* An owner's insides, for the files that act through its epoch's folder. */
#ifndef RP_EPOCH_H
#define RP_EPOCH_H

#include "store/catalog.h"
#include "store/files.h"
#include "store/identity.h"
#include "store/owner.h"

#define RP_EPOCH_PREFIX "epoch-"
#define RP_STAGING_PREFIX "save-"
/* Its modification time is the heartbeat, which so needs no disk space. A release renames it. */
#define RP_OWNER_FILE "owner.json"
#define RP_RELEASED_FILE "released.json"

struct rp_owner {
    char directory[RP_DIRECTORY_MAX];
    rp_path folder;
    uint64_t epoch;
    rp_identity self;

    uint64_t trash_added;
    uint64_t trash_emptied;

    rp_catalog catalog;
    bool surveyed;          /* whether the next two are known */
    uint64_t sequence;      /* the highest so far */
    int64_t earlier_run_ms; /* the run time of the newest commit before ours */
    int64_t claimed_ms;
    uint64_t durable; /* the sequence of our last untagged commit that is durable, or 0 */
};

/* What an epoch's folder says of its owner. */
typedef struct {
    bool held;  /* not released, and not known to be dead */
    bool known; /* whether `who` could be read */
    rp_identity who;
    struct timespec beat;
} rp_holder;

rp_holder rp_epoch_holder(const char *directory, uint64_t epoch);

/* The number in an epoch folder's name, or 0 for any other name. */
uint64_t rp_epoch_number(const char *name);
reprieve_status rp_epoch_find_newest(const char *directory, uint64_t *newest);

/* REPRIEVE_ERR_OWNED if the epoch's folder is no longer this owner's. */
reprieve_status rp_owner_check(const rp_owner *owner);
/* Passes `status` on, unless it is a failure that a takeover explains. */
reprieve_status rp_owner_explain(const rp_owner *owner, reprieve_status status);

/* Points `latest` at the commit, or at the newest one if `name` is NULL. */
void rp_mend_latest(rp_owner *owner, const char *name);

#endif
