/* The hooks that Slurm calls. On a node, only task_init may fail: an error from any earlier hook
 * would drain the node. */
#include <stdlib.h>

#include "plugin/plugin.h"
#include "warden/launch.h"
#include "wire/wire.h"

SPANK_PLUGIN(reprieve, 1)

rp_plugin rp_the_plugin;

int slurm_spank_init(spank_t spank, int count, char **words)
{
    rp_config_read(&rp_the_plugin, count, words);
    spank_context_t context = spank_context();
    if (context == S_CTX_SLURMD && *rp_the_plugin.problem)
        slurm_error("reprieve: %s", rp_the_plugin.problem);
    if (context == S_CTX_ALLOCATOR || context == S_CTX_LOCAL || context == S_CTX_REMOTE)
        rp_options_register(spank);
    if (context == S_CTX_ALLOCATOR)
        rp_allocator_init();
    return 0;
}

int slurm_spank_init_post_opt(spank_t spank, int count, char **words)
{
    (void)count, (void)words;
    spank_context_t context = spank_context();
    if (context == S_CTX_ALLOCATOR)
        rp_allocator_keep_output(false);
    return context == S_CTX_ALLOCATOR || context == S_CTX_LOCAL
               ? rp_options_submit(&rp_the_plugin, spank)
               : 0;
}

int slurm_spank_task_init(spank_t spank, int count, char **words)
{
    (void)count, (void)words;
    return rp_remote_task_init(&rp_the_plugin, spank);
}

/* If the step was killed whole, the script's warden may be requeueing the job. The script's next
 * line must wait for that. */
int slurm_spank_exit(spank_t spank, int count, char **words)
{
    (void)spank, (void)count, (void)words;
    const char *script_warden = spank_context() == S_CTX_LOCAL ? getenv(RP_BATCH_VARIABLE) : NULL;
    if (script_warden)
        rp_wire_await(script_warden);
    return 0;
}
