/* What differs between two checkpoints. */
#ifndef RP_COMPARE_H
#define RP_COMPARE_H

#include <jansson.h>

#include "base/error.h"

/* Python's unused generators differ from one process to the next, and all go by this name. */
#define RP_GENERATORS "reprieve.generators"

typedef struct {
    json_t *found; /* for each name, a phrase that says how it differs */
    size_t tensors;
    size_t values;
} rp_differences;

/* The caller releases `found` whatever the result. */
reprieve_status rp_compare(const char *one_folder, const char *other_folder,
                           rp_differences *result);

/* Keeps the first phrase for a name. */
void rp_note_difference(rp_differences *result, const char *name, const char *format, ...)
    RP_PRINTF(3);

/* values.c: the plain values in a checkpoint from Python, as an object with dotted names. */
json_t *rp_flatten_tree(const char *text, size_t size);
void rp_compare_values(json_t *one, json_t *other, const char *where, rp_differences *result);

#endif
