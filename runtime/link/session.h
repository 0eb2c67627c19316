/* One side's record of a conversation that may span several connections. Each message says how many
 * its sender has heard, and is kept until the other side says that it has heard it. So after a
 * break both sides can send again exactly what was lost. It does no I/O. */
#ifndef RP_SESSION_H
#define RP_SESSION_H

#include "link/message.h"

/* Starts as all zeros. */
typedef struct {
    uint64_t heard;
    uint64_t sent;
    uint64_t forgotten; /* how many of those sent are no longer kept */
    struct rp_kept *kept;
} rp_session;

void rp_session_free(rp_session *session);

/* Gives the message to send, which it keeps. */
rp_message rp_session_stamp(rp_session *session, const rp_message *message);

/* For each message received, other than the two that open a connection. */
void rp_session_hear(rp_session *session, const rp_message *message);

/* Whether all is still kept that a peer has missed who has heard so many. */
bool rp_session_can_resume(const rp_session *session, uint64_t heard);

void rp_session_resume(rp_session *session, uint64_t heard,
                       void (*send)(void *context, const rp_message *message), void *context);

#endif
