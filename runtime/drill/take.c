/* One start of the program, watched through the files that its run writes. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "drill/brood.h"
#include "drill/stage.h"
#include "journal/reader.h"
#include "settings/quantity.h"
#include "store/owner.h"
#include "store/redirect.h"

#define COMMITS_KEPT 2
#define JOURNAL_POLL_MS RP_SECOND_MS
#define LAST_WORDS_MS RP_MINUTE_MS /* for a program whose run has failed to say why, and exit */

typedef struct {
    rp_stage *stage;
    rp_cue cue;
    rp_take *take;
    int64_t began_wall_ms;
    pid_t child;
    bool exited;
    bool ended; /* by the drill */
    int wait_status;
    bool opened, moved_on;
    rp_catalog catalog;
} watch;

static reprieve_status give_orders(const rp_stage *stage, rp_cue cue)
{
    rp_settings settings;
    rp_settings_init(&settings);
    char every[48], hang[48], words[RP_SETTINGS_TEXT_MAX];
    RP_FORMAT(every, "every=%" PRId64 "steps", cue.every);
    RP_FORMAT(hang, "hang=%" PRId64 "ms", stage->timeout_ms);
    reprieve_status status =
        rp_settings_assign(&settings, cue.every < RP_NO_LIMIT ? every : "every=off", RP_FROM_FLAG);
    if (status || (status = rp_settings_assign(&settings, "keep=all", RP_FROM_FLAG)) ||
        (status = rp_settings_assign(&settings, hang, RP_FROM_SITE)))
        return status;
    rp_settings_encode(&settings, words);
    rp_path path = rp_join(stage->scratch.text, RP_DRILL_ORDERS);
    json_t *orders = json_pack("{ss}", "settings", words);
    unlink(path.text);
    status = rp_write_json(path.text, orders, 0600, false);
    json_decref(orders);
    return status;
}

static reprieve_status blame_program(watch *play, reprieve_status status)
{
    play->stage->program_failed = true;
    return status;
}

static bool has_commits(const char *directory)
{
    rp_catalog catalog;
    bool found = !rp_catalog_read(directory, &catalog) && catalog.count;
    rp_catalog_free(&catalog);
    return found;
}

static reprieve_status meet_rank(watch *play, const char *twin)
{
    rp_stage *stage = play->stage;
    if (!*stage->twin.text) {
        RP_COPY(stage->twin.text, twin);
        play->take->saw_real = has_commits(rp_stage_real(stage));
    }
    bool is_same = !strcmp(twin, stage->twin.text);
    if (!is_same && !play->opened)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "the program opened %.300s, and at its next start another directory, so it "
                       "would never resume; keep times and random names out of that path",
                       rp_stage_real(stage));
    play->opened = true;
    play->moved_on |= !is_same;
    stage->has_other_runs |= !is_same;
    return REPRIEVE_OK;
}

/* Goes through the ranks that have opened a run, and sends each `signal`, unless that is 0. */
static reprieve_status visit_ranks(watch *play, FILE *opened, int signal, bool *signalled)
{
    reprieve_status status = REPRIEVE_OK;
    char *entry = NULL, *twin;
    size_t room;
    rewind(opened);
    for (ssize_t length;
         !status && (length = getdelim(&entry, &room, '\0', opened)) > 0 && !entry[length - 1];) {
        pid_t pid = (pid_t)strtol(entry, &twin, 10);
        status = *twin ? meet_rank(play, twin + 1) : REPRIEVE_OK;
        if (signal)
            *signalled |= rp_brood_signal(pid, signal);
    }
    free(entry);
    return status;
}

static reprieve_status take_record(void *context, const rp_record *record)
{
    watch *play = context;
    if (rp_record_is(record, "start") && play->take->began_at == RP_NONE)
        play->take->began_at = rp_record_number(record, "step");
    if (rp_record_is(record, "save_failed"))
        return rp_fail(REPRIEVE_ERR_SYSTEM, "the program %s", rp_record_text(record, "message"));
    /* No warden is there to kill a rank that is stuck. The drill's own kills are failures too. */
    bool is_stuck = rp_record_is(record, "failure") && !play->ended &&
                    record->time_ms >= play->began_wall_ms &&
                    rp_wall_ms() - record->time_ms > MIN(play->stage->timeout_ms, LAST_WORDS_MS);
    if (is_stuck)
        return blame_program(play, rp_fail(REPRIEVE_ERR_PEER,
                                           "the program is stuck: %s; --timeout allows longer",
                                           rp_record_text(record, "message")));
    return REPRIEVE_OK;
}

