/* What a client asks of a table of leases, be it rank 0's (table.c) or a server's (table.lua).
 * A ticket is a place in the queue, and then a lease. The client picks its id, so any request can
 * be repeated. table.lua has these numbers too. */
#ifndef RP_LEASE_PROTOCOL_H
#define RP_LEASE_PROTOCOL_H

#include <stdint.h>

#define RP_LEASE_NAME_MAX 200
#define RP_LEASE_HOLDER_MAX 160

typedef enum {
    RP_LEASE_OPEN = 0,
    RP_LEASE_TRY = 1,     /* for a lease, or BUSY */
    RP_LEASE_QUEUE = 2,   /* for a lease, or QUEUED and a second answer when that changes */
    RP_LEASE_HURRY = 3,   /* the same, ahead of all who do not hurry */
    RP_LEASE_RENEW = 4,   /* DONE or LOST */
    RP_LEASE_RECLAIM = 5, /* counts a lost lease again. DONE if only a restart had lost it */
    RP_LEASE_RELEASE = 6, /* a lease or a place. DONE or LOST */
    RP_LEASE_CLOSE = 7,
    RP_LEASE_REPORT = 8,
} rp_lease_verb;

typedef enum {
    RP_LEASE_DONE = 0,
    RP_LEASE_GRANTED = 1,
    RP_LEASE_QUEUED = 2,
    RP_LEASE_BUSY = 3,
    RP_LEASE_LOST = 4, /* there is no such ticket; a waiter asks again */
    RP_LEASE_CLOSED = 5,
    RP_LEASE_OTHER_LIMIT = 6,
    RP_LEASE_NO_MEMORY = 7,
} rp_lease_outcome;

typedef struct {
    rp_lease_verb verb;
    const char *name;
    uint32_t limit; /* 0: whatever it is, and CLOSED if there is no such semaphore */
    uint64_t seen;  /* from the handle's last answer, or 0: tells a closed name from a new one */
    uint64_t id;
    const char *holder;
    int64_t timeout_ms;
    uint64_t token; /* to reclaim */
} rp_lease_request;

typedef struct {
    rp_lease_outcome outcome;
    uint64_t seen;  /* 0 for no news */
    uint64_t token; /* that was granted, or 0 */
    uint32_t limit;
    uint32_t held;
    uint32_t waiters;
    int64_t recheck_ms; /* when a waiter should ask again, or a new handle may begin; or 0 */
    char *report;       /* JSON, which the receiver frees */
} rp_lease_answer;

#endif
