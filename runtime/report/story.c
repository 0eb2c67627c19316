/* Puts the runs in order, and works out what no one of them could know. Clocks of different nodes
 * decide only the gaps between runs. */
#include "report/story.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/reason.h"
#include "base/text.h"
#include "store/epoch.h"

#define SKEW_MAX_MS RP_DAY_MS
#define WATCH_MS (RP_OWNER_BEAT_MS + 2 * RP_SECOND_MS)
#define WATCH_POLL_US 100000

static int by_time(const void *left, const void *right)
{
    const rp_chapter *one = left, *other = right;
    return one->opened_ms != other->opened_ms ? RP_COMPARE(one->opened_ms, other->opened_ms)
                                              : RP_COMPARE(one->file, other->file);
}

static int by_epoch(const void *left, const void *right)
{
    const rp_chapter *one = left, *other = right;
    return RP_COMPARE(one->epoch, other->epoch);
}

/* Epochs start again where someone has deleted the private folder. */
static void put_in_order(rp_story *story)
{
    qsort(story->runs, story->count, sizeof *story->runs, by_epoch);
    bool distinct = story->runs[0].epoch != RP_NONE;
    for (size_t i = 1; distinct && i < story->count; i++)
        distinct = story->runs[i].epoch != story->runs[i - 1].epoch;
    if (!distinct)
        qsort(story->runs, story->count, sizeof *story->runs, by_time);
}

/* The job's restart that it names, if any; and among those the last that had opened by then. */
static rp_chapter *subject_of(rp_story *story, const rp_record *remark)
{
    int64_t job = rp_record_number(remark, "job"), restarts = rp_record_number(remark, "restarts");
    rp_chapter *named = NULL, *earlier = story->runs;
    for (rp_chapter *run = story->runs; run < story->runs + story->count; run++) {
        bool had_opened = run->opened_ms <= remark->time_ms;
        if (job != RP_NONE && run->job == job && run->restarts == restarts &&
            (!named || had_opened))
            named = run;
        if (had_opened)
            earlier = run;
    }
    return named ? named : earlier;
}

static rp_record remark_at(const rp_story *story, size_t index)
{
    rp_record remark = {.fields = json_array_get(story->remarks, index)};
    remark.event = rp_record_text(&remark, "event");
    remark.time_ms = rp_record_number(&remark, "time_ms");
    return remark;
}

static void take_remark(rp_story *story, const rp_record *remark)
{
    rp_chapter *run = subject_of(story, remark);
    bool is_requeue = rp_record_is(remark, "requeue") || rp_record_is(remark, "requeued");
    bool is_named = run->job != RP_NONE && run->job == rp_record_number(remark, "job") &&
                    run->restarts == rp_record_number(remark, "restarts");
    if (is_named) {
        run->reasons |= rp_record_reasons(remark, "cause");
        run->requeued |= is_requeue;
        /* Rank 0 cannot record its own death. */
        run->failed |= !run->closed && run->reasons & RP_FAILURE;
    }
    char line[96];
    if (rp_record_is(remark, "rollback")) {
        RP_FORMAT(line, "rolled back to step %" PRId64, rp_record_number(remark, "step"));
        rp_chapter_note(run, line);
    } else if (!is_requeue && !rp_record_is(remark, "notice")) {
        rp_chapter_note(run, rp_record_text(remark, "message"));
    }
}

/* A heartbeat that looks old may only come from a slow clock, so that one is watched. */
static bool is_alive(const char *directory, const rp_chapter *run)
{
    if (run->closed || run->epoch == RP_NONE)
        return false;
    rp_holder first = rp_epoch_holder(directory, run->epoch);
    int64_t age_ms = llabs(rp_wall_ms() - first.beat.tv_sec * RP_SECOND_MS);
    if (!first.held || age_ms > SKEW_MAX_MS)
        return false;
    if (age_ms <= WATCH_MS)
        return true;
    for (int64_t end_ms = rp_now_ms() + WATCH_MS; rp_now_ms() < end_ms; usleep(WATCH_POLL_US)) {
        rp_holder now = rp_epoch_holder(directory, run->epoch);
        if (!now.held || now.beat.tv_sec != first.beat.tv_sec)
            return now.held;
    }
    return false;
}

static const char *name_ending(const rp_chapter *run)
{
    static const struct {
        uint32_t reason;
        const char *ending;
    } stops[] = {{RP_STOP, "asked to stop"},
                 {RP_PREEMPT, "preempted"},
                 {RP_TIMELIMIT, "time limit"},
                 {RP_SIGNAL, "signal"},
                 {RP_TERM, "SIGTERM"}};
    if (run->refused)
        return "could not start";
    if (run->failed)
        return "failed";
    if (!run->closed)
        return run->live ? "running" : "unknown";
    for (size_t i = 0; run->stopped && i < RP_COUNT(stops); i++)
        if (run->reasons & stops[i].reason)
            return stops[i].ending;
    return run->stopped ? "stopped" : run->lost_steps ? "quit" : "finished";
}

