/* The words after the plugin's path in plugstack.conf. */
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "plugin/plugin.h"

/* What follows "key=", without the quotes around it; or NULL. */
static const char *value_of(char *word, const char *key)
{
    size_t length = strlen(key);
    if (strncasecmp(word, key, length) != 0 || word[length] != '=')
        return NULL;
    char *value = word + length + 1;
    size_t last = strlen(value) - 1;
    if (!*value || !last || !strchr("\"'", *value) || value[last] != *value)
        return value;
    value[last] = '\0';
    return value + 1;
}

static reprieve_status read_default(rp_plugin *plugin, const char *value)
{
    plugin->on_by_default = !strcasecmp(value, "on");
    if (!plugin->on_by_default && strcasecmp(value, "off") != 0)
        return rp_fail(REPRIEVE_ERR_SETTING, "default: cannot use \"%.80s\"; give on or off",
                       value);
    return REPRIEVE_OK;
}

static reprieve_status read_path(char path[PATH_MAX], const char *key, const char *value)
{
    /* A relative one would be looked up in the job's folder. */
    if (*value != '/' || !rp_format(path, PATH_MAX, "%s", value))
        return rp_fail(REPRIEVE_ERR_SETTING, "%s: cannot use \"%.80s\"; give an absolute path", key,
                       value);
    return REPRIEVE_OK;
}

static reprieve_status read_word(rp_plugin *plugin, const char *original)
{
    /* Slurm splits the line at blanks, and leaves the CR of a DOS line ending in place. */
    char word[PATH_MAX + 16];
    RP_FORMAT(word, "%.*s", (int)strcspn(original, "\r"), original);
    const char *value;
    if ((value = value_of(word, "default")))
        return read_default(plugin, value);
    if ((value = value_of(word, "warden")))
        return read_path(plugin->warden, "warden", value);
    if ((value = value_of(word, "scontrol")))
        return read_path(plugin->scontrol, "scontrol", value);
    return *word ? rp_settings_assign(&plugin->site, word, RP_FROM_SITE) : REPRIEVE_OK;
}

void rp_config_read(rp_plugin *plugin, int count, char **words)
{
    *plugin = (rp_plugin){.warden = RP_WARDEN, .scontrol = RP_SCONTROL};
    rp_settings_init(&plugin->site);
    rp_settings_init(&plugin->flags);
    for (int i = 0; i < count && !*plugin->problem; i++)
        if (read_word(plugin, words[i]))
            RP_FORMAT(plugin->problem, "plugstack.conf: %s (this is for the administrator to fix)",
                      rp_error());
}
