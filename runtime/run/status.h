/* The file in which a run says how it is doing, for `reprieve status` on any node. */
#ifndef RP_STATUS_H
#define RP_STATUS_H

#include <stdatomic.h>

#include "store/owner.h"

#define RP_STATUS_EVERY_MS (5 * RP_SECOND_MS)

/* The job's, as rank 0's warden last gave it. Any thread. */
typedef struct {
    _Atomic int64_t end_ms; /* 0 if there is none, or it is not known */
    _Atomic int64_t lead_ms;
} rp_deadline;

void rp_status_add_deadline(json_t *status, const rp_deadline *deadline);

/* Adds the time. A failure costs only a stale status. */
void rp_status_write(const char *directory, uint64_t epoch, json_t *status);

/* The newest run's report, brought up to date as far as the clock alone can. With no run, it has
 * only a state. NULL if memory is short. */
json_t *rp_status_read(const char *directory);

#endif
