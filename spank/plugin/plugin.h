#ifndef RP_PLUGIN_H
#define RP_PLUGIN_H

#include <limits.h>
#include <slurm/spank.h>

#include "settings/settings.h"

/* Carries the flags from sbatch, salloc or srun to the nodes, as "on flag.lead=90s". Slurm's own
 * way loses their order, and in 22.05 loses them for the script under --export=NONE. */
#define RP_FLAGS_VARIABLE "SLURM_REPRIEVE"

typedef enum {
    RP_UNSAID,
    RP_IMPLIED, /* by a flag for a setting */
    RP_WANTED,
    RP_UNWANTED,
} rp_wish;

typedef struct {
    /* From plugstack.conf. */
    bool on_by_default;
    char warden[PATH_MAX];
    char scontrol[PATH_MAX];
    rp_settings site;
    char problem[RP_ERROR_MAX]; /* with the line; it concerns only the jobs that ask for us */

    /* From the flags. */
    rp_wish wish;
    rp_settings flags;
} rp_plugin;

/* Slurm's option callbacks carry no context, so there is one for the process. */
extern rp_plugin rp_the_plugin;

static inline bool rp_is_asked_for(const rp_plugin *plugin)
{
    return plugin->wish == RP_WANTED || plugin->wish == RP_IMPLIED;
}

/* config.c */
void rp_config_read(rp_plugin *plugin, int count, char **words);

/* options.c */
void rp_options_register(spank_t spank);
/* In sbatch, salloc and srun: refuses what cannot work, and sends the flags on their way. */
int rp_options_submit(rp_plugin *plugin, spank_t spank);
void rp_options_receive(rp_plugin *plugin, spank_t spank);

/* allocator.c: sbatch and salloc. */
void rp_allocator_init(void);
void rp_allocator_keep_output(bool keep);

/* remote.c: slurmstepd. */
int rp_remote_task_init(rp_plugin *plugin, spank_t spank);

#endif
