/* The words after the plugin's path in plugstack.conf. */
#include "base/text.h"
#include "plugin/plugin.h"
#include "settings/site.h"

/* Slurm has split the line at each space, even between quotes. */
static reprieve_status read_words(rp_plugin *plugin, int count, char **words)
{
    char line[RP_SITE_LINE_MAX] = "";
    for (int i = 0; i < count; i++)
        if (!RP_APPEND(line, "%s ", words[i]))
            return rp_fail(REPRIEVE_ERR_SETTING, "the line is too long");
    rp_site_choices site = {&plugin->on_by_default, plugin->warden, plugin->scontrol,
                            &plugin->site};
    return rp_read_site_line(&site, line);
}

void rp_config_read(rp_plugin *plugin, int count, char **words)
{
    *plugin = (rp_plugin){.warden = RP_WARDEN, .scontrol = RP_SCONTROL};
    rp_settings_init(&plugin->site);
    rp_settings_init(&plugin->flags);
    if (read_words(plugin, count, words))
        RP_FORMAT(plugin->problem, "plugstack.conf: %s (this is for the administrator to fix)",
                  rp_error());
}
