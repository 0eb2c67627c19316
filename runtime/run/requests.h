/* How commands reach a run from any node: a file in the owner's folder, which the run replaces with
 * an answer. A request cannot outlive the run that it was meant for. */
#ifndef RP_REQUESTS_H
#define RP_REQUESTS_H

#include "store/owner.h"

#define RP_REQUESTS_POLL_MS 250
#define RP_ANSWER_MAX RP_ERROR_MAX

/* The command's side. `reason` is RP_REQUEST or RP_STOP. Waits for the answer. */
reprieve_status rp_request(const char *directory, uint32_t reason, int64_t timeout_ms,
                           char answer[RP_ANSWER_MAX]);

/* The run's side. Marks the waiting requests for `reason` as taken; false if there are none. */
bool rp_requests_take(const char *directory, const rp_owner *owner, uint32_t reason);

/* Answers those that are marked as taken. */
void rp_requests_answer(const char *directory, rp_owner *owner, uint32_t reason,
                        reprieve_status status, const char *answer);

#endif
