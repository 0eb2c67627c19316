/* The scratch folder, and one start of the program in it. */
#ifndef RP_STAGE_H
#define RP_STAGE_H

#include "store/catalog.h"
#include "store/files.h"

#define RP_NO_LIMIT (INT64_C(1) << 40) /* steps */

typedef struct {
    char **command;
    int64_t timeout_ms; /* for the program to open its run, to end a step, and to stop */
    rp_path scratch;
    rp_path twin;   /* of the first run directory that the program has opened, or empty */
    rp_path output; /* of the latest start */
    int starts;
    bool has_other_runs;
    bool program_failed; /* so its output is worth showing */
} rp_stage;

typedef struct {
    int64_t every;  /* steps between saves */
    int64_t target; /* the start is ended once it has committed this step, or a later one */
    bool gently;    /* by SIGTERM, and not by SIGKILL alone */
} rp_cue;

typedef struct {
    bool reached;     /* if not, the program has ended by itself, with success */
    bool saw_real;    /* it was cut short, since it may have read the user's own checkpoints */
    int64_t began_at; /* the step that the pass's first start began at */
} rp_take;

/* stage.c */
reprieve_status rp_stage_open(rp_stage *stage, const char *parent);
void rp_stage_remove(const rp_stage *stage);
/* The user's directory that the twin stands in for. */
const char *rp_stage_real(const rp_stage *stage);
/* Files the twins under `name`, or drops them for NULL, so that the next start is a fresh one.
 * `filed` is then where the first run's is. */
reprieve_status rp_stage_reset(rp_stage *stage, const char *name, rp_path *filed);
void rp_stage_drop(const rp_stage *stage, const rp_commit *commit);
/* The oldest point to resume from at or past `step`, else the newest; NULL if there is none. */
const rp_commit *rp_commit_near(const rp_catalog *catalog, int64_t step);

/* take.c: leaves no process behind. REPRIEVE_STOPPED after Ctrl-C. */
reprieve_status rp_stage_play(rp_stage *stage, rp_cue cue, rp_take *take);

#endif
