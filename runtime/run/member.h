/* A rank's side of the link and of the warden's socket. Its thread answers the coordinator while
 * the training thread is busy, and leaves what that thread must act on in an inbox. It does no
 * file I/O. */
#ifndef RP_MEMBER_H
#define RP_MEMBER_H

#include <pthread.h>

#include "coordinator/orders.h"
#include "gpu/voter.h"
#include "link/uplink.h"
#include "run/status.h"
#include "wire/wire.h"

typedef struct {
    rp_orders orders;
    /* For heartbeats to report. */
    _Atomic uint64_t heading_for;
    _Atomic uint64_t loop_ended_at;
    _Atomic int64_t fetch_waited_ms;
    /* Marks of the semaphores that stand between a stop and this rank, or any rank. */
    _Atomic uint64_t needs_leases;
    _Atomic uint64_t leases_needed;

    rp_deadline deadline;

    pthread_t thread;
    bool started;
    int warden;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    rp_awake_clock clock;
    rp_uplink link;
    uint32_t unsent_reasons;
    uint32_t sent_reasons; /* those that need not be sent again for now */
    bool quitting;
    bool warden_expects_end;
    bool released;
    rp_message inbox[RP_KIND_COUNT]; /* the latest of each kind */

    int phases; /* begun at phase_step, and not ended */
    uint64_t phase_step;
    int64_t phase_until_ms; /* 0 unless a phase has a timeout */
    char phase_overrun[160];

    rp_voter *voter; /* NULL unless the ranks vote */

    rp_message last_begun;
    uint32_t saves_open;
    uint64_t committed_step; /* of the newest point to resume from */
    rp_message misuse;
} rp_member;

/* Takes over the warden's socket, which may be -1. rp_member_stop() is due whatever the result. */
reprieve_status rp_member_start(rp_member *member, int warden);
void rp_member_stop(rp_member *member);

/* Takes over the channel. */
void rp_member_attach(rp_member *member, rp_channel *channel, const rp_route *route, uint32_t rank);

/* From now on notices and proposals go to the voter, which the caller keeps. NULL ends that. */
void rp_member_use_voter(rp_member *member, rp_voter *voter);
/* The vote may outrun the proposal. For a misuse this waits for it, and gives its text. */
void rp_member_stop_was_voted(rp_member *member, uint32_t reasons, char text[RP_ERROR_MAX]);

/* Any thread: fails the run on all ranks with this thread's error, unless it is over already, and
 * waits for no answer. Gives the OVER. */
rp_message rp_member_fail(rp_member *member, reprieve_status status);

/* Any thread. False if there is no link to send it on. */
bool rp_member_send(rp_member *member, const rp_message *message);

/* Any thread: sends a heartbeat unasked. */
void rp_member_report_step(rp_member *member);

static inline uint64_t rp_member_steps(const rp_member *member)
{
    return rp_orders_steps(&member->orders);
}

/* Waits for a message of either kind, and takes it from the inbox; or gives the OVER, which stays.
 * At the deadline it gives RP_NO_MESSAGE. */
rp_message rp_member_await(rp_member *member, rp_kind kind, rp_kind other, int64_t deadline_ms);

/* For the training thread, having ended a step: sits out a round if one is under way. Gives
 * what rp_orders_take() does, or the OVER. */
rp_message rp_member_orders(rp_member *member, bool is_last);

/* For the training thread, between steps and with no data: offers to stop here, if a stop is
 * ordered for a later step, and waits for the answer. rp_member_orders() then has it. */
void rp_member_offer_idle(rp_member *member);

/* A phase that is left open ends with the next step. */
void rp_member_count_phases(rp_member *member, int change);
/* Any thread. */
bool rp_member_is_in_phase(rp_member *member);

/* Fails the run, saying that this rank did `overrun`, unless called again within the time. 0 is no
 * limit. */
void rp_member_limit_phase(rp_member *member, int64_t timeout_ms, const char *overrun);

void rp_member_begin_save(rp_member *member, const rp_message *begin);
/* Waits until at most `most` saves are open. Gives the last one's SAVED if there is one, or the
 * OVER that cut them short. */
rp_message rp_member_await_saves(rp_member *member, uint32_t most);
/* The same for all of them, but it gives up quietly. */
void rp_member_linger_for_saves(rp_member *member, int64_t deadline_ms);
bool rp_member_has_committed(rp_member *member, uint64_t step);
/* A save that failed because only some ranks made it, if its status says so. */
rp_message rp_member_misuse(rp_member *member);

void rp_member_tell_warden_open(rp_member *member, const rp_wire_message *open);
/* Only the first end is sent. */
void rp_member_tell_warden_end(rp_member *member, rp_outcome outcome, uint32_t reasons);
void rp_member_await_release(rp_member *member, int64_t deadline_ms);

#endif
