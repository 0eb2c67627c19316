/* Who holds each semaphore of a run, and who is next. It does no I/O: requests and the time go in,
 * and answers come out. */
#ifndef RP_LEASE_TABLE_H
#define RP_LEASE_TABLE_H

#include <jansson.h>
#include <stdbool.h>

#include "lease/protocol.h"

typedef struct rp_table rp_table;

/* One connection. Its tickets go when it is known to be dead. Starts zeroed. */
typedef struct {
    struct rp_entry *tickets;
} rp_table_client;

typedef struct {
    uint64_t tokens_above;
    uint64_t identity; /* random, so that a handle from another run counts as new */

    void *context;
    /* The second answer to a client's request `serial`, which was QUEUED. */
    void (*wake)(void *context, rp_table_client *client, uint32_t serial,
                 const rp_lease_answer *answer);
    void (*expired)(void *context, const char *name, const char *holder, int64_t timeout_ms);
} rp_table_setup;

/* Its clock starts at 0. NULL if memory is short. Clients must leave before it is freed. */
rp_table *rp_table_new(const rp_table_setup *setup);
void rp_table_free(rp_table *table);

/* Moves the clock to `now_ms`, and expires what is due. Gives a time before which nothing more is,
 * or INT64_MAX. */
int64_t rp_table_tick(rp_table *table, int64_t now_ms);

rp_lease_answer rp_table_ask(rp_table *table, rp_table_client *client, uint32_t serial,
                             const rp_lease_request *request);

/* The connection has ended. Unless its process is known to have exited, its leases stay until they
 * expire or another connection takes them over. */
void rp_table_leave(rp_table *table, rp_table_client *client, bool exited);

/* An array of every semaphore's metrics. */
json_t *rp_table_describe(const rp_table *table);

#endif
