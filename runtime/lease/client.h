/* A handle's insides. The calling thread makes its own round trip, on a line that it borrows. */
#ifndef RP_LEASE_CLIENT_H
#define RP_LEASE_CLIENT_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "lease/line.h"
#include "reprieve_lease.h"

/* How long a server that is there may take to answer, and how long one may be away. */
#define RP_ANSWER_MS (5 * RP_SECOND_MS)
#define RP_OUTAGE_MS (5 * RP_MINUTE_MS)

typedef struct rp_ticket {
    uint64_t id;
    uint64_t token; /* 0 while it waits */
    pthread_t taker;
    int64_t confirmed_ms; /* when the last request that prolonged it was sent */
    int64_t renew_at_ms;
    bool is_lost;
    bool is_void; /* its semaphore has gone, or it was given up for a stop */
    struct rp_ticket *prev, *next;
} rp_ticket;

/* The part of a handle that a forked child must make afresh. */
typedef struct {
    reprieve_semaphore *semaphore;
    unsigned forks;
    char holder[RP_LEASE_HOLDER_MAX];
    _Atomic uint64_t last_id;
    atomic_bool quitting;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t quit;
    rp_line *idle_lines;
    rp_ticket *tickets;  /* in the order of renewal */
    rp_ticket *renewing; /* cleared if it goes meanwhile */
    pthread_t renewer;
    enum {
        RP_NO_RENEWER,
        RP_RENEWER_RUNS,
        RP_RENEWER_DONE
    } renewer_state;
} rp_client;

struct reprieve_semaphore {
    char name[RP_LEASE_NAME_MAX + 1];
    uint32_t limit;
    int64_t timeout_ms;
    rp_place place;
    const rp_line_kind *lines;
    _Atomic uint64_t seen;
    rp_client *_Atomic client;
};

typedef struct {
    rp_client *client;
    bool (*give_up)(void *argument); /* or NULL */
    void *argument;

    rp_line *line;
    int sends;
    int64_t sent_ms;
    int64_t clock_ms; /* the time it has waited, without suspensions */
} rp_call;

/* handle.c */
/* This process's. NULL if memory is short or there is no handle. */
rp_client *rp_client_of(reprieve_semaphore *semaphore);
/* A handle for metrics and for closing, whatever the limit. It creates no semaphore. */
reprieve_status rp_semaphore_look_up(reprieve_semaphore **semaphore, const char *name,
                                     const char *url);

/* call.c */
/* Asks, again and on other lines if need be, for about `patience_ms`. The outcomes from CLOSED on
 * are failures. REPRIEVE_CANCELLED if the call gives up. */
reprieve_status rp_call_ask(rp_call *call, rp_lease_verb verb, const rp_ticket *ticket,
                            int64_t patience_ms, rp_lease_answer *answer);
/* Lets that much time pass. */
void rp_call_pause(rp_call *call, int64_t pause_ms);
/* After QUEUED, waits for the next answer. It is LOST, too, if the time is up or the line broke. */
reprieve_status rp_call_await_turn(rp_call *call, const rp_ticket *ticket, int64_t wait_ms,
                                   rp_lease_answer *answer);
/* Gives the line back, and `status` in its public form. */
reprieve_status rp_call_end(rp_call *call, reprieve_status status);

/* renewer.c. All but the last are called with the lock held. */
/* Has the ticket renewed from now on. */
reprieve_status rp_ticket_keep(rp_client *client, rp_ticket *ticket);
void rp_ticket_drop(rp_client *client, rp_ticket *ticket);
void rp_renewer_stop(rp_client *client);

#endif