static bool was_rolled_back_to(const rp_story *story, int64_t step)
{
    for (size_t i = 0; i < json_array_size(story->remarks); i++) {
        rp_record remark = remark_at(story, i);
        if (rp_record_is(&remark, "rollback") && rp_record_number(&remark, "step") == step)
            return true;
    }
    return false;
}

/* `next` is the next run that got as far as a restore. */
static void count_steps(const rp_story *story, rp_chapter *run, const rp_chapter *next)
{
    if (run->first_step == RP_NONE)
        return;
    /* A kill can fall between a commit and its record. */
    if (next && !run->closed && next->first_step > run->saved.step) {
        run->saved = (rp_point){run->length_ms, next->first_step};
        run->reached_step = MAX(run->reached_step, next->first_step);
    }
    if (!run->live)
        run->lost_steps = run->reached_step - run->saved.step;
    if (!next || next->first_step >= run->saved.step)
        return;
    run->undone_steps = run->saved.step - next->first_step;
    run->undone_by = next->met_damage                              ? "damage"
                     : was_rolled_back_to(story, next->first_step) ? "rollback"
                                                                   : "missing checkpoints";
}

static void divide_time(rp_chapter *run)
{
    int64_t *spent = run->spent_ms;
    int64_t ready_ms = run->ready_at_ms == RP_NONE ? run->length_ms : run->ready_at_ms;
    int64_t winding_down_ms =
        run->stop_saved_at_ms == RP_NONE ? 0 : run->length_ms - run->stop_saved_at_ms;
    int64_t busy_ms = run->length_ms - ready_ms;
    spent[RP_LOADING] = ready_ms;
    spent[RP_SAVING] = MIN(run->held_ms + winding_down_ms, busy_ms);
    if (run->lost_steps)
        spent[RP_WASTED] = MIN(run->length_ms - run->saved.at_ms, busy_ms - spent[RP_SAVING]);
    spent[RP_WORKING] = busy_ms - spent[RP_SAVING] - spent[RP_WASTED];
}

static void measure_gap(rp_chapter *before, rp_chapter *run)
{
    int64_t gap_ms = run->opened_ms - before->heard_ms;
    bool is_restart =
        run->job != RP_NONE && run->job == before->job && run->restarts > before->restarts;
    before->requeued |= is_restart;
    run->skewed = gap_ms < 0;
    run->spent_ms[is_restart ? RP_QUEUED : RP_PAUSED] = MAX(gap_ms, 0);
    if (run->skewed)
        rp_chapter_note(run, "it opened before the previous run's last record: the nodes' clocks "
                             "differ, or the two overlapped");
}

static void add_to(int64_t *sum, int64_t more)
{
    *sum = MIN(*sum + more, RP_RECORD_NUMBER_MAX);
}

static void add_up(rp_story *story)
{
    story->lost_is_exact = true;
    for (const rp_chapter *run = story->runs; run < story->runs + story->count; run++) {
        add_to(&story->lost_steps, run->lost_steps);
        add_to(&story->undone_steps, run->undone_steps);
        story->saves += run->saves;
        story->lost_is_exact &= run->closed || run->live;
        for (rp_use use = 0; use < RP_USES; use++)
            add_to(&story->spent_ms[use], run->spent_ms[use]);
    }
}

reprieve_status rp_story_read(rp_story *story, const char *directory)
{
    reprieve_status status = rp_story_gather(story, directory);
    if (status)
        return status;
    if (!story->count)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "%s has no run in its journal; give the directory that the program opens",
                       directory);
    put_in_order(story);
    for (size_t i = 0; i < json_array_size(story->remarks); i++) {
        rp_record remark = remark_at(story, i);
        take_remark(story, &remark);
    }
    rp_chapter *last = &story->runs[story->count - 1];
    if ((last->live = !last->failed && is_alive(directory, last)))
        last->length_ms += MAX(
            rp_epoch_holder(directory, last->epoch).beat.tv_sec * RP_SECOND_MS - last->heard_ms, 0);
    const rp_chapter *next = NULL;
    for (size_t i = story->count; i--;) {
        rp_chapter *run = &story->runs[i];
        count_steps(story, run, next);
        divide_time(run);
        run->ending = name_ending(run);
        if (i)
            measure_gap(run - 1, run);
        if (run->first_step != RP_NONE)
            next = run;
    }
    add_up(story);
    return REPRIEVE_OK;
}

void rp_story_free(rp_story *story)
{
    for (size_t i = 0; i < story->count; i++)
        json_decref(story->runs[i].notes);
    free(story->runs);
    json_decref(story->remarks);
}
