/* In slurmstepd's child, which is about to become the task and already belongs to the job's user.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "plugin/plugin.h"
#include "warden/launch.h"

#define BATCH_STEP 0xfffffffbU
#define EXTERN_STEP 0xfffffffcU

/* The warden is the site's program: the job's LD_PRELOAD or LD_LIBRARY_PATH is not meant for it. */
static bool warden_needs(const char *variable, bool is_script)
{
    static const char *const prefixes[] = {
        "REPRIEVE_",           "SLURM_REPRIEVE_",      "SLURM_JOB_ID=",
        "SLURM_ARRAY_JOB_ID=", "SLURM_ARRAY_TASK_ID=", "SLURM_RESTART_COUNT=",
        "SLURM_PROCID=",       "SLURM_NTASKS=",        "SLURM_STEP_NUM_TASKS=",
        "SLURM_HET_SIZE=",     "SLURM_OPEN_MODE=",     "SLURMD_NODENAME=",
        "PMIX_NAMESPACE=",
    };
    for (size_t i = 0; i < RP_COUNT(prefixes); i++)
        if (rp_starts_with(variable, prefixes[i]))
            return true;
    /* A script that was submitted from a step inherits that step's id. */
    return !is_script && rp_starts_with(variable, "SLURM_STEP_ID=");
}

/* NULL if memory is short. The caller frees the array. */
static char **choose_environment(spank_t spank, bool is_script)
{
    char **all = NULL;
    spank_get_item(spank, S_JOB_ENV, &all);
    size_t count = 0;
    while (all && all[count])
        count++;
    char **chosen = calloc(count + 2, sizeof *chosen);
    if (!chosen)
        return NULL;
    count = 0;
    /* The daemon's configuration, which leads to the controller that runs this job. */
    static char configuration[PATH_MAX + 16];
    const char *path = getenv("SLURM_CONF");
    if (path && RP_FORMAT(configuration, "SLURM_CONF=%s", path))
        chosen[count++] = configuration;

    for (; all && *all; all++)
        if (warden_needs(*all, is_script))
            chosen[count++] = *all;
    return chosen;
}

static void export(void *spank, const char *name, const char *value, bool overwrite)
{
    spank_setenv(spank, name, value, overwrite);
}

static reprieve_status launch(const rp_plugin *plugin, spank_t spank, bool is_script)
{
    char **environment = choose_environment(spank, is_script);
    if (!environment)
        return rp_fail_memory();
    char job[24] = "";
    spank_getenv(spank, "SLURM_JOB_ID", job, sizeof job);
    char pmi_fd[16] = "";
    spank_getenv(spank, "PMI_FD", pmi_fd, sizeof pmi_fd);
    char flags[RP_SETTINGS_TEXT_MAX];
    rp_settings settings = plugin->site;
    rp_settings_encode(&plugin->flags, flags);
    rp_settings_merge(&settings, flags);
    reprieve_status status = rp_launch_warden(&(rp_launch_plan){
        .warden = plugin->warden,
        .scontrol = plugin->scontrol,
        .environment = environment,
        .settings = &settings,
        .dormant = !rp_is_asked_for(plugin),
        .pmi_fd = is_script ? NULL : pmi_fd,
        .script_of = is_script ? job : NULL,
        .export = export,
        .context = spank,
    });
    free(environment);
    return status;
}

int rp_remote_task_init(rp_plugin *plugin, spank_t spank)
{
    uint32_t step = EXTERN_STEP;
    spank_get_item(spank, S_JOB_STEPID, &step);
    if (step == EXTERN_STEP)
        return 0;
    rp_options_receive(plugin, spank);
    if (!rp_is_asked_for(plugin)) {
        /* If this fails, the job runs as it would have without us. */
        if (plugin->wish == RP_UNSAID && plugin->on_by_default && !*plugin->problem)
            launch(plugin, spank, step == BATCH_STEP);
        return 0;
    }
    if (*plugin->problem)
        rp_log("%s", plugin->problem);
    else if (launch(plugin, spank, step == BATCH_STEP))
        rp_log("%s; ask the administrator to check warden= in plugstack.conf", rp_error());
    else
        return 0;
    /* Slurm would ignore an error if the plugin is `optional`, and run the task unprotected. */
    _exit(EXIT_FAILURE);
}
