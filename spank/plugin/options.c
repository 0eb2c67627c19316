/* The flags of sbatch, salloc and srun, made from the table of settings. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/plugin.h"

enum {
    OPTION_ON = RP_SETTING_COUNT,
    OPTION_OFF,
    OPTION_COUNT,
};

/* The variables in which Slurm hands an option down to a job's sruns. */
#define INHERITED_ON "_SLURM_SPANK_OPTION_reprieve_reprieve"
#define INHERITED_OFF "_SLURM_SPANK_OPTION_reprieve_no_reprieve"

static struct {
    char flag[48];
    char usage[160];
} texts[RP_SETTING_COUNT];

static int take_option(int option, const char *argument, int remote)
{
    rp_plugin *plugin = &rp_the_plugin;
    if (option == OPTION_ON || option == OPTION_OFF) {
        plugin->wish = option == OPTION_ON ? RP_WANTED : RP_UNWANTED;
    } else if (rp_settings_set(&plugin->flags, option, argument ? argument : "", RP_FROM_FLAG,
                               texts[option].flag)) {
        slurm_error("reprieve: %s", rp_error());
        return remote ? 0 : -1;
    } else if (plugin->wish == RP_UNSAID) {
        plugin->wish = RP_IMPLIED;
    }
    if (spank_context() == S_CTX_ALLOCATOR)
        rp_allocator_keep_output(rp_is_asked_for(plugin));
    return 0;
}

void rp_options_register(spank_t spank)
{
    static struct spank_option options[OPTION_COUNT] = {
        [OPTION_ON] = {"reprieve", NULL,
                       "[reprieve] save and requeue at a time limit or a preemption", 0, OPTION_ON,
                       take_option},
        [OPTION_OFF] = {"no-reprieve", NULL, "[reprieve] do not, even if the site does by default",
                        0, OPTION_OFF, take_option},
    };
    spank_option_register(spank, &options[OPTION_ON]);
    spank_option_register(spank, &options[OPTION_OFF]);
    for (int setting = 0; setting < RP_SETTING_COUNT; setting++) {
        const rp_setting_row *row = &rp_setting_table[setting];
        RP_FORMAT(texts[setting].flag, "--reprieve-%s", row->name);
        RP_FORMAT(texts[setting].usage, "[reprieve] %s (default: %s)", row->help, row->fallback);
        options[setting] = (struct spank_option){texts[setting].flag + 2,
                                                 (char *)row->argument,
                                                 texts[setting].usage,
                                                 1,
                                                 setting,
                                                 take_option};
        spank_option_register(spank, &options[setting]);
    }
}

static bool can_work(const rp_plugin *plugin)
{
    rp_settings scratch = plugin->site;
    const char *problem = *plugin->problem                         ? plugin->problem
                          : rp_settings_read_environment(&scratch) ? rp_error()
                                                                   : NULL;
    if (problem)
        slurm_error("reprieve: %s", problem);
    return !problem;
}

int rp_options_submit(rp_plugin *plugin, spank_t spank)
{
    /* Slurm would ignore an error if the plugin is `optional`, and submit the job. */
    if (rp_is_asked_for(plugin) && !can_work(plugin))
        exit(EXIT_FAILURE);
    if (plugin->wish == RP_UNSAID) {
        unsetenv(RP_FLAGS_VARIABLE);
        return 0;
    }
    /* Of --reprieve and --no-reprieve, only the one that came last is handed down. */
    const char *overruled = rp_is_asked_for(plugin) ? INHERITED_OFF : INHERITED_ON;
    unsetenv(overruled);
    spank_job_control_unsetenv(spank, overruled);

    char settings[RP_SETTINGS_TEXT_MAX];
    char text[RP_SETTINGS_TEXT_MAX + 8];
    rp_settings_encode(&plugin->flags, settings);
    RP_FORMAT(text, "%s %s", rp_is_asked_for(plugin) ? "on" : "off", settings);
    return setenv(RP_FLAGS_VARIABLE, text, 1);
}

void rp_options_receive(rp_plugin *plugin, spank_t spank)
{
    char text[RP_SETTINGS_TEXT_MAX + 8];
    if (spank_getenv(spank, RP_FLAGS_VARIABLE, text, sizeof text) != ESPANK_SUCCESS)
        return;
    plugin->wish = rp_starts_with(text, "on") ? RP_WANTED : RP_UNWANTED;
    rp_settings_merge(&plugin->flags, text);
}
