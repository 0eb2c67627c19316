/* What follows the plugin's path in plugstack.conf. */
#ifndef RP_SITE_LINE_H
#define RP_SITE_LINE_H

#include "settings/settings.h"

/* Slurm reads no longer line. */
#define RP_SITE_LINE_MAX 4096

/* Where to put what the line says. What it does not mention is left as it is. */
typedef struct {
    bool *on_by_default;
    char *warden;   /* PATH_MAX bytes */
    char *scontrol; /* PATH_MAX bytes */
    rp_settings *settings;
} rp_site_choices;

reprieve_status rp_read_site_line(const rp_site_choices *site, const char *line);

#endif
