/* Requests and answers as RP_GUEST messages of the link. */
#ifndef RP_LEASE_GUEST_H
#define RP_LEASE_GUEST_H

#include "lease/protocol.h"
#include "link/message.h"

/* A report is longer than a message. Each answer to a REPORT has a page of it in `text`, which is
 * empty at the end, and a request's token says where the page starts. */
rp_message rp_guest_request(const rp_lease_request *request, uint32_t serial);
rp_message rp_guest_answer(const rp_lease_answer *answer, uint32_t serial);

/* The request points into the message, which is changed. */
bool rp_guest_read_request(rp_message *message, rp_lease_request *request);
rp_lease_answer rp_guest_read_answer(const rp_message *message);

#endif
