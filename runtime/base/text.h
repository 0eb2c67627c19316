/* Strings in buffers of a fixed size. */
#ifndef RP_TEXT_H
#define RP_TEXT_H

#include "base/error.h"

/* Formats into `buffer`. False if the text had to be cut. */
bool rp_format(char *buffer, size_t size, const char *format, ...) RP_PRINTF(3);
/* The same, after what the buffer already holds. */
bool rp_append(char *buffer, size_t size, const char *format, ...) RP_PRINTF(3);

#define RP_FORMAT(array, ...) rp_format((array), sizeof(array), __VA_ARGS__)
#define RP_APPEND(array, ...) rp_append((array), sizeof(array), __VA_ARGS__)
#define RP_COPY(array, text) rp_format((array), sizeof(array), "%s", (text))

bool rp_starts_with(const char *text, const char *prefix);
/* The rest of `text`, or NULL if it does not start with `prefix`. */
const char *rp_after(const char *text, const char *prefix);

/* Reads a whole number from 0 to INT64_MAX, with nothing around it. Takes NULL. */
bool rp_parse_count(const char *text, int64_t *count);

#endif
