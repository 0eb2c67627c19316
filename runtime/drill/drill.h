/* The rehearsal: an unbroken pass, an interrupted one and, if they differ, another unbroken one. */
#ifndef RP_DRILL_H
#define RP_DRILL_H

#include "drill/compare.h"
#include "drill/stage.h"

#define RP_INTERRUPTIONS_MAX 1000

typedef struct {
    int64_t steps; /* or RP_NO_LIMIT */
    int64_t interruptions;
    int64_t seed;
    json_t *ignored; /* names, each with all that is under it */
} rp_drill_plan;

typedef enum {
    RP_EXACT,
    RP_INEXACT,
    RP_NOT_DETERMINISTIC,
} rp_drill_verdict;

typedef struct {
    rp_drill_verdict verdict;
    int64_t step;
    bool was_cut;          /* at the plan's step, where the program might have gone on */
    json_t *interruptions; /* each with its `kind`, and the `step` that the next start resumed at */
    rp_differences resumed;  /* the interrupted pass against the unbroken one */
    rp_differences repeated; /* the two unbroken passes */
} rp_drill_result;

/* Release the result whatever the status, which is REPRIEVE_STOPPED after Ctrl-C. */
reprieve_status rp_drill(rp_stage *stage, const rp_drill_plan *plan, rp_drill_result *result);
void rp_drill_release(rp_drill_result *result);

#endif
