/* Becoming the owner. A claimer fills a folder of its own, looks at the newest epoch, and renames
 * its folder to the next number. Only one such rename can succeed, and an epoch is never seen
 * without its owner's name. The winner removes rival claims before it removes older epochs, so a
 * slow rival cannot bring an old number back into use. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "store/trash.h"

#define CLAIM_PREFIX "claim-"
#define POLL_MS 50
#define ATTEMPTS_MAX 64

typedef struct {
    rp_owner *owner;
    rp_path private;
    rp_path bid; /* the folder that is to become the epoch */
    bool (*give_up)(void);
    int64_t stale_ms;
} claim;

static reprieve_status refuse_for_live_owner(const claim *ours, const rp_holder *holder)
{
    char who[160] = "another run";
    if (holder->known) {
        RP_FORMAT(who, "pid %lld on %s", (long long)holder->who.pid, holder->who.node);
        if (holder->who.job != RP_NONE)
            RP_APPEND(who, ", of job %lld", (long long)holder->who.job);
    }
    return rp_fail(REPRIEVE_ERR_OWNED,
                   "%s is in use by %s; stop that run, or choose another directory",
                   ours->owner->directory, who);
}

/* Positive if the holder is a later restart of our job, negative if an earlier one, else 0. */
static int restart_order(const rp_identity *self, const rp_holder *holder)
{
    if (!holder->known || self->job == RP_NONE || holder->who.job != self->job)
        return 0;
    return RP_COMPARE(holder->who.restarts, self->restarts);
}

static reprieve_status refuse_for_later_restart(const claim *ours, const rp_holder *holder)
{
    return rp_fail(REPRIEVE_ERR_OWNED,
                   "restart %lld of job %lld has replaced this one (restart %lld); if this is a "
                   "new job with a reused id, delete %s",
                   (long long)holder->who.restarts, (long long)holder->who.job,
                   (long long)ours->owner->self.restarts, ours->private.text);
}

/* Heartbeats are only compared with each other, and silence is timed on our own clock. */
static reprieve_status wait_until_free(const claim *ours, uint64_t epoch)
{
    const rp_owner *owner = ours->owner;
    struct timespec first_beat = {0};
    int64_t began_ms = rp_now_ms();
    for (bool told = false;;) {
        int64_t waited_ms = rp_now_ms() - began_ms;
        rp_holder holder = rp_epoch_holder(owner->directory, epoch);
        int order = restart_order(&owner->self, &holder);
        if (order > 0)
            return refuse_for_later_restart(ours, &holder);
        if (!holder.held || order < 0)
            return REPRIEVE_OK;
        if (!first_beat.tv_sec)
            first_beat = holder.beat;
        if (holder.beat.tv_sec &&
            (holder.beat.tv_sec != first_beat.tv_sec || holder.beat.tv_nsec != first_beat.tv_nsec))
            return refuse_for_live_owner(ours, &holder);
        if (waited_ms >= ours->stale_ms)
            return REPRIEVE_OK;
        if (ours->give_up && ours->give_up())
            return rp_fail(REPRIEVE_STOPPED, "stopped while waiting for %s", owner->directory);
        if (!told && waited_ms > RP_OWNER_BEAT_MS + RP_SECOND_MS) {
            rp_log("the last run in %s is silent; taking over if it stays so for %" PRId64 " s",
                   owner->directory, ours->stale_ms / RP_SECOND_MS);
            told = true;
        }
        struct timespec pause = rp_timespec(POLL_MS);
        nanosleep(&pause, NULL);
    }
}

static reprieve_status place_bid(const claim *ours)
{
    if (mkdir(ours->bid.text, 0777))
        return rp_fail_errno("cannot create %s", ours->bid.text);
    json_t *content = rp_identity_encode(&ours->owner->self);
    reprieve_status status =
        rp_write_json(rp_join(ours->bid.text, RP_OWNER_FILE).text, content, 0666, false);
    json_decref(content);
    return status;
}

static void withdraw_bid(const claim *ours)
{
    unlink(rp_join(ours->bid.text, RP_OWNER_FILE).text);
    rmdir(ours->bid.text);
}

