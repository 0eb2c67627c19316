/* The file in which a run says how it is doing, for `reprieve status` on any node. */
#ifndef RP_STATUS_H
#define RP_STATUS_H

#include "store/owner.h"

#define RP_STATUS_EVERY_MS (5 * RP_SECOND_MS)

/* Adds the time. A failure costs only a stale status. */
void rp_status_write(const char *directory, uint64_t epoch, json_t *status);

/* The newest run's report, brought up to date as far as the clock alone can. With no run, it has
 * only a state. NULL if memory is short. */
json_t *rp_status_read(const char *directory);

#endif
