/* What a member's two files share. All but the thread's body are called with the lock held. */
#ifndef RP_MEMBER_THREAD_H
#define RP_MEMBER_THREAD_H

#include "run/member.h"

void *rp_member_serve(void *member);

static inline bool rp_member_is_over(const rp_member *member)
{
    return member->inbox[RP_OVER].kind;
}

/* False if there is no link to send it on. */
bool rp_member_put(rp_member *member, const rp_message *message);
rp_activity rp_member_activity(const rp_member *member);
void rp_member_put_pong(rp_member *member);
void rp_member_put_end(rp_member *member, rp_outcome outcome, uint32_t reasons);

/* These end the run on this rank, unless it is over already. */
void rp_member_end(rp_member *member, const rp_message *over);
void rp_member_break_off(rp_member *member, const char *why);

#endif
