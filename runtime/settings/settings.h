/* The one table of settings. Flags, variables, plugstack.conf keys and the program's own keys are
 * all spellings of its rows. */
#ifndef RP_SETTINGS_H
#define RP_SETTINGS_H

#include "base/error.h"

typedef enum {
    RP_SET_LEAD,         /* auto, or milliseconds */
    RP_SET_EVERY,        /* auto, off, milliseconds or steps */
    RP_SET_KEEP,         /* auto, all, or a count */
    RP_SET_SIGNAL,       /* a signal number */
    RP_SET_REQUEUE_ON,   /* reason bits */
    RP_SET_MAX_RESTARTS, /* a count */
    RP_SET_HANG,         /* auto, off, or milliseconds */
    RP_SET_MEMORY,       /* auto, or bytes */
    RP_SET_INTERFACE,    /* auto, or the name in `text` */
    RP_SETTING_COUNT,
} rp_setting;

/* Weakest first. */
typedef enum {
    RP_FROM_DEFAULT,
    RP_FROM_SITE,
    RP_FROM_PROGRAM,
    RP_FROM_ENVIRONMENT,
    RP_FROM_FLAG,
} rp_source;

typedef enum {
    RP_GIVEN,
    RP_STEPS,
    RP_AUTO,
    RP_OFF,
    RP_ALL,
} rp_form;

typedef struct {
    rp_source source;
    rp_form form;
    int64_t number;
    char text[48]; /* with no spaces; parses to the same value */
} rp_value;

typedef struct {
    rp_value value[RP_SETTING_COUNT];
    rp_value limit[RP_SETTING_COUNT]; /* in force where the source is RP_FROM_SITE */
} rp_settings;

typedef struct {
    const char *name; /* as in a flag: "max-restarts" */
    const char *argument;
    const char *fallback;
    const char *help;
    const char *accepts; /* completes "give ..." */
    bool (*parse)(const char *text, rp_value *value);
    /* Gives a value that is within the limit; NULL where a site can set none. */
    rp_value (*clamp)(const rp_value *value, const rp_value *limit);
} rp_setting_row;

extern const rp_setting_row rp_setting_table[RP_SETTING_COUNT];

/* Room for rp_settings_encode(). */
#define RP_SETTINGS_TEXT_MAX 1024

void rp_settings_init(rp_settings *settings);

/* Checks `text` and keeps it, unless a stronger source has spoken. `spelling` is what the user
 * typed to name the setting, for the error. */
reprieve_status rp_settings_set(rp_settings *settings, rp_setting setting, const char *text,
                                rp_source source, const char *spelling);

/* The same for "key=value". The key may be spelled as a flag or a variable. A site
 * may also say "limit.key=value". */
reprieve_status rp_settings_assign(rp_settings *settings, const char *assignment, rp_source source);

/* Reads the REPRIEVE_* variables. */
reprieve_status rp_settings_read_environment(rp_settings *settings);

/* Brings each value within the site's limit, and tells `report` of each change. */
void rp_settings_clamp(rp_settings *settings, void (*report)(void *context, const char *line),
                       void *context);

/* As words, such as "flag.lead=90s limit.every=5m", to be merged into another process's settings.
 * Of two values from equal sources, the merged one wins. Unknown words are passed over, because
 * the other side may be a later release. */
void rp_settings_encode(const rp_settings *settings, char text[RP_SETTINGS_TEXT_MAX]);
void rp_settings_merge(rp_settings *settings, const char *text);

#endif
