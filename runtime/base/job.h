/* Where a process stands in a Slurm job. */
#ifndef RP_JOB_H
#define RP_JOB_H

#include <stdint.h>

#define RP_NONE INT64_C(-1)

/* Each number is RP_NONE where it does not apply. */
typedef struct {
    int64_t id; /* a heterogeneous job's is its leader's */
    int64_t array_id;
    int64_t array_task;
    int64_t restarts;
    int64_t step; /* none in the batch script, as are the next two */
    int64_t task;
    int64_t tasks;
    char node[64]; /* Slurm's name for it, else the host name */
} rp_job;

rp_job rp_job_from_environment(void);

#endif
