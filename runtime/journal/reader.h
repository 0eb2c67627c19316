/* Reading the journal, beside a live run or after any crash. */
#ifndef RP_JOURNAL_READER_H
#define RP_JOURNAL_READER_H

#include <jansson.h>

#include "base/error.h"

/* Past this a number is taken for junk, so that sums of them cannot overflow. */
#define RP_RECORD_NUMBER_MAX (INT64_C(1) << 53)

typedef struct {
    size_t file; /* tells one writer from the next */
    const char *event;
    int64_t time_ms; /* on the writer's clock */
    json_t *fields;
} rp_record;

typedef reprieve_status rp_record_fn(void *context, const rp_record *record);

/* Visits each file's records in the order written, and the files in the order of their names.
 * `skipped` counts lines that are torn or are no records. No journal is an empty one. */
reprieve_status rp_journal_read(const char *directory, rp_record_fn *visit, void *context,
                                size_t *skipped);

/* -1 and "" for a field that is missing or has the wrong type. */
int64_t rp_record_number(const rp_record *record, const char *key);
const char *rp_record_text(const rp_record *record, const char *key);
bool rp_record_is(const rp_record *record, const char *event);

#endif
