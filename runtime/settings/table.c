/* What each setting accepts, and how a site's limit bounds it. */
#include <net/if.h>
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "base/reason.h"
#include "base/text.h"
#include "settings/quantity.h"
#include "settings/settings.h"
#include "settings/typed.h"

static bool is_word(const char *text, const char *word, rp_form form, rp_value *value)
{
    if (!rp_same_key(text, word))
        return false;
    value->form = form;
    return true;
}

static bool parse_lead(const char *text, rp_value *value)
{
    return is_word(text, "auto", RP_AUTO, value) ||
           (rp_parse_duration(text, &value->number) && value->number > 0);
}

/* A bare 1 is refused: it may mean on, or a second. */
static bool parse_hang(const char *text, rp_value *value)
{
    bool on;
    if (!rp_parse_switch(text, &on))
        return parse_lead(text, value);
    value->form = on ? RP_AUTO : RP_OFF;
    return strcmp(text, "1") != 0;
}

static bool parse_steps(const char *text, rp_value *value)
{
    char digits[20];
    int length = (int)strspn(text, "0123456789");
    const char *word = text + length + strspn(text + length, " ");
    return (is_word(word, "steps", RP_STEPS, value) || is_word(word, "step", RP_STEPS, value)) &&
           RP_FORMAT(digits, "%.*s", length, text) && rp_parse_count(digits, &value->number) &&
           value->number > 0;
}

static bool parse_every(const char *text, rp_value *value)
{
    return parse_hang(text, value) || parse_steps(text, value);
}

static bool parse_count(const char *text, rp_value *value)
{
    return rp_parse_count(text, &value->number) && value->number <= INT32_MAX;
}

static bool parse_keep(const char *text, rp_value *value)
{
    return is_word(text, "auto", RP_AUTO, value) || is_word(text, "all", RP_ALL, value) ||
           (parse_count(text, value) && value->number > 0);
}

static bool parse_signal(const char *text, rp_value *value)
{
    /* The others cannot be caught, report faults, or already mean something to Slurm. */
    static const struct {
        const char *name;
        int number;
    } usable[] = {{"USR1", SIGUSR1}, {"USR2", SIGUSR2}, {"HUP", SIGHUP},
                  {"INT", SIGINT},   {"QUIT", SIGQUIT}, {"ALRM", SIGALRM},
                  {"URG", SIGURG},   {"XCPU", SIGXCPU}, {"TERM", SIGTERM}};
    int64_t number = 0;
    rp_parse_count(text, &number);
    const char *name = strncasecmp(text, "SIG", 3) ? text : text + 3;
    for (size_t i = 0; i < RP_COUNT(usable); i++)
        if (number == usable[i].number || rp_same_key(name, usable[i].name)) {
            value->number = usable[i].number;
            return RP_COPY(value->text, usable[i].name);
        }
    return false;
}

static rp_value with_causes(rp_value value, uint32_t causes)
{
    value.number = causes;
    RP_COPY(value.text, rp_name_reasons(causes).text);
    return value;
}

static bool parse_causes(const char *text, rp_value *value)
{
    const uint32_t all = RP_TIMELIMIT | RP_PREEMPT | RP_FAILURE;
    char lower[sizeof value->text] = "";
    for (size_t from = 0, to = 0; text[from]; from++)
        if (!strchr("-_", text[from])) /* as in time-limit */
            lower[to++] = (char)(text[from] >= 'A' && text[from] <= 'Z' ? text[from] - 'A' + 'a'
                                                                        : text[from]);
    uint32_t causes;
    bool on = true;
    if (!strcmp(lower, "all") || rp_parse_switch(text, &on))
        causes = on ? all : 0;
    else if (!rp_parse_reasons(lower, &causes) || !causes || causes & ~all)
        return false;
    *value = with_causes(*value, causes);
    return true;
}

static bool parse_memory(const char *text, rp_value *value)
{
    return is_word(text, "auto", RP_AUTO, value) || rp_parse_size(text, &value->number);
}

static bool parse_interface(const char *text, rp_value *value)
{
    return is_word(text, "auto", RP_AUTO, value) ||
           (strlen(text) < IFNAMSIZ && !strpbrk(text, " /"));
}

static rp_value at_most(const rp_value *value, const rp_value *limit)
{
    return value->number > limit->number ? *limit : *value;
}

/* A step count cannot be held to a time, so it gives way. `auto` heeds the limit by itself. */
static rp_value no_more_often(const rp_value *value, const rp_value *limit)
{
    bool too_often = value->form == RP_GIVEN && value->number < limit->number;
    return too_often || value->form == RP_STEPS ? *limit : *value;
}

static rp_value only_among(const rp_value *value, const rp_value *limit)
{
    return with_causes(*value, (uint32_t)(value->number & limit->number));
}

const rp_setting_row rp_setting_table[RP_SETTING_COUNT] = {
    [RP_SET_LEAD] = {"lead", "DURATION", "auto", "how long before the time limit to stop",
                     "auto or a duration such as 90s, 5m or 00:05:00", parse_lead, NULL},
    [RP_SET_EVERY] = {"every", "INTERVAL", "auto", "how often to save while training",
                      "auto, off, a duration such as 10m, or a count such as 500steps", parse_every,
                      no_more_often},
    [RP_SET_KEEP] = {"keep", "COUNT", "auto", "how many checkpoints to keep",
                     "auto, all or a number from 1 up", parse_keep, NULL},
    [RP_SET_SIGNAL] = {"signal", "SIGNAL", "USR1", "the signal that means save and requeue",
                       "USR1, USR2, HUP, INT, QUIT, ALRM, URG, XCPU or TERM", parse_signal, NULL},
    [RP_SET_REQUEUE_ON] = {"requeue-on", "CAUSES", "timelimit,preempt,failure",
                           "the causes that may requeue the job",
                           "all, none, or a list of timelimit, preempt and failure", parse_causes,
                           only_among},
    [RP_SET_MAX_RESTARTS] = {"max-restarts", "COUNT", "100", "how often one job may be requeued",
                             "a number from 0 up", parse_count, at_most},
    [RP_SET_HANG] = {"hang", "DURATION", "auto", "how long a rank may be silent or end no step",
                     "auto, off or a duration such as 10m", parse_hang, NULL},
    [RP_SET_MEMORY] = {"memory", "SIZE", "auto", "memory per rank for saving in the background",
                       "auto, 0 or a size with its unit, such as 512M or 4G", parse_memory, NULL},
    [RP_SET_INTERFACE] = {"interface", "NAME", "auto", "the network interface between nodes",
                          "auto or an interface's name, such as ib0", parse_interface, NULL},
};
