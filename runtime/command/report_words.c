#include <inttypes.h>
#include <time.h>

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "command/report.h"
#include "settings/quantity.h"

const char *const rp_column_titles[RP_COLUMNS] = {"RUN",      "JOB",    "OPENED", "FROM",
                                                  "TO",       "LOST",   "QUEUED", "RESTORING",
                                                  "TRAINING", "SAVING", "ENDED"};

bool rp_column_is_text(rp_column column)
{
    return column == RP_COLUMN_JOB || column == RP_COLUMN_OPENED || column == RP_COLUMN_ENDING;
}

rp_cell rp_describe_span(int64_t ms)
{
    rp_cell cell;
    if (ms >= 2 * RP_DAY_MS)
        RP_FORMAT(cell.text, "%" PRId64 "d%" PRId64 "h", ms / RP_DAY_MS,
                  ms % RP_DAY_MS / RP_HOUR_MS);
    else
        RP_COPY(cell.text, rp_show_duration(ms >= RP_HOUR_MS ? ms - ms % RP_MINUTE_MS : ms).text);
    return cell;
}

rp_cell rp_describe_time(int64_t wall_ms, bool with_seconds)
{
    time_t time = wall_ms / RP_SECOND_MS;
    struct tm local;
    rp_cell cell = {"?"};
    if (localtime_r(&time, &local))
        strftime(cell.text, sizeof cell.text, with_seconds ? "%F %T" : "%F %R", &local);
    return cell;
}

rp_cell rp_describe_loss(int64_t steps, bool exact)
{
    rp_cell cell;
    RP_FORMAT(cell.text, "%s%" PRId64, exact ? "" : "at least ", steps);
    return cell;
}

static rp_cell describe_number(int64_t number)
{
    rp_cell cell = {"-"};
    if (number != RP_NONE)
        RP_FORMAT(cell.text, "%" PRId64, number);
    return cell;
}

static rp_cell describe_job(const rp_chapter *run)
{
    rp_cell cell = describe_number(run->array_task == RP_NONE ? run->job : run->array);
    if (run->array_task != RP_NONE)
        RP_APPEND(cell.text, "_%" PRId64, run->array_task);
    return cell;
}

rp_row rp_describe_run(const rp_story *story, size_t index)
{
    const rp_chapter *run = &story->runs[index];
    const int64_t *spent = run->spent_ms;
    rp_row row = {{
        [RP_COLUMN_RUN] = describe_number((int64_t)index + 1),
        [RP_COLUMN_JOB] = describe_job(run),
        [RP_COLUMN_OPENED] = rp_describe_time(run->opened_ms, false),
        [RP_COLUMN_FROM] = describe_number(run->first_step),
        [RP_COLUMN_TO] = describe_number(run->reached_step),
        [RP_COLUMN_LOST] =
            run->live ? (rp_cell){"-"} : rp_describe_loss(run->lost_steps, run->closed),
        [RP_COLUMN_QUEUED] = spent[RP_QUEUED] ? rp_describe_span(spent[RP_QUEUED]) : (rp_cell){"-"},
        [RP_COLUMN_RESTORING] = rp_describe_span(spent[RP_LOADING]),
        [RP_COLUMN_TRAINING] = rp_describe_span(spent[RP_WORKING] + spent[RP_WASTED]),
        [RP_COLUMN_SAVING] = rp_describe_span(spent[RP_SAVING]),
    }};
    RP_FORMAT(row.cells[RP_COLUMN_ENDING].text, "%s%s", run->ending,
              run->requeued ? ", requeued" : "");
    return row;
}

json_t *rp_describe_notes(const rp_chapter *run)
{
    json_t *notes = json_copy(run->notes);
    if (run->notes_left_out)
        json_array_insert_new(
            notes, RP_NOTES_MAX / 2,
            json_sprintf("(%" PRId64 " more in the journal)", run->notes_left_out));
    if (!run->closed && !run->live && !run->failed) {
        char line[256] = "it left no closing record: it was killed, lost its node, or is suspended";
        if (run->reasons)
            RP_APPEND(line, " (noticed before: %s)", rp_name_reasons(run->reasons).text);
        json_array_insert_new(notes, 0, json_string(line));
    }
    if (run->undone_steps)
        json_array_append_new(notes, json_sprintf("%" PRId64 " saved steps were undone by %s",
                                                  run->undone_steps, run->undone_by));
    return notes;
}
