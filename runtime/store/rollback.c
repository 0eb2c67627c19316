#include "store/rollback.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/text.h"
#include "store/commit.h"
#include "store/trash.h"
#include "store/verify.h"

#define COPY_STRIDE (64 * RP_CHUNK)

typedef struct {
    rp_choice choice;
    const rp_job *job;
    rp_progress progress;
    rp_rollback *result;

    rp_owner *owner;
    int64_t beat_ms;
    rp_catalog catalog;
    const rp_commit *current; /* what a run would resume from, or NULL */
} rollback;

/* The first point to resume from that comes after `commit`, or the newest if that is NULL. */
static const rp_commit *resume_point_after(const rp_catalog *catalog, const rp_commit *commit)
{
    for (size_t i = commit ? commit - catalog->commits + 1 : 0; i < catalog->count; i++)
        if (!catalog->commits[i].damage && !*catalog->commits[i].manifest.tag)
            return &catalog->commits[i];
    return NULL;
}

static reprieve_status choose_previous(const rollback *work, const rp_commit **target)
{
    if (work->current && (*target = resume_point_after(&work->catalog, work->current)))
        return REPRIEVE_OK;
    return rp_fail(REPRIEVE_ERR_MISMATCH,
                   "%s has no earlier checkpoint to resume from; \"reprieve ls\" lists what it has",
                   work->owner->directory);
}

static reprieve_status choose(const rollback *work, const rp_commit **target)
{
    if (rp_choice_is_open(work->choice))
        return choose_previous(work, target);
    const rp_commit *unfit = NULL;
    for (size_t i = 0; i < work->catalog.count; i++) {
        *target = &work->catalog.commits[i];
        if (!rp_choice_allows(work->choice, *target))
            continue;
        if (!(*target)->damage && (work->choice.tag || !*(*target)->manifest.tag))
            return REPRIEVE_OK;
        unfit = *target;
    }
    if (!unfit || (unfit->damage && work->choice.tag)) {
        rp_choice_missing(work->choice, work->owner->directory, &work->catalog);
        return REPRIEVE_ERR_MISMATCH;
    }
    if (unfit->damage)
        return rp_fail(REPRIEVE_ERR_DAMAGED, "%s; choose another checkpoint", unfit->damage);
    return rp_fail(REPRIEVE_ERR_USAGE,
                   "%s has the tag \"%s\", so it may be from the middle of a step; to resume from "
                   "it all the same, choose it by that tag",
                   unfit->name, unfit->manifest.tag);
}

/* A batch script runs again at each requeue, so a job leaves a note of each rollback before it
 * makes it. The note names the point to resume from that is about to be given up. */
static rp_path note_path(const rollback *work)
{
    const char *tag = work->choice.tag ? work->choice.tag : "";
    rp_path path;
    RP_FORMAT(path.text, "%s/" RP_PRIVATE_FOLDER "/rollback-%" PRId64 "-%" PRId64 "-",
              work->owner->directory, work->job->id, work->choice.step + 1);
    for (size_t i = 0; tag[i] && i < RP_TAG_MAX; i++)
        RP_APPEND(path.text, "%02x", (unsigned char)tag[i]);
    return path;
}

static json_int_t current_time_ms(const rollback *work)
{
    return work->current ? work->current->manifest.time_ms : 0;
}

static json_int_t current_sequence(const rollback *work)
{
    return work->current ? (json_int_t)work->current->manifest.sequence : 0;
}

static reprieve_status read_note(const rollback *work, bool *already_done)
{
    if (work->job->id == RP_NONE)
        return REPRIEVE_OK;
    json_t *note;
    struct stat info;
    reprieve_status status = rp_read_object(note_path(work).text, &note, &info);
    json_int_t restarts, sequence, time_ms;
    *already_done = !status &&
                    !json_unpack(note, "{sI sI sI}", "restarts", &restarts, "sequence", &sequence,
                                 "time_ms", &time_ms) &&
                    restarts < work->job->restarts &&
                    (sequence != current_sequence(work) || time_ms != current_time_ms(work));
    json_decref(note);
    return status == REPRIEVE_ERR_DAMAGED ? REPRIEVE_OK : status;
}

static reprieve_status leave_note(const rollback *work)
{
    if (work->job->id == RP_NONE)
        return REPRIEVE_OK;
    json_t *note = json_pack("{sI sI sI}", "restarts", (json_int_t)work->job->restarts, "sequence",
                             current_sequence(work), "time_ms", current_time_ms(work));
    rp_path draft = rp_join(work->owner->folder.text, "rollback");
    reprieve_status status = rp_write_json(draft.text, note, 0666, true);
    json_decref(note);
    if (!status && rename(draft.text, note_path(work).text))
        status = rp_fail_errno("cannot rename %s", draft.text);
    return status ? status
                  : rp_sync_folder(rp_join(work->owner->directory, RP_PRIVATE_FOLDER).text);
}

