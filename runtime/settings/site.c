#include "settings/site.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "settings/typed.h"

static reprieve_status read_default(const rp_site_choices *site, const char *value)
{
    if (!rp_parse_switch(value, site->on_by_default))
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

static reprieve_status read_assignment(const rp_site_choices *site, const char *start,
                                       const char *end)
{
    rp_span bare = rp_trim((rp_span){start, end - start});
    char assignment[RP_SITE_LINE_MAX];
    RP_FORMAT(assignment, "%.*s", (int)bare.length, bare.start);
    const char *value;
    if ((value = rp_value_for(assignment, "default")))
        return read_default(site, value);
    if ((value = rp_value_for(assignment, "warden")))
        return read_path(site->warden, "warden", value);
    if ((value = rp_value_for(assignment, "scontrol")))
        return read_path(site->scontrol, "scontrol", value);
    return *assignment ? rp_settings_assign(site->settings, assignment, RP_FROM_SITE) : REPRIEVE_OK;
}

/* An assignment begins at the word before its =, and lasts until the next one begins. */
reprieve_status rp_read_site_line(const rp_site_choices *site, const char *line)
{
    const char *start = line;
    const char *word = line;
    bool after_blank = true;
    for (const char *at = line; *at;) {
        size_t blank = rp_blank_size(at);
        if (*at == '=') {
            reprieve_status status = read_assignment(site, start, word);
            if (status)
                return status;
            start = word;
        } else if (!blank && after_blank) {
            word = at;
        }
        after_blank = blank;
        at += blank ? blank : 1;
    }
    return read_assignment(site, start, strchr(line, '\0'));
}
