/* What the report's table and page share. */
#ifndef RP_REPORT_H
#define RP_REPORT_H

#include <stdio.h>

#include "report/story.h"

typedef enum {
    RP_COLUMN_RUN,
    RP_COLUMN_JOB,
    RP_COLUMN_OPENED,
    RP_COLUMN_FROM,
    RP_COLUMN_TO,
    RP_COLUMN_LOST,
    RP_COLUMN_QUEUED,
    RP_COLUMN_RESTORING,
    RP_COLUMN_TRAINING,
    RP_COLUMN_SAVING,
    RP_COLUMN_ENDING,
    RP_COLUMNS,
} rp_column;

/* Only ever our own words and numbers. */
typedef struct {
    char text[96];
} rp_cell;

typedef struct {
    rp_cell cells[RP_COLUMNS];
} rp_row;

/* report_words.c */
extern const char *const rp_column_titles[RP_COLUMNS];
bool rp_column_is_text(rp_column column);
rp_row rp_describe_run(const rp_story *story, size_t index);
/* The lines under a run's row. The caller owns the array. */
json_t *rp_describe_notes(const rp_chapter *run);
rp_cell rp_describe_loss(int64_t steps, bool exact);
rp_cell rp_describe_span(int64_t ms);
rp_cell rp_describe_time(int64_t wall_ms, bool with_seconds);

/* report_page.c */
void rp_print_page(FILE *to, const rp_story *story, const char *directory);
/* report_timeline.c */
void rp_print_timeline(FILE *to, const rp_story *story);

#endif