/* If another run takes over all the same, the next change fails. */
static void stay_owner(void *context, uint64_t done, uint64_t total)
{
    rollback *work = context;
    if (rp_now_ms() >= work->beat_ms + RP_OWNER_BEAT_MS) {
        work->beat_ms = rp_now_ms();
        rp_owner_beat(work->owner);
    }
    rp_progress_report(work->progress, done, total);
}

static reprieve_status copy_file(rollback *work, const char *from, const char *to)
{
    int source;
    struct stat info;
    reprieve_status status = rp_open_stored(from, &source, &info);
    if (status)
        return status;
    int copy = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    off_t at = 0;
    while (copy >= 0 && at < info.st_size && sendfile(copy, source, &at, COPY_STRIDE) > 0)
        stay_owner(work, at, info.st_size);
    if (copy < 0 || at < info.st_size || fdatasync(copy))
        status = rp_fail_errno("cannot write %s", to);
    if (copy >= 0 && close(copy) && !status)
        status = rp_fail_errno("cannot write %s", to);
    close(source);
    return status;
}

/* The tagged commit stays as it is, and its twin is pruned like any other. */
static reprieve_status commit_twin(rollback *work, const rp_commit *tagged)
{
    rp_owner *owner = work->owner;
    rp_manifest twin = tagged->manifest;
    rp_path folder = rp_join(owner->directory, tagged->name);
    char staging[PATH_MAX];
    rp_staging_path(staging, owner->directory, owner->epoch, twin.step, 0);
    if (mkdir(staging, 0777))
        return rp_fail_errno("cannot create %s", staging);
    reprieve_status status = REPRIEVE_OK;
    for (uint32_t rank = 0; !status && rank < twin.ranks; rank++) {
        rp_path from = rp_join(folder.text, rp_shard_name(rank).text);
        rp_path to = rp_join(staging, rp_shard_name(rank).text);
        if (linkat(AT_FDCWD, from.text, AT_FDCWD, to.text, AT_SYMLINK_FOLLOW))
            status = copy_file(work, from.text, to.text);
    }
    *twin.tag = '\0';
    twin.finished = false;
    json_object_set_new(twin.notes, "reasons", json_string("rollback"));
    return status ? status : rp_commit_staged(owner, 0, &twin, work->result->name);
}

static reprieve_status set_aside(const rollback *work, const rp_commit *commit)
{
    reprieve_status status = rp_trash_set_aside(work->owner, commit->name, RP_ASIDE_ROLLED_BACK);
    if (!status)
        json_array_append_new(work->result->set_aside, json_string(commit->name));
    return status;
}

/* The current point to resume from goes last, so that one rename decides. */
static reprieve_status switch_to(rollback *work, const rp_commit *target)
{
    reprieve_status status = leave_note(work);
    for (const rp_commit *newer = work->catalog.commits; !status && newer < target; newer++)
        if (newer != work->current)
            status = set_aside(work, newer);
    if (status || (status = rp_sync_folder(work->owner->directory)))
        return status;
    if (*target->manifest.tag)
        status = commit_twin(work, target);
    if (!status && work->current && work->current < target)
        status = set_aside(work, work->current);
    rp_mend_latest(work->owner, NULL);
    return status ? status : rp_sync_folder(work->owner->directory);
}

static void report_point(const rollback *work, const rp_commit *commit)
{
    RP_COPY(work->result->name, commit ? commit->name : "");
    work->result->step = commit ? commit->manifest.step : 0;
}

static reprieve_status roll_back_as_owner(rollback *work)
{
    const char *directory = work->owner->directory;
    reprieve_status status = rp_catalog_refresh(directory, &work->catalog);
    work->current = resume_point_after(&work->catalog, NULL);
    report_point(work, work->current);
    if (status || (status = read_note(work, &work->result->repeated)) || work->result->repeated)
        return status;

    const rp_commit *target;
    if ((status = choose(work, &target)))
        return status;
    status =
        rp_verify_folder(rp_join(directory, target->name).text, (rp_progress){stay_owner, work});
    if (status)
        return rp_fail(status, "cannot go back to %s: %s", target->name, rp_error());
    report_point(work, target);
    return rp_owner_explain(work->owner, switch_to(work, target));
}

reprieve_status rp_roll_back(const char *directory, rp_choice choice, const rp_job *job,
                             rp_progress progress, rp_rollback *result)
{
    *result = (rp_rollback){.set_aside = json_array()};
    rollback work = {choice, job, progress, result, .beat_ms = rp_now_ms()};
    rp_path absolute;
    if (!realpath(directory, absolute.text))
        return rp_fail_errno("cannot open %s", directory);
    /* A claim would leave its traces in a directory that was named by mistake. */
    reprieve_status status = rp_catalog_read(absolute.text, &work.catalog);
    if (!status && !work.catalog.count)
        status = rp_choice_missing(choice, directory, &work.catalog);
    if (!status && !(status = rp_owner_claim(&work.owner, absolute.text, job, NULL)))
        status = roll_back_as_owner(&work);
    rp_owner_release(work.owner);
    rp_catalog_free(&work.catalog);
    return status;
}
