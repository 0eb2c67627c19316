#include "run/clerk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "base/reason.h"
#include "base/text.h"
#include "base/thread.h"
#include "journal/journal.h"
#include "run/notices.h"
#include "run/requests.h"
#include "run/status.h"
#include "settings/quantity.h"
#include "store/commit.h"

#define PROGRESS_EVERY_MS RP_MINUTE_MS

typedef struct queued {
    rp_chore chore;
    struct queued *prev, *next;
} queued;

struct rp_clerk {
    rp_clerk_setup setup;
    const char *directory;
    int journal;
    bool has_strike; /* this run counts as one, unless it commits or ends blamelessly */
    bool save_requested;
    int64_t polled_ms;
    int64_t beat_ms;
    json_int_t recorded_step; /* the furthest that the journal knows of */
    int64_t progress_due_ms;
    pthread_t thread;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    queued *chores;
    json_t *status;
    bool quitting;
};

int rp_open_journal_folder(const char *directory)
{
    char path[PATH_MAX];
    RP_FORMAT(path, "%s/journal", directory);
    mkdir(path, 0777);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static json_t *job_fields(const rp_job *job)
{
    json_t *fields = json_object();
    if (job->id != RP_NONE) {
        json_object_set_new(fields, "job", json_integer(job->id));
        json_object_set_new(fields, "restarts", json_integer(job->restarts));
    }
    if (job->array_task != RP_NONE) {
        json_object_set_new(fields, "array", json_integer(job->array_id));
        json_object_set_new(fields, "array_task", json_integer(job->array_task));
    }
    return fields;
}

static json_t *step_fields(const rp_message *about)
{
    return json_pack("{sIss}", "step", (json_int_t)about->step, "reasons",
                     rp_name_reasons(about->reasons).text);
}

static void remember(rp_clerk *clerk)
{
    rp_history history = clerk->setup.history;
    history.strikes += clerk->has_strike;
    rp_history_write(clerk->setup.owner, clerk->directory, &history);
}

/* Housekeeping may fail and training go on, unless another run has taken the directory. */
static void check(rp_clerk *clerk, reprieve_status status)
{
    if (status == REPRIEVE_ERR_OWNED) {
        rp_message over = rp_report(RP_OVER, status);
        clerk->setup.report(clerk->setup.context, &over);
    } else if (status < 0) {
        rp_journal_announce(clerk->journal, "warning", NULL, "%s", rp_error());
    }
}

static void commit(rp_clerk *clerk, const rp_chore *chore)
{
    const rp_message *begin = &chore->about;
    rp_manifest manifest = {.step = begin->step,
                            .ranks = clerk->setup.launch->ranks,
                            .finished = begin->reasons & RP_FINISH,
                            .notes = job_fields(&clerk->setup.launch->job),
                            .shards = chore->shards};
    RP_COPY(manifest.tag, begin->text);
    json_object_set_new(manifest.notes, "reasons",
                        json_string(rp_name_reasons(begin->reasons).text));
    char name[RP_COMMIT_NAME_MAX];
    reprieve_status status = rp_commit_staged(clerk->setup.owner, begin->serial, &manifest, name);
    rp_message saved = rp_report(RP_SAVED, status);
    saved.step = begin->step;
    saved.serial = begin->serial;
    if (!status)
        RP_COPY(saved.text, name);
    if (status == REPRIEVE_ERR_OWNED)
        check(clerk, status);
    clerk->setup.report(clerk->setup.context, &saved);
    json_decref(manifest.notes);
}

static void settle(rp_clerk *clerk, const rp_chore *chore)
{
    const rp_message *saved = &chore->about;
    json_t *fields = step_fields(saved);
    char line[RP_ANSWER_MAX];
    if (saved->status < 0) {
        RP_FORMAT(line, "could not save step %" PRIu64 ": %s", saved->step, saved->text);
        rp_journal_announce(clerk->journal, "save_failed", fields, "%s", line);
        rp_discard_staged(clerk->setup.owner, saved->step, saved->serial);
        clerk->beat_ms = 0; /* the cause may be that another run has taken over */
    } else {
        RP_FORMAT(line, "saved step %" PRIu64 " as %s, in %s", saved->step, saved->text,
                  rp_show_duration(chore->took_ms).text);
        json_object_set_new(fields, "name", json_string(saved->text));
        json_object_set_new(fields, "took_ms", json_integer(chore->took_ms));
        json_object_set_new(fields, "held_ms", json_integer(chore->held_ms));
        json_object_set_new(fields, "tagged", json_boolean(rp_is_tagged(saved->serial)));
        if (saved->reasons & (RP_STOP_REASONS | RP_REQUEST))
            rp_journal_announce(clerk->journal, "save", fields, "%s", line);
        else
            rp_journal_record(clerk->journal, "save", fields);
    }
    if (clerk->save_requested && saved->reasons & (RP_STOP_REASONS | RP_REQUEST | RP_CLOSE)) {
        rp_requests_answer(clerk->directory, clerk->setup.owner, RP_REQUEST, saved->status, line);
        clerk->save_requested = false;
    }
    if (saved->status < 0 || rp_is_tagged(saved->serial))
        return;
    clerk->has_strike = false;
    clerk->setup.history.strikes = 0;
    clerk->setup.history.stop_ms = saved->ms;
    remember(clerk);
    check(clerk, rp_prune(clerk->setup.owner, &clerk->setup.launch->settings.value[RP_SET_KEEP]));
}

static void carry_out(rp_clerk *clerk, const rp_chore *chore)
{
    switch (chore->kind) {
    case RP_CHORE_ANNOUNCE:
        rp_journal_announce(clerk->journal, chore->event, step_fields(&chore->about), "%s",
                            chore->about.text);
        break;
    case RP_CHORE_RECORD:
        clerk->recorded_step = (json_int_t)chore->about.step;
        rp_journal_record(clerk->journal, chore->event,
                          json_pack("{sIsI}", "step", clerk->recorded_step, "took_ms",
                                    (json_int_t)chore->took_ms));
        break;
    case RP_CHORE_SET_ASIDE:
        check(clerk, rp_set_aside(clerk->setup.owner, chore->about.text));
        break;
    case RP_CHORE_COMMIT:
        commit(clerk, chore);
        break;
    case RP_CHORE_SETTLE:
        settle(clerk, chore);
        break;
    }
}

/* A run that is killed leaves no other record of how far it got. */
static void publish_status(rp_clerk *clerk, json_t *status)
{
    json_int_t step = json_integer_value(json_object_get(status, "step"));
    if (step > clerk->recorded_step && rp_now_ms() >= clerk->progress_due_ms) {
        clerk->recorded_step = step;
        clerk->progress_due_ms = rp_now_ms() + PROGRESS_EVERY_MS;
        rp_journal_record(clerk->journal, "progress", json_pack("{sI}", "step", step));
    }
    json_t *job = job_fields(&clerk->setup.launch->job);
    json_object_update(status, job);
    json_decref(job);
    rp_status_write(clerk->directory, rp_owner_epoch(clerk->setup.owner), status);
}

static void make_rounds(rp_clerk *clerk)
{
    int64_t now_ms = rp_now_ms();
    if (now_ms >= clerk->beat_ms + RP_OWNER_BEAT_MS) {
        clerk->beat_ms = now_ms;
        reprieve_status status = rp_owner_beat(clerk->setup.owner);
        if (status == REPRIEVE_ERR_OWNED)
            check(clerk, status);
    }
    if (now_ms < clerk->polled_ms + RP_REQUESTS_POLL_MS)
        return;
    clerk->polled_ms = now_ms;
    if (rp_requests_take(clerk->directory, clerk->setup.owner, RP_STOP))
        rp_notices_post(RP_STOP);
    /* One batch at a time, so that no answer names a save that began before its request. */
    if (!clerk->save_requested &&
        rp_requests_take(clerk->directory, clerk->setup.owner, RP_REQUEST)) {
        clerk->save_requested = true;
        rp_notices_post(RP_REQUEST);
    }
}

static void *serve(void *argument)
{
    rp_clerk *clerk = argument;
    pthread_mutex_lock(&clerk->lock);
    while (clerk->chores || !clerk->quitting) {
        if (!clerk->chores)
            rp_wait_until(&clerk->changed, &clerk->lock, clerk->polled_ms + RP_REQUESTS_POLL_MS);
        queued *next = clerk->chores;
        if (next)
            DL_DELETE(clerk->chores, next);
        json_t *status = next ? NULL : clerk->status; /* a commit never waits behind it */
        if (status)
            clerk->status = NULL;
        pthread_mutex_unlock(&clerk->lock);
        if (next) {
            carry_out(clerk, &next->chore);
            free(next->chore.shards);
            free(next);
        }
        if (status)
            publish_status(clerk, status);
        json_decref(status);
        make_rounds(clerk);
        pthread_mutex_lock(&clerk->lock);
    }
    pthread_mutex_unlock(&clerk->lock);
    return NULL;
}

bool rp_clerk_assign(rp_clerk *clerk, const rp_chore *chore)
{
    queued *entry = malloc(sizeof *entry);
    if (!entry) {
        free(chore->shards);
        return false;
    }
    entry->chore = *chore;
    pthread_mutex_lock(&clerk->lock);
    DL_APPEND(clerk->chores, entry);
    pthread_cond_signal(&clerk->changed);
    pthread_mutex_unlock(&clerk->lock);
    return true;
}

void rp_clerk_post_status(rp_clerk *clerk, json_t *status)
{
    pthread_mutex_lock(&clerk->lock);
    json_decref(clerk->status);
    clerk->status = status;
    pthread_mutex_unlock(&clerk->lock);
}

static void record_open(rp_clerk *clerk)
{
    const rp_launch *launch = clerk->setup.launch;
    int folder = rp_open_journal_folder(clerk->directory);
    clerk->journal = rp_journal_open(folder, "run");
    if (folder >= 0)
        close(folder);
    json_t *fields = job_fields(&launch->job);
    json_object_set_new(fields, "epoch",
                        json_integer((json_int_t)rp_owner_epoch(clerk->setup.owner)));
    json_object_set_new(fields, "ranks", json_integer(launch->ranks));
    json_object_set_new(fields, "node", rp_json_text(launch->job.node));
    rp_journal_record(clerk->journal, "open", fields);
    remember(clerk);
}

static void free_clerk(rp_clerk *clerk)
{
    if (clerk->journal >= 0)
        close(clerk->journal);
    json_decref(clerk->status);
    pthread_cond_destroy(&clerk->changed);
    pthread_mutex_destroy(&clerk->lock);
    free(clerk);
}

reprieve_status rp_clerk_start(rp_clerk **clerk, const rp_clerk_setup *setup)
{
    rp_clerk *made = malloc(sizeof *made);
    if (!made)
        return rp_fail_memory();
    *made = (rp_clerk){.setup = *setup,
                       .directory = setup->launch->directory,
                       .has_strike = true,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .changed = PTHREAD_COND_INITIALIZER};
    record_open(made);
    reprieve_status status = rp_thread_start(&made->thread, "reprieve-clerk", serve, made);
    if (status)
        free_clerk(made);
    else
        *clerk = made;
    return status;
}

void rp_clerk_stop(rp_clerk *clerk, const rp_message *ending)
{
    if (!clerk)
        return;
    pthread_mutex_lock(&clerk->lock);
    clerk->quitting = true;
    pthread_cond_signal(&clerk->changed);
    pthread_mutex_unlock(&clerk->lock);
    pthread_join(clerk->thread, NULL);

    if (clerk->has_strike && ending->status >= 0 && !(ending->reasons & RP_TIMELIMIT)) {
        clerk->has_strike = false;
        remember(clerk);
    }
    json_t *fields = step_fields(ending);
    json_object_set_new(fields, "message", rp_json_text(ending->text));
    const char *outcome = ending->status == REPRIEVE_STOPPED ? "stopped" : "closed";
    json_object_set_new(fields, "outcome", json_string(ending->status < 0 ? "failed" : outcome));
    rp_journal_record(clerk->journal, "close", fields);
    rp_requests_answer(clerk->directory, clerk->setup.owner, RP_REQUEST, ending->status,
                       ending->text);
    rp_requests_answer(clerk->directory, clerk->setup.owner, RP_STOP, ending->status, ending->text);
    free_clerk(clerk);
}
