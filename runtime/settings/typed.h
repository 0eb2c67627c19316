/* Text as people type and paste it. */
#ifndef RP_TYPED_H
#define RP_TYPED_H

#include "base/error.h"

/* Part of a string. */
typedef struct {
    const char *start;
    size_t length;
} rp_span;

rp_span rp_span_of(const char *text);

/* The size in bytes of the blank that `text` begins with, or 0. Line ends, non-breaking spaces
 * and marks of no width are blanks too. */
size_t rp_blank_size(const char *text);

/* Without the blanks and the pairs of quotes, straight or curly, around it. */
rp_span rp_trim(rp_span text);

/* Copies that, with typographic spaces and dashes made plain. False if it does not fit. */
bool rp_tidy(char *plain, size_t size, rp_span text);

/* Case, and - or _, do not matter. */
bool rp_same_key(const char *key, const char *name);

/* What follows the = of "key=value", untrimmed, if the key is `name`; else NULL. */
const char *rp_value_for(const char *assignment, const char *name);

/* on, yes, true, 1, off, no, false, 0 and the like. */
bool rp_parse_switch(const char *text, bool *on);

/* Refuses a path that was meant for a shell, or has stray characters around it, unless it exists
 * as it is. To create it would be to start afresh beside the folder that was meant. */
reprieve_status rp_check_typed_path(const char *path);

#endif
