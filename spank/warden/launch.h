/* Putting the calling process under a warden. The plugin shares this, so it needs libc alone. */
#ifndef RP_WARDEN_LAUNCH_H
#define RP_WARDEN_LAUNCH_H

#include "settings/settings.h"

/* For the steps of a batch script. Slurm passes on names like these even under --export=NONE. */
#define RP_BATCH_VARIABLE "SLURM_REPRIEVE_BATCH"     /* the socket of the script's warden */
#define RP_GREETED_VARIABLE "SLURM_REPRIEVE_GREETED" /* the job that it has spoken for at start */

/* The arguments of `reprieve warden`. */
enum {
    RP_ARG_TASK = 1, /* a process id */
    RP_ARG_GATE,     /* a descriptor: the task starts when a byte is written to it */
    RP_ARG_PMI_TASK, /* two descriptors to relay between, or -1 */
    RP_ARG_PMI_SLURM,
    RP_ARG_SOCKET,
    RP_ARG_SCONTROL,
    RP_ARG_MODE, /* "awake" or "dormant" */
    RP_ARG_SETTINGS,
    RP_ARG_COUNT,
};

typedef struct {
    const char *warden; /* the path of the `reprieve` command */
    const char *scontrol;
    char *const *environment; /* the warden's */
    const rp_settings *settings;
    bool dormant;
    const char *pmi_fd; /* the task's PMI_FD, or NULL */
    /* The job's id if the task is its batch script, which then leads a process group as usual. */
    const char *script_of;
    /* Sets a variable for the task. */
    void (*export)(void *context, const char *name, const char *value, bool overwrite);
    void *context;
} rp_launch_plan;

/* Forks. The original process becomes the warden, and the call returns in the new one. On failure
 * it returns in the original, with no warden. */
reprieve_status rp_launch_warden(const rp_launch_plan *plan);

#endif
