#include "settings/settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "settings/typed.h"

#define LIMIT "limit"

static const char *const source_names[] = {
    [RP_FROM_DEFAULT] = "default",         [RP_FROM_SITE] = "site", [RP_FROM_PROGRAM] = "program",
    [RP_FROM_ENVIRONMENT] = "environment", [RP_FROM_FLAG] = "flag",
};

static reprieve_status parse_value(rp_setting setting, const char *text, const char *spelling,
                                   rp_value *value)
{
    const rp_setting_row *row = &rp_setting_table[setting];
    char bare[sizeof value->text] = "";
    bool fits = rp_tidy(bare, sizeof bare, rp_span_of(text));
    for (size_t from = 0, to = 0; bare[from]; from++)
        if (bare[from] != ' ')
            value->text[to++] = bare[from];
    if (!fits || !*bare || strpbrk(bare, "\"'") || !row->parse(bare, value))
        return rp_fail(REPRIEVE_ERR_SETTING, "%s: cannot use \"%.80s\"; give %s", spelling, text,
                       row->accepts);
    return REPRIEVE_OK;
}

reprieve_status rp_settings_set(rp_settings *settings, rp_setting setting, const char *text,
                                rp_source source, const char *spelling)
{
    rp_value value = {.source = source};
    reprieve_status status = parse_value(setting, text, spelling, &value);
    if (!status && source >= settings->value[setting].source)
        settings->value[setting] = value;
    return status;
}

void rp_settings_init(rp_settings *settings)
{
    *settings = (rp_settings){0};
    for (rp_setting setting = 0; setting < RP_SETTING_COUNT; setting++)
        rp_settings_set(settings, setting, rp_setting_table[setting].fallback, RP_FROM_DEFAULT, "");
}

static reprieve_status set_limit(rp_settings *settings, rp_setting setting, const char *text,
                                 const char *spelling)
{
    if (!rp_setting_table[setting].clamp)
        return rp_fail(REPRIEVE_ERR_SETTING,
                       "%s: only max_restarts, every and requeue_on can have a limit", spelling);
    rp_value limit = {.source = RP_FROM_SITE};
    reprieve_status status = parse_value(setting, text, spelling, &limit);
    if (status)
        return status;
    if (limit.form != RP_GIVEN)
        return rp_fail(REPRIEVE_ERR_SETTING, "%s: cannot use \"%s\"; give a duration such as 5m",
                       spelling, limit.text);
    settings->limit[setting] = limit;
    return REPRIEVE_OK;
}

/* A Slurm flag or a variable may be pasted where a plain key belongs. */
static const char *without_our_name(const char *key)
{
    char start[sizeof "reprieve-"];
    RP_COPY(start, key);
    return rp_same_key(start, "reprieve-") ? key + strlen(start) : key;
}

static reprieve_status find_setting(const char *key, const char *spelling, rp_setting *setting)
{
    char known[160] = "";
    for (*setting = 0; *setting < RP_SETTING_COUNT; ++*setting) {
        if (rp_same_key(without_our_name(key), rp_setting_table[*setting].name))
            return REPRIEVE_OK;
        RP_APPEND(known, "%s%s", *known ? ", " : "", rp_setting_table[*setting].name);
    }
    return rp_fail(REPRIEVE_ERR_SETTING, "%s: no such setting; the settings are %s", spelling,
                   known);
}

/* What follows "prefix." in `text`, or NULL. */
static const char *after_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return !strncasecmp(text, prefix, length) && text[length] == '.' ? text + length + 1 : NULL;
}

