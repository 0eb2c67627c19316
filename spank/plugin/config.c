/* The words after the plugin's path in plugstack.conf. */
#include <string.h>

#include "base/text.h"
#include "plugin/plugin.h"
#include "settings/typed.h"

/* Slurm reads no longer line. */
#define LINE_BYTES 4096

static reprieve_status read_default(rp_plugin *plugin, const char *value)
{
    if (!rp_parse_switch(value, &plugin->on_by_default))
        return rp_fail(REPRIEVE_ERR_SETTING, "default: cannot use \"%.80s\"; give on or off",
                       value);
    return REPRIEVE_OK;
}

static reprieve_status read_path(char path[PATH_MAX], const char *key, const char *value)
{
    rp_span bare = rp_trim(rp_span_of(value));
    /* A relative one would be looked up in the job's folder. */
    if (*bare.start != '/' || !rp_format(path, PATH_MAX, "%.*s", (int)bare.length, bare.start))
        return rp_fail(REPRIEVE_ERR_SETTING, "%s: cannot use \"%.80s\"; give an absolute path", key,
                       value);
    return REPRIEVE_OK;
}

static reprieve_status read_assignment(rp_plugin *plugin, const char *start, const char *end)
{
    rp_span bare = rp_trim((rp_span){start, end - start});
    char assignment[LINE_BYTES];
    RP_FORMAT(assignment, "%.*s", (int)bare.length, bare.start);
    const char *value;
    if ((value = rp_value_for(assignment, "default")))
        return read_default(plugin, value);
    if ((value = rp_value_for(assignment, "warden")))
        return read_path(plugin->warden, "warden", value);
    if ((value = rp_value_for(assignment, "scontrol")))
        return read_path(plugin->scontrol, "scontrol", value);
    return *assignment ? rp_settings_assign(&plugin->site, assignment, RP_FROM_SITE) : REPRIEVE_OK;
}

/* An assignment begins at the word before its =, and lasts until the next one begins. */
static reprieve_status read_line(rp_plugin *plugin, const char *line)
{
    const char *start = line;
    const char *word = line;
    bool after_blank = true;
    for (const char *at = line; *at;) {
        size_t blank = rp_blank_size(at);
        if (*at == '=') {
            reprieve_status status = read_assignment(plugin, start, word);
            if (status)
                return status;
            start = word;
        } else if (!blank && after_blank) {
            word = at;
        }
        after_blank = blank;
        at += blank ? blank : 1;
    }
    return read_assignment(plugin, start, strchr(line, '\0'));
}

/* Slurm has split the line at each space, even between quotes. */
static reprieve_status read_words(rp_plugin *plugin, int count, char **words)
{
    char line[LINE_BYTES] = "";
    for (int i = 0; i < count; i++)
        if (!RP_APPEND(line, "%s ", words[i]))
            return rp_fail(REPRIEVE_ERR_SETTING, "the line is too long");
    return read_line(plugin, line);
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
