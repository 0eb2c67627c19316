/* What the commands print. */
#ifndef RP_DISPLAY_H
#define RP_DISPLAY_H

#include <jansson.h>

#include "base/error.h"
#include "settings/quantity.h"
#include "store/progress.h"

/* A line on stderr that counts up, if that is a terminal. Clear it before printing. */
rp_progress rp_progress_line(const char *verb);
void rp_clear_progress(void);

/* These give NULL and 0 for a key that is missing, or has another type. */
static inline const char *rp_text_of(const json_t *facts, const char *key)
{
    return json_string_value(json_object_get(facts, key));
}

static inline long long rp_number_of(const json_t *facts, const char *key)
{
    return json_integer_value(json_object_get(facts, key));
}

/* Takes over `value`. */
void rp_print_json(json_t *value);

/* Gives the exit code, and reports a failure, which may also be one to print. */
int rp_conclude(reprieve_status status);

#endif
