/* What happened in a run directory, run by run, as far as its journal tells. */
#ifndef RP_STORY_H
#define RP_STORY_H

#include "base/job.h"
#include "journal/reader.h"

#define RP_POINTS_MAX 64
#define RP_NOTES_MAX 12

typedef enum {
    RP_LOADING, /* from the open to the end of the restore */
    RP_WORKING,
    RP_WASTED, /* training whose steps were lost */
    RP_SAVING,
    RP_QUEUED, /* before a restart of the same job */
    RP_PAUSED, /* before any other run */
    RP_USES,
} rp_use;

typedef struct {
    int64_t at_ms; /* since the open */
    int64_t step;
} rp_point;

/* Each number is RP_NONE where it is unknown or does not apply. */
typedef struct {
    /* From the run's own records. */
    size_t file;
    int64_t epoch, job, restarts, array, array_task, ranks;
    char node[sizeof(rp_job){0}.node];
    int64_t opened_ms, heard_ms; /* its first and last records, on its node's clock */
    int64_t length_ms;           /* between them, less any jump back of that clock */
    int64_t ready_at_ms, held_ms, stop_saved_at_ms;
    int64_t first_step, reached_step;
    rp_point saved; /* its last point to resume from */
    int64_t saves, failed_saves;
    rp_point points[RP_POINTS_MAX]; /* evenly thinned commits */
    size_t point_count;
    int64_t commits, stride;
    bool closed, stopped, failed, refused, met_damage;
    uint32_t reasons; /* with the causes that wardens gave */
    bool requeued;
    json_t *notes; /* the messages worth repeating */
    int64_t notes_left_out;

    /* Worked out from all runs. */
    bool live;
    const char *ending;
    int64_t lost_steps;   /* the least that it can be, unless the run has closed */
    int64_t undone_steps; /* saved, and yet the next run did not resume from them */
    const char *undone_by;
    bool skewed; /* it opened before the previous one ended, by their clocks */
    int64_t spent_ms[RP_USES];
} rp_chapter;

typedef struct {
    rp_chapter *runs; /* oldest first */
    size_t count;
    json_t *remarks; /* the records of wardens and commands */
    size_t skipped_lines;

    int64_t lost_steps, undone_steps, saves;
    bool lost_is_exact;
    int64_t spent_ms[RP_USES];
} rp_story;

/* Free it whatever the result. May wait some seconds, to see whether the last run is alive. */
reprieve_status rp_story_read(rp_story *story, const char *directory);
void rp_story_free(rp_story *story);

/* gather.c: the first half of that, which takes each run by itself. */
reprieve_status rp_story_gather(rp_story *story, const char *directory);
void rp_chapter_note(rp_chapter *run, const char *message);
uint32_t rp_record_reasons(const rp_record *record, const char *key);

#endif
