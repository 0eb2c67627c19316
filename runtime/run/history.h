/* What a run directory remembers from one run to the next. */
#ifndef RP_HISTORY_H
#define RP_HISTORY_H

#include "store/owner.h"

typedef struct {
    int64_t job; /* whose strikes these are */
    int64_t strikes;
    int64_t stop_ms;
} rp_history;

/* All zero, but for the job, if nothing is remembered. */
rp_history rp_history_read(const char *directory, int64_t job);
void rp_history_write(rp_owner *owner, const char *directory, const rp_history *history);

#endif
