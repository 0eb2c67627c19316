/* A rank's half of the agreement, with no I/O: its count of steps, and what it must do at which.
 * Calls need a lock in common, unless they say otherwise. */
#ifndef RP_ORDERS_H
#define RP_ORDERS_H

#include <stdatomic.h>

#include "link/message.h"

/* The word counts completed steps above two bits, either of which calls for rp_orders_take(). */
#define RP_ORDERS_DUE UINT64_C(1)
#define RP_STOP_NOTICED UINT64_C(2)
#define RP_ATTENTION (RP_ORDERS_DUE | RP_STOP_NOTICED)
#define RP_ONE_STEP UINT64_C(4)

typedef struct {
    _Atomic uint64_t word;
    atomic_bool is_noticing;
    _Atomic uint64_t noticed_step; /* the count when RP_STOP_NOTICED was set */
    atomic_bool stop_ordered;

    bool by_vote;
    uint64_t restored_step;
    bool asked; /* a round awaits its order */
    uint64_t reported_step;
    rp_message save; /* each applies at its step, if it has reasons */
    rp_message stop;
} rp_orders;

/* Needs no lock. */
static inline uint64_t rp_orders_steps(const rp_orders *orders)
{
    return orders->word / RP_ONE_STEP;
}

/* Needs no lock, and is safe in a signal handler. The rank will not go past the step that is under
 * way without an order, so where it stops does not depend on how fast the notice travels. */
void rp_orders_notice_stop(rp_orders *orders);

/* Needs no lock. */
static inline bool rp_orders_stop_pending(const rp_orders *orders)
{
    return orders->stop_ordered || orders->word & RP_STOP_NOTICED;
}

/* Takes a RESTORED, ASK, ORDER, PROPOSE or GO_ON. An ASK is answered with rp_orders_position(). */
void rp_orders_receive(rp_orders *orders, const rp_message *message);

/* The steps to tell the coordinator of: not one at whose end the rank is still waiting. */
uint64_t rp_orders_position(const rp_orders *orders);

/* Whether the rank, having ended a step, must hear more before it takes its orders. */
bool rp_orders_must_wait(const rp_orders *orders);

/* Gives an ORDER with the reasons that apply to the step just ended, if any. With `is_last`, a stop
 * is put off until the step after. */
rp_message rp_orders_take(rp_orders *orders, bool is_last);

#endif
