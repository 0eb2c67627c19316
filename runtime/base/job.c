#include "base/job.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

/* Ids from here up stand for the batch, extern and interactive steps. */
#define FIRST_SPECIAL_STEP INT64_C(0xfffffff0)

static int64_t number_in(const char *variable, int64_t otherwise)
{
    rp_parse_count(getenv(variable), &otherwise);
    return otherwise;
}

rp_job rp_job_from_environment(void)
{
    rp_job job = {
        .id = number_in("SLURM_JOB_ID", RP_NONE),
        .array_id = number_in("SLURM_ARRAY_JOB_ID", RP_NONE),
        .array_task = number_in("SLURM_ARRAY_TASK_ID", RP_NONE),
        .restarts = number_in("SLURM_RESTART_COUNT", 0),
        .step = number_in("SLURM_STEP_ID", RP_NONE),
        .task = number_in("SLURM_PROCID", RP_NONE),
        .tasks = number_in("SLURM_NTASKS", RP_NONE),
    };
    /* A batch script has SLURM_NTASKS and SLURM_PROCID too, yet is a single process. */
    if (job.step == RP_NONE || job.step >= FIRST_SPECIAL_STEP)
        job.step = job.task = job.tasks = RP_NONE;
    else if (!getenv("SLURM_HET_SIZE"))
        job.tasks = number_in("SLURM_STEP_NUM_TASKS", job.tasks);

    const char *node = getenv("SLURMD_NODENAME");
    if (node)
        RP_COPY(job.node, node);
    else
        gethostname(job.node, sizeof job.node - 1);
    return job;
}