static reprieve_status read_journal(watch *play)
{
    const char *twin = play->stage->twin.text;
    return !play->opened || access(twin, F_OK)
               ? REPRIEVE_OK
               : rp_journal_read(twin, take_record, play, &(size_t){0});
}

/* The run prunes nothing, lest it take the target away before that is seen. */
static void look_at_commits(watch *play)
{
    if (!play->opened || rp_catalog_refresh(play->stage->twin.text, &play->catalog))
        return;
    size_t passed = 0;
    for (size_t i = 0; i < play->catalog.count; i++) {
        const rp_commit *commit = &play->catalog.commits[i];
        if (commit->damage || *commit->manifest.tag)
            continue;
        if (commit->manifest.step >= (uint64_t)play->cue.target)
            play->take->reached = true;
        else if (++passed > COMMITS_KEPT)
            rp_stage_drop(play->stage, commit);
    }
}

static reprieve_status judge_exit(watch *play)
{
    char how[64];
    if (WIFSIGNALED(play->wait_status))
        RP_FORMAT(how, "died of signal %d", WTERMSIG(play->wait_status));
    else
        RP_FORMAT(how, "exited with %d", WEXITSTATUS(play->wait_status));
    if (!play->opened)
        return blame_program(
            play, rp_fail(REPRIEVE_ERR_USAGE, "the program %s and never opened a run", how));
    return play->wait_status
               ? blame_program(play, rp_fail(REPRIEVE_ERR_PEER, "the program %s", how))
               : REPRIEVE_OK;
}

static reprieve_status await_target(watch *play, FILE *opened)
{
    int64_t began_ms = rp_now_ms(), journal_ms = began_ms;
    while (!rp_brood_pause()) {
        play->exited = rp_brood_reap(play->child, &play->wait_status);
        reprieve_status status = visit_ranks(play, opened, 0, NULL);
        look_at_commits(play);
        if (status || play->take->reached || play->take->saw_real || play->moved_on)
            return status;
        if (play->exited)
            return judge_exit(play);
        if (!play->opened && rp_now_ms() - began_ms > play->stage->timeout_ms)
            return blame_program(
                play, rp_fail(REPRIEVE_ERR_USAGE,
                              "the program has not opened a run within %s; --timeout allows longer",
                              rp_show_duration(play->stage->timeout_ms).text));
        if (rp_now_ms() - journal_ms > JOURNAL_POLL_MS) {
            journal_ms = rp_now_ms();
            if ((status = read_journal(play)))
                return status;
        }
    }
    return REPRIEVE_STOPPED;
}

/* Only the ranks get the signal, since launchers would cut their save short. */
static reprieve_status stop_ranks(watch *play, FILE *opened)
{
    const char *twin = play->stage->twin.text;
    bool signalled = false;
    reprieve_status status = visit_ranks(play, opened, SIGTERM, &signalled);
    int64_t end_ms = rp_now_ms() + play->stage->timeout_ms;
    while (!status && signalled && rp_epoch_is_held(twin, rp_epoch_newest(twin))) {
        rp_brood_reap(play->child, &play->wait_status);
        if (rp_brood_pause())
            return REPRIEVE_STOPPED;
        if (rp_now_ms() > end_ms)
            return blame_program(
                play,
                rp_fail(
                    REPRIEVE_ERR_PEER,
                    "the program has not stopped within %s of a SIGTERM; --timeout allows longer",
                    rp_show_duration(play->stage->timeout_ms).text));
    }
    return status;
}

reprieve_status rp_stage_play(rp_stage *stage, rp_cue cue, rp_take *take)
{
    *take = (rp_take){.began_at = RP_NONE};
    watch play = {.stage = stage, .cue = cue, .take = take, .began_wall_ms = rp_wall_ms()};
    RP_FORMAT(stage->output.text, "%s/output-%d.txt", stage->scratch.text, ++stage->starts);
    FILE *opened = fopen(rp_join(stage->scratch.text, RP_DRILL_OPENED).text, "w+e");
    if (!opened)
        return rp_fail_errno("cannot write in %s", stage->scratch.text);
    reprieve_status status = give_orders(stage, cue);
    if (!status && !(status = rp_brood_start(stage->command, stage->output.text, &play.child)))
        status = await_target(&play, opened);
    if (!status && take->reached && cue.gently && !play.exited)
        status = stop_ranks(&play, opened);
    play.ended = true;
    reprieve_status killed = rp_brood_kill();
    if (!status)
        status = killed ? killed : read_journal(&play);
    rp_catalog_free(&play.catalog);
    fclose(opened);
    return status;
}
