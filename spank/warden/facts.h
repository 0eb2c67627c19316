/* What the controller says about the job. */
#ifndef RP_FACTS_H
#define RP_FACTS_H

#include <stdbool.h>
#include <stdint.h>

#define RP_NEVER INT64_MAX

typedef struct {
    bool running; /* or suspended; not ending */
    bool timed_out;
    bool preempted;
    bool batch;
    bool may_requeue;
    int64_t restarts;
    int64_t leader;     /* of a heterogeneous job, else RP_NONE */
    int64_t array_task; /* if the job's id is also its array's, or RP_NONE */
    int64_t start_ms;
    int64_t end_ms; /* of the time limit or the grace time; RP_NEVER without a limit */
} rp_facts;

/* Reads the first record of `scontrol show job`, run with SLURM_TIME_FORMAT="<mark>%s". Names and
 * comments may hold anything, even lines that look like fields, but not a mark made up just now.
 * `shift_ms` is added to each time. */
bool rp_facts_parse(const char *text, const char *mark, int64_t shift_ms, rp_facts *facts);

#endif
