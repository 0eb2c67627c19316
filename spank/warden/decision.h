/* The part of the policy that talks to the controller: when to ask it, and how a requeue is decided
 * and seen through. */
#ifndef RP_DECISION_H
#define RP_DECISION_H

#include "warden/policy.h"

/* Starts to decide at `from_ms`, unless that is under way or the job has been requeued. Gives the
 * decision if it is a new one. */
rp_decision *rp_decision_begin(rp_policy *policy, int64_t from_ms);

/* Whether a program that does not link the runtime is to get a signal at the lead time. */
bool rp_wants_warning(const rp_policy *policy);

/* Has the facts read again soon. */
void rp_decision_refresh(rp_policy *policy, int64_t now_ms);

/* After a SIGCONT. A suspension moves the job's end, and may have outlasted the old time to stop.
 */
void rp_decision_continued(rp_policy *policy, int64_t now_ms);

rp_action rp_decision_next(rp_policy *policy, int64_t now_ms);
int64_t rp_decision_wake_ms(const rp_policy *policy);

#endif
