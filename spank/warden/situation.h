/* What a warden knows, and what follows from it: when to stop, and whether to requeue. No I/O. */
#ifndef RP_SITUATION_H
#define RP_SITUATION_H

#include "base/job.h"
#include "settings/settings.h"
#include "warden/facts.h"

typedef struct {
    rp_job job;
    rp_settings settings;
    bool informed; /* `facts` has been filled */
    rp_facts facts;
    int64_t in_doubt_until_ms; /* the job's end may have moved, and is not acted on before this */
    uint32_t reasons;          /* to stop, as gathered so far */
    int64_t stop_ms;           /* these two as the runtime last reported them */
    int64_t strikes;
    bool opened;    /* a run has been open in this run of the job */
    bool linked;    /* that, or a process has the library loaded */
    bool committed; /* a run has made a checkpoint in this run of the job */
    bool idled;     /* none has, and the last one has closed: they had all finished before */
    bool warned;    /* an unlinked program has had its signal */
} rp_situation;

typedef enum {
    RP_VERDICT_NONE,
    RP_VERDICT_REQUEUE,
    RP_VERDICT_REQUEUED,         /* our requeue has taken effect */
    RP_VERDICT_ALREADY_REQUEUED, /* somebody else's has */
    RP_VERDICT_ASKED_TO_STOP,
    RP_VERDICT_MISUSED,
    RP_VERDICT_NO_CAUSE,
    RP_VERDICT_CANCELLED,
    RP_VERDICT_TIMED_OUT,
    RP_VERDICT_PREEMPTED,
    RP_VERDICT_NO_JOB,
    RP_VERDICT_INTERACTIVE,
    RP_VERDICT_FORBIDDEN, /* by --no-requeue or JobRequeue=0 */
    RP_VERDICT_CAUSE_EXCLUDED,
    RP_VERDICT_TOO_MANY_RESTARTS,
    RP_VERDICT_NO_PROGRESS,
    RP_VERDICT_NEVER_OPENED,
    RP_VERDICT_NOTHING_NEW,
    RP_VERDICT_UNREACHABLE,
} rp_verdict;

/* Whether the user's lead would stop the run as soon as it starts, and so is not used. */
bool rp_lead_is_too_long(const rp_situation *known);

/* When the run must be told to stop for the time limit, or RP_NEVER. */
int64_t rp_stop_time_ms(const rp_situation *known);

/* When to requeue whether or not the save is done, or RP_NEVER. */
int64_t rp_last_call_ms(const rp_situation *known);

/* The reasons to stop that the controller's word gives. */
uint32_t rp_reasons_due(const rp_situation *known, int64_t now_ms);

/* The one reason that a requeue would be for, or 0. */
uint32_t rp_cause(const rp_situation *known);

/* What rules out a requeue of this job for any cause, or RP_VERDICT_NONE. */
rp_verdict rp_obstacle(const rp_situation *known);

/* A verdict that needs no word from the controller, or RP_VERDICT_NONE. */
rp_verdict rp_judge_alone(const rp_situation *known);

/* The verdict, once the facts are fresh. */
rp_verdict rp_judge(const rp_situation *known, int64_t now_ms);

#endif
