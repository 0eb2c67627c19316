#include "link/session.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* Heartbeats confirm messages long before so many are open. */
#define KEPT_MAX 4096

struct rp_kept {
    struct rp_kept *prev, *next;
    size_t size;
    uint8_t bytes[];
};

static void forget_up_to(rp_session *session, uint64_t count)
{
    for (; session->kept && session->forgotten < count; session->forgotten++) {
        struct rp_kept *oldest = session->kept;
        DL_DELETE(session->kept, oldest);
        free(oldest);
    }
}

void rp_session_free(rp_session *session)
{
    forget_up_to(session, session->sent);
}

rp_message rp_session_stamp(rp_session *session, const rp_message *message)
{
    rp_message stamped = *message;
    stamped.heard = session->heard;
    uint8_t bytes[RP_MESSAGE_MAX];
    size_t size = rp_message_encode(&stamped, bytes);
    struct rp_kept *copy = malloc(sizeof *copy + size);
    session->sent++;
    if (!copy) {
        rp_session_free(session);
        session->forgotten = session->sent;
        return stamped;
    }
    copy->size = size;
    memcpy(copy->bytes, bytes, size);
    DL_APPEND(session->kept, copy);
    if (session->sent > KEPT_MAX)
        forget_up_to(session, session->sent - KEPT_MAX);
    return stamped;
}

void rp_session_hear(rp_session *session, const rp_message *message)
{
    session->heard++;
    forget_up_to(session, message->heard);
}

bool rp_session_can_resume(const rp_session *session, uint64_t heard)
{
    return session->forgotten <= heard && heard <= session->sent;
}

void rp_session_resume(rp_session *session, uint64_t heard,
                       void (*send)(void *context, const rp_message *message), void *context)
{
    forget_up_to(session, heard);
    for (const struct rp_kept *copy = session->kept; copy; copy = copy->next) {
        rp_message message;
        if (rp_message_decode(copy->bytes, copy->size, &message))
            send(context, &message);
    }
}
