#include "lease/guest.h"

#include <string.h>

_Static_assert(RP_LEASE_NAME_MAX + 1 + RP_LEASE_HOLDER_MAX <= RP_ERROR_MAX, "both must fit");

rp_message rp_guest_request(const rp_lease_request *request, uint32_t serial)
{
    rp_message message = {.kind = RP_GUEST,
                          .serial = serial,
                          .reasons = request->verb,
                          .count = request->limit,
                          .balance = request->seen,
                          .step = request->id,
                          .ms = request->timeout_ms,
                          .size = request->token};
    stpcpy(stpcpy(stpcpy(message.text, request->name), "\n"), request->holder);
    return message;
}

bool rp_guest_read_request(rp_message *message, rp_lease_request *request)
{
    char *gap = memchr(message->text, '\n', RP_LEASE_NAME_MAX + 1);
    if (message->kind != RP_GUEST || !gap || message->ms <= 0 || message->ms > INT64_MAX / 2)
        return false;
    *gap = '\0';
    *request = (rp_lease_request){.verb = message->reasons,
                                  .name = message->text,
                                  .limit = message->count,
                                  .seen = message->balance,
                                  .id = message->step,
                                  .holder = gap + 1,
                                  .timeout_ms = message->ms,
                                  .token = message->size};
    return true;
}

rp_message rp_guest_answer(const rp_lease_answer *answer, uint32_t serial)
{
    return (rp_message){.kind = RP_GUEST,
                        .serial = serial,
                        .reasons = answer->outcome,
                        .balance = answer->seen,
                        .size = answer->token,
                        .count = answer->limit,
                        .rank = answer->held,
                        .step = answer->waiters};
}

rp_lease_answer rp_guest_read_answer(const rp_message *message)
{
    return (rp_lease_answer){.outcome = message->reasons,
                             .seen = message->balance,
                             .token = message->size,
                             .limit = message->count,
                             .held = message->rank,
                             .waiters = (uint32_t)message->step};
}