reprieve_status rp_settings_assign(rp_settings *settings, const char *assignment, rp_source source)
{
    char whole[256];
    bool fits = rp_tidy(whole, sizeof whole, rp_span_of(assignment));
    const char *equals = strchr(whole, '=');
    char spelling[64];
    if (!equals || !rp_tidy(spelling, sizeof spelling, (rp_span){whole, equals - whole}))
        return rp_fail(REPRIEVE_ERR_SETTING, "\"%.80s\" is not a setting; write key=value", whole);
    if (!fits)
        return rp_fail(REPRIEVE_ERR_SETTING, "%s: the value is too long", spelling);
    const char *key = spelling + strspn(spelling, "-");
    const char *limited = source == RP_FROM_SITE ? after_prefix(key, LIMIT) : NULL;
    rp_setting setting;
    reprieve_status status = find_setting(limited ? limited : key, spelling, &setting);
    if (status)
        return status;
    return limited ? set_limit(settings, setting, equals + 1, spelling)
                   : rp_settings_set(settings, setting, equals + 1, source, spelling);
}

reprieve_status rp_settings_read_environment(rp_settings *settings)
{
    reprieve_status status = REPRIEVE_OK;
    for (rp_setting setting = 0; !status && setting < RP_SETTING_COUNT; setting++) {
        char variable[48];
        RP_FORMAT(variable, "REPRIEVE_%s", rp_setting_table[setting].name);
        for (char *at = variable; *at; at++)
            *at = (char)(*at == '-' ? '_' : *at >= 'a' ? *at - 'a' + 'A' : *at);
        const char *text = getenv(variable);
        if (text && rp_trim(rp_span_of(text)).length)
            status = rp_settings_set(settings, setting, text, RP_FROM_ENVIRONMENT, variable);
    }
    return status;
}

void rp_settings_clamp(rp_settings *settings, void (*report)(void *context, const char *line),
                       void *context)
{
    for (rp_setting setting = 0; setting < RP_SETTING_COUNT; setting++) {
        const rp_setting_row *row = &rp_setting_table[setting];
        const rp_value *limit = &settings->limit[setting];
        rp_value *value = &settings->value[setting];
        if (limit->source != RP_FROM_SITE)
            continue;
        rp_value allowed = row->clamp(value, limit);
        if (allowed.form == value->form && allowed.number == value->number)
            continue;
        if (value->source > RP_FROM_SITE) {
            char line[RP_LOG_MAX];
            RP_FORMAT(line, "%s=%s is past this site's limit of %s; using %s", row->name,
                      value->text, limit->text, allowed.text);
            report(context, line);
        }
        /* A clamped default must count as the site's word, or it would not be passed on. */
        allowed.source = value->source > RP_FROM_SITE ? value->source : RP_FROM_SITE;
        *value = allowed;
    }
}

static void encode_value(char *text, const char *prefix, rp_setting setting, const rp_value *value)
{
    if (value->source != RP_FROM_DEFAULT)
        rp_append(text, RP_SETTINGS_TEXT_MAX, "%s%s.%s=%s", *text ? " " : "", prefix,
                  rp_setting_table[setting].name, value->text);
}

void rp_settings_encode(const rp_settings *settings, char text[RP_SETTINGS_TEXT_MAX])
{
    *text = '\0';
    for (rp_setting setting = 0; setting < RP_SETTING_COUNT; setting++) {
        const rp_value *value = &settings->value[setting];
        encode_value(text, source_names[value->source], setting, value);
        encode_value(text, LIMIT, setting, &settings->limit[setting]);
    }
}

static void merge_word(rp_settings *settings, const char *word)
{
    if (after_prefix(word, LIMIT))
        rp_settings_assign(settings, word, RP_FROM_SITE);
    for (rp_source source = RP_FROM_SITE; source <= RP_FROM_FLAG; source++) {
        const char *assignment = after_prefix(word, source_names[source]);
        if (assignment)
            rp_settings_assign(settings, assignment, source);
    }
}

void rp_settings_merge(rp_settings *settings, const char *text)
{
    for (; *text; text += strspn(text, " ")) {
        char word[128];
        int length = (int)strcspn(text, " ");
        if (RP_FORMAT(word, "%.*s", length, text))
            merge_word(settings, word);
        text += length;
    }
}