static bool means_a_rival_won(int number)
{
    return number == ENOENT || number == ESTALE || number == EEXIST || number == ENOTEMPTY;
}

static reprieve_status try_to_win(const claim *ours, bool *outrun)
{
    rp_owner *owner = ours->owner;
    uint64_t newest;
    reprieve_status status = place_bid(ours);
    *outrun = status && means_a_rival_won(errno);
    if (status || (status = rp_epoch_find_newest(owner->directory, &newest)) ||
        (status = wait_until_free(ours, newest)))
        return status;

    owner->epoch = newest + 1;
    rp_epoch_path(owner->folder.text, owner->directory, owner->epoch);
    if (!rename(ours->bid.text, owner->folder.text))
        return REPRIEVE_OK;
    int number = errno;
    /* NFS can report a rename as failed that it has carried out. */
    if (!rp_owner_check(owner))
        return REPRIEVE_OK;
    errno = number;
    *outrun = means_a_rival_won(number);
    return rp_fail_errno("cannot create %s", owner->folder.text);
}

static reprieve_status win_epoch(const claim *ours)
{
    if (mkdir(ours->private.text, 0777) && errno != EEXIST)
        return rp_fail_errno("cannot create %s", ours->private.text);
    reprieve_status status = REPRIEVE_OK;
    bool outrun = true;
    for (int attempt = 0; outrun && attempt < ATTEMPTS_MAX; attempt++)
        if ((status = try_to_win(ours, &outrun)))
            withdraw_bid(ours);
    return status;
}

static reprieve_status fence_older_epochs(const claim *ours)
{
    rp_owner *owner = ours->owner;
    reprieve_status status = rp_trash_add_all(owner, ours->private.text, CLAIM_PREFIX);
    if (status)
        return status;
    DIR *entries = opendir(ours->private.text);
    for (const char *name; !status && (name = rp_next_name(entries));) {
        uint64_t epoch = rp_epoch_number(name);
        if (epoch && epoch < owner->epoch)
            status = rp_trash_add(owner, rp_join(ours->private.text, name).text);
    }
    if (!status && errno)
        status = rp_fail_errno("cannot list %s", ours->private.text);
    rp_close_folder(entries);
    return status ? status : rp_owner_check(owner);
}

static reprieve_status take_over(const claim *ours)
{
    rp_owner *owner = ours->owner;
    reprieve_status status = rp_owner_explain(owner, fence_older_epochs(ours));
    if (status)
        return status;
    rp_trash_empty(owner);
    rp_trash_empty_commits(owner);
    rp_mend_latest(owner, NULL);
    owner->claimed_ms = rp_now_ms();
    return REPRIEVE_OK;
}

reprieve_status rp_owner_claim_within(rp_owner **owner, const char *directory, const rp_job *job,
                                      bool (*give_up)(void), int64_t stale_ms)
{
    *owner = NULL;
    if (strlen(directory) >= RP_DIRECTORY_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "the directory's path is too long; choose a shorter one");
    claim ours = {.owner = calloc(1, sizeof(rp_owner)),
                  .private = rp_join(directory, RP_PRIVATE_FOLDER),
                  .give_up = give_up,
                  .stale_ms = stale_ms};
    if (!ours.owner)
        return rp_fail_memory();
    RP_COPY(ours.owner->directory, directory);
    ours.owner->self = rp_identity_of_self(job);
    RP_FORMAT(ours.bid.text, "%s/" CLAIM_PREFIX "%llx", ours.private.text,
              (unsigned long long)ours.owner->self.token);

    reprieve_status status = win_epoch(&ours);
    if (status)
        free(ours.owner);
    else if ((status = take_over(&ours)))
        rp_owner_release(ours.owner);
    else
        *owner = ours.owner;
    return status;
}

reprieve_status rp_owner_claim(rp_owner **owner, const char *directory, const rp_job *job,
                               bool (*give_up)(void))
{
    return rp_owner_claim_within(owner, directory, job, give_up, RP_OWNER_STALE_MS);
}
