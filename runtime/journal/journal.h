/* The run directory's record of what happened: JSON lines, one writer to a file. */
#ifndef RP_JOURNAL_H
#define RP_JOURNAL_H

#include <jansson.h>

#include "base/error.h"

/* Opens this process's own file in the journal folder. -1 on failure, which the calls below take:
 * a full disk must not get in the way of a decision. */
int rp_journal_open(int folder_fd, const char *writer);

/* Appends {"time_ms", "event", ...fields}. Takes over `fields`, which may be NULL. */
void rp_journal_record(int journal, const char *event, json_t *fields);

/* The same, with a message that also goes to the job's output. */
void rp_journal_announce(int journal, const char *event, json_t *fields, const char *format, ...)
    RP_PRINTF(4);

/* A JSON string from any bytes, such as a path. Text that is not UTF-8 loses its high bytes. */
json_t *rp_json_text(const char *text);

#endif
