#include "command/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/reason.h"
#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"
#include "command/printable.h"
#include "journal/journal.h"

static const rp_syntax syntax = {
    "jH", "DIRECTORY",
    "Tells what happened in DIRECTORY: each run, why it ended, the steps that it lost, and where\n"
    "the time went."};

static json_t *known(int64_t number)
{
    return number == RP_NONE ? json_null() : json_integer(number);
}

static json_t *with_times(json_t *object, const int64_t spent[RP_USES])
{
    static const char *const keys[RP_USES] = {
        [RP_LOADING] = "restoring_ms", [RP_WORKING] = "training_ms", [RP_WASTED] = "lost_ms",
        [RP_SAVING] = "saving_ms",     [RP_QUEUED] = "queued_ms",    [RP_PAUSED] = "paused_ms"};
    for (rp_use use = 0; use < RP_USES; use++)
        json_object_set_new(object, keys[use],
                            json_integer(spent[use] + (use == RP_WORKING ? spent[RP_WASTED] : 0)));
    return object;
}

static json_t *describe_run(const rp_chapter *run)
{
    json_t *facts =
        json_pack("{so so so so so so so so ss ss sb so so so so sb so ss? so so so}", "job",
                  known(run->job), "restarts", known(run->restarts), "array", known(run->array),
                  "array_task", known(run->array_task), "node", rp_json_text(run->node), "ranks",
                  known(run->ranks), "opened_ms", known(run->opened_ms), "closed_ms",
                  known(run->closed ? run->heard_ms : RP_NONE), "ending", run->ending, "reasons",
                  rp_name_reasons(run->reasons).text, "requeued", run->requeued, "first_step",
                  known(run->first_step), "reached_step", known(run->reached_step), "saved_step",
                  known(run->saved.step), "lost_steps", known(run->lost_steps), "lost_is_exact",
                  run->closed || run->live, "undone_steps", known(run->undone_steps), "undone_by",
                  run->undone_by, "saves", known(run->saves), "failed_saves",
                  known(run->failed_saves), "notes", rp_describe_notes(run));
    return with_times(facts, run->spent_ms);
}

static void print_json(const rp_story *story)
{
    json_t *runs = json_array();
    for (size_t i = 0; i < story->count; i++)
        json_array_append_new(runs, describe_run(&story->runs[i]));
    json_t *total = json_pack("{so sb so so}", "lost_steps", known(story->lost_steps),
                              "lost_is_exact", story->lost_is_exact, "undone_steps",
                              known(story->undone_steps), "saves", known(story->saves));
    rp_print_json(json_pack("{so so sI}", "runs", runs, "total", with_times(total, story->spent_ms),
                            "skipped_lines", (json_int_t)story->skipped_lines));
}

static void print_cell(const char *text, rp_column column, const int *widths)
{
    if (column == RP_COLUMNS - 1)
        puts(text);
    else
        printf("%*s  ", rp_column_is_text(column) ? -widths[column] : widths[column], text);
}

static void print_runs(const rp_story *story)
{
    int widths[RP_COLUMNS];
    for (rp_column column = 0; column < RP_COLUMNS; column++)
        widths[column] = (int)strlen(rp_column_titles[column]);
    for (size_t i = 0; i < story->count; i++) {
        rp_row row = rp_describe_run(story, i);
        for (rp_column column = 0; column < RP_COLUMNS; column++)
            widths[column] = MAX(widths[column], (int)strlen(row.cells[column].text));
    }
    for (rp_column column = 0; column < RP_COLUMNS; column++)
        print_cell(rp_column_titles[column], column, widths);
    for (size_t i = 0; i < story->count; i++) {
        rp_row row = rp_describe_run(story, i);
        for (rp_column column = 0; column < RP_COLUMNS; column++)
            print_cell(row.cells[column].text, column, widths);
        json_t *notes = rp_describe_notes(&story->runs[i]);
        for (size_t j = 0; j < json_array_size(notes); j++) {
            printf("%*s  - ", widths[0], "");
            rp_print_wrapped(widths[0] + 4, json_string_value(json_array_get(notes, j)));
        }
        json_decref(notes);
    }
}

static void print_totals(const rp_story *story)
{
    const int64_t *spent = story->spent_ms;
    printf("\n%zu run%s, %" PRId64 " save%s, %s step%s lost", story->count,
           story->count == 1 ? "" : "s", story->saves, story->saves == 1 ? "" : "s",
           rp_describe_loss(story->lost_steps, story->lost_is_exact).text,
           story->lost_steps == 1 ? "" : "s");
    if (story->lost_steps)
        printf(" (%s)", rp_describe_span(spent[RP_WASTED]).text);
    if (story->undone_steps)
        printf(", %" PRId64 " undone", story->undone_steps);
    printf("\ntraining %s, saving %s, restoring %s, queued %s\n",
           rp_describe_span(spent[RP_WORKING] + spent[RP_WASTED]).text,
           rp_describe_span(spent[RP_SAVING]).text, rp_describe_span(spent[RP_LOADING]).text,
           rp_describe_span(spent[RP_QUEUED]).text);
    if (story->skipped_lines)
        printf("torn or unreadable lines in the journal: %zu\n", story->skipped_lines);
}

int rp_report_main(int argc, char **argv)
{
    rp_arguments given = rp_parse_arguments(argc, argv, &syntax);
    rp_story story;
    reprieve_status status = rp_story_read(&story, given.directory);
    char absolute[PATH_MAX];
    if (!status && given.html) {
        rp_print_page(stdout, &story,
                      realpath(given.directory, absolute) ? absolute : given.directory);
    } else if (!status && given.json) {
        print_json(&story);
    } else if (!status) {
        print_runs(&story);
        print_totals(&story);
    }
    rp_story_free(&story);
    return rp_conclude(status);
}
