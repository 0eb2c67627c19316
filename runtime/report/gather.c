/* Boils each run's records down to a fixed size. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/reason.h"
#include "base/text.h"
#include "report/story.h"

/* Training does not go on beside these saves. */
#define LAST_SAVE (RP_STOP_REASONS | RP_CLOSE | RP_FINISH)

uint32_t rp_record_reasons(const rp_record *record, const char *key)
{
    uint32_t reasons;
    rp_parse_reasons(rp_record_text(record, key), &reasons);
    return reasons;
}

void rp_chapter_note(rp_chapter *run, const char *message)
{
    for (size_t i = 0; i < json_array_size(run->notes); i++)
        if (!strcmp(json_string_value(json_array_get(run->notes, i)), message))
            return;
    if (!*message)
        return;
    /* The first troubles and the last words are the ones that explain. */
    if (json_array_size(run->notes) == RP_NOTES_MAX) {
        json_array_remove(run->notes, RP_NOTES_MAX / 2);
        run->notes_left_out++;
    }
    json_array_append_new(run->notes, json_string(message));
}

static reprieve_status add_run(rp_story *story, const rp_record *open)
{
    if (powerof2(story->count)) {
        rp_chapter *runs = reallocarray(story->runs, MAX(2 * story->count, 1), sizeof *runs);
        if (!runs)
            return rp_fail_memory();
        story->runs = runs;
    }
    rp_chapter *run = &story->runs[story->count++];
    *run = (rp_chapter){.file = open->file,
                        .epoch = rp_record_number(open, "epoch"),
                        .job = rp_record_number(open, "job"),
                        .restarts = rp_record_number(open, "restarts"),
                        .array = rp_record_number(open, "array"),
                        .array_task = rp_record_number(open, "array_task"),
                        .ranks = rp_record_number(open, "ranks"),
                        .opened_ms = open->time_ms,
                        .heard_ms = open->time_ms,
                        .ready_at_ms = RP_NONE,
                        .stop_saved_at_ms = RP_NONE,
                        .first_step = RP_NONE,
                        .reached_step = RP_NONE,
                        .saved.step = RP_NONE,
                        .stride = 1,
                        .notes = json_array()};
    RP_COPY(run->node, rp_record_text(open, "node"));
    return run->notes ? REPRIEVE_OK : rp_fail_memory();
}

static int64_t plus(int64_t sum_ms, int64_t more_ms)
{
    return MIN(sum_ms + MAX(more_ms, 0), RP_RECORD_NUMBER_MAX);
}

static void plot_commit(rp_chapter *run)
{
    if (run->commits++ % run->stride)
        return;
    if (run->point_count == RP_POINTS_MAX) {
        for (size_t i = 0; i < RP_POINTS_MAX / 2; i++)
            run->points[i] = run->points[2 * i];
        run->point_count /= 2;
        run->stride *= 2;
    }
    run->points[run->point_count++] = run->saved;
}

static void take_save(rp_chapter *run, const rp_record *save, int64_t step)
{
    uint32_t reasons = rp_record_reasons(save, "reasons");
    run->saves++;
    run->held_ms =
        plus(run->held_ms, rp_record_number(save, reasons & LAST_SAVE ? "took_ms" : "held_ms"));
    if (json_is_true(json_object_get(save->fields, "tagged")) || step < 0)
        return;
    run->saved = (rp_point){run->length_ms, step};
    plot_commit(run);
    if (reasons & RP_STOP_REASONS)
        run->stop_saved_at_ms = run->length_ms;
}

static void take_start(rp_chapter *run, int64_t step)
{
    run->first_step = step;
    run->ready_at_ms = run->length_ms;
    run->saved = (rp_point){run->length_ms, step};
}

static void take_close(rp_chapter *run, const rp_record *close)
{
    const char *outcome = rp_record_text(close, "outcome");
    run->closed = true;
    run->stopped = !strcmp(outcome, "stopped");
    run->reasons |= rp_record_reasons(close, "reasons");
    /* Its message mostly repeats one that has explained the failure already. */
    if (!strcmp(outcome, "failed") && !run->failed && !run->refused)
        rp_chapter_note(run, rp_record_text(close, "message"));
    run->failed |= !strcmp(outcome, "failed");
}

static void take_trouble(rp_chapter *run, const rp_record *record)
{
    run->failed |= rp_record_is(record, "failure");
    run->refused |= rp_record_is(record, "refusal");
    run->met_damage |= rp_record_is(record, "damage");
    run->failed_saves += rp_record_is(record, "save_failed");
    rp_chapter_note(run, rp_record_text(record, "message"));
}

static void take_own(rp_chapter *run, const rp_record *record)
{
    run->length_ms = plus(run->length_ms, record->time_ms - run->heard_ms);
    run->heard_ms = record->time_ms;
    int64_t step = rp_record_number(record, "step");
    if (rp_record_is(record, "save"))
        take_save(run, record, step);
    else if (rp_record_is(record, "start") || rp_record_is(record, "ready"))
        take_start(run, step);
    else if (rp_record_is(record, "close"))
        take_close(run, record);
    else if (rp_record_is(record, "stop"))
        run->reasons |= rp_record_reasons(record, "reasons");
    else
        take_trouble(run, record);
    /* A stop names a step that lies ahead. */
    if (run->first_step != RP_NONE && !rp_record_is(record, "stop"))
        run->reached_step = MAX(run->reached_step, step);
}

static reprieve_status take(void *context, const rp_record *record)
{
    rp_story *story = context;
    if (rp_record_is(record, "open"))
        return add_run(story, record);
    if (!story->count || story->runs[story->count - 1].file != record->file)
        return json_array_append(story->remarks, record->fields) ? rp_fail_memory() : REPRIEVE_OK;
    take_own(&story->runs[story->count - 1], record);
    return REPRIEVE_OK;
}

reprieve_status rp_story_gather(rp_story *story, const char *directory)
{
    *story = (rp_story){.remarks = json_array()};
    return rp_journal_read(directory, take, story, &story->skipped_lines);
}
