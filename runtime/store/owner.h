/* Ownership of a run directory, with no locks. A run creates the next epoch's folder and
 * removes the older ones. It changes the directory only by renames through its own folder, so a
 * run that has been replaced can change nothing. For use by one thread at a time. */
#ifndef RP_OWNER_H
#define RP_OWNER_H

#include <jansson.h>
#include <limits.h>
#include <sys/types.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/job.h"

/* Holds the epochs' folders, within the run directory. */
#define RP_PRIVATE_FOLDER ".reprieve"
#define RP_OWNER_BEAT_MS (5 * RP_SECOND_MS)
#define RP_OWNER_STALE_MS (6 * RP_OWNER_BEAT_MS)

typedef struct rp_owner rp_owner;

/* Claims `directory`, an absolute path that exists. Takes over at once from an owner that has
 * released it, that is known to be dead, or that is an earlier restart of `job`. Otherwise watches
 * the owner's heartbeat: takes over if it is stale, and fails with REPRIEVE_ERR_OWNED, naming the
 * owner, if it is alive. Gives up with REPRIEVE_STOPPED when `give_up`, if not NULL, says so. */
reprieve_status rp_owner_claim(rp_owner **owner, const char *directory, const rp_job *job,
                               bool (*give_up)(void));

/* The same, where a heartbeat is stale after `stale_ms` rather than RP_OWNER_STALE_MS. */
reprieve_status rp_owner_claim_within(rp_owner **owner, const char *directory, const rp_job *job,
                                      bool (*give_up)(void), int64_t stale_ms);

/* To be called every RP_OWNER_BEAT_MS. REPRIEVE_ERR_OWNED once another run has taken over. */
reprieve_status rp_owner_beat(rp_owner *owner);

/* Removes unfinished saves, lets the next run in at once, and frees. Takes NULL. Other files in the
 * epoch's folder stay until the next claim. */
void rp_owner_release(rp_owner *owner);

uint64_t rp_owner_epoch(const rp_owner *owner);

/* Replaces the file at `path` in one rename through the epoch's folder. It is not synced. */
reprieve_status rp_owner_publish(rp_owner *owner, const char *path, const json_t *content,
                                 mode_t mode);

/* The rest needs no ownership, and changes nothing. */

/* The newest epoch, or 0, and whether its owner may still be running. */
uint64_t rp_epoch_newest(const char *directory);
bool rp_epoch_is_held(const char *directory, uint64_t epoch);

/* These fit for any directory shorter than RP_DIRECTORY_MAX. */
#define RP_DIRECTORY_MAX (PATH_MAX - 256)
void rp_epoch_path(char path[PATH_MAX], const char *directory, uint64_t epoch);
/* Where ranks put the files of their `serial`th save at `step`. */
void rp_staging_path(char path[PATH_MAX], const char *directory, uint64_t epoch, uint64_t step,
                     uint32_t serial);

#endif
