/* A connection to a table of leases. One thread at a time uses it. No call but dial blocks. */
#ifndef RP_LEASE_LINE_H
#define RP_LEASE_LINE_H

#include "lease/place.h"
#include "lease/protocol.h"

/* Beside the usual statuses. Each sets this thread's error. */
#define RP_BROKEN REPRIEVE_ERR_PEER /* worth another try, on another line */
#define RP_NO_RUN REPRIEVE_ERR_OWNED

typedef struct rp_line {
    int socket;
    bool is_blocked; /* it cannot take another request until its answer has come */
    struct rp_line *next;
} rp_line;

typedef struct {
    reprieve_status (*dial)(const rp_place *place, rp_line **line);
    void (*hang_up)(rp_line *line);
    /* Answers to earlier requests are dropped. A failure shows in receive. */
    void (*send)(rp_line *line, const rp_lease_request *request);
    /* After QUEUED: has the second answer come on this line; LOST if there is none in time. */
    void (*listen)(rp_line *line, uint64_t id, int64_t recheck_ms);
    /* REPRIEVE_WAITING until the answer is whole. */
    reprieve_status (*receive)(rp_line *line, rp_lease_answer *answer);
    /* Whether silence may mean that the line is dead. Rank 0 takes hanging up for an exit. */
    bool redial_when_silent;
} rp_line_kind;

extern const rp_line_kind rp_run_line;
extern const rp_line_kind rp_redis_line;

#endif
