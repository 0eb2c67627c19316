#include "lease/table.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "base/text.h"
#include "journal/journal.h"

#define BIRTHS_MAX (UINT64_C(1) << 40)

typedef enum {
    HOLDING,
    HURRYING,
    WAITING,
    STANDINGS
} standing;

typedef struct rp_entry {
    uint64_t id;
    struct semaphore *semaphore;
    standing standing;
    uint64_t token;
    int64_t since_ms;
    int64_t timeout_ms;
    int64_t expires_ms;
    rp_table_client *client; /* or NULL */
    uint32_t serial;
    char holder[RP_LEASE_HOLDER_MAX];
    struct rp_entry *prev, *next;               /* of the same standing, oldest first */
    struct rp_entry *client_prev, *client_next; /* of the same client */
    UT_hash_handle hh;
} ticket;

typedef struct semaphore {
    char name[RP_LEASE_NAME_MAX + 1];
    uint32_t limit;
    uint64_t birth;
    ticket *by_id;
    ticket *lists[STANDINGS];
    uint32_t counts[STANDINGS];
    int64_t acquires, releases, expiries, waited_ms;
    UT_hash_handle hh;
} semaphore;

struct rp_table {
    rp_table_setup setup;
    semaphore *semaphores;
    uint64_t newest_token;
    uint64_t births;
    int64_t now_ms;
    int64_t sweep_at_ms;
};

static rp_lease_answer answer_for(const semaphore *about, rp_lease_outcome outcome, uint64_t token)
{
    return (rp_lease_answer){.outcome = outcome,
                             .seen = outcome < RP_LEASE_CLOSED ? about->birth : 0,
                             .token = token,
                             .limit = about->limit,
                             .held = about->counts[HOLDING],
                             .waiters = about->counts[HURRYING] + about->counts[WAITING]};
}

static void wake(rp_table *table, const ticket *waiter, rp_lease_outcome outcome)
{
    rp_lease_answer answer = answer_for(waiter->semaphore, outcome, waiter->token);
    if (waiter->client)
        table->setup.wake(table->setup.context, waiter->client, waiter->serial, &answer);
}

static void enlist(ticket *entry, standing as)
{
    entry->standing = as;
    DL_APPEND(entry->semaphore->lists[as], entry);
    entry->semaphore->counts[as]++;
}

static void delist(ticket *entry)
{
    DL_DELETE(entry->semaphore->lists[entry->standing], entry);
    entry->semaphore->counts[entry->standing]--;
}

static void bind_to(ticket *entry, rp_table_client *client)
{
    if (entry->client)
        DL_DELETE2(entry->client->tickets, entry, client_prev, client_next);
    entry->client = client;
    if (client)
        DL_APPEND2(client->tickets, entry, client_prev, client_next);
}

static void prolong(rp_table *table, ticket *entry)
{
    entry->expires_ms = table->now_ms + entry->timeout_ms;
    table->sweep_at_ms = MIN(table->sweep_at_ms, entry->expires_ms);
}

static ticket *add(rp_table *table, semaphore *to, const rp_lease_request *request, standing as)
{
    ticket *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    *entry = (ticket){.id = request->id,
                      .semaphore = to,
                      .since_ms = table->now_ms,
                      .timeout_ms = request->timeout_ms};
    memccpy(entry->holder, request->holder, '\0', sizeof entry->holder - 1);
    HASH_ADD(hh, to->by_id, id, sizeof entry->id, entry);
    if (!entry->hh.tbl) {
        free(entry);
        return NULL;
    }
    enlist(entry, as);
    return entry;
}

static void discard(ticket *entry)
{
    bind_to(entry, NULL);
    delist(entry);
    HASH_DEL(entry->semaphore->by_id, entry);
    free(entry);
}

/* The expiry stays as it is, so that a waiter who has gone silent holds nobody up for longer. */
static void grant(rp_table *table, ticket *waiter)
{
    semaphore *of = waiter->semaphore;
    delist(waiter);
    enlist(waiter, HOLDING);
    waiter->token = ++table->newest_token;
    of->acquires++;
    of->waited_ms += table->now_ms - waiter->since_ms;
    waiter->since_ms = table->now_ms;
}

static bool has_room(const semaphore *in)
{
    return in->counts[HOLDING] < in->limit;
}

/* After this, there is room only where nobody waits. */
static void serve_queue(rp_table *table, semaphore *of)
{
    for (standing from = HURRYING; from <= WAITING; from++)
        for (ticket *first; has_room(of) && (first = of->lists[from]);) {
            grant(table, first);
            wake(table, first, RP_LEASE_GRANTED);
        }
}

static rp_lease_answer acquire(rp_table *table, semaphore *of, ticket *entry,
                               rp_table_client *client, uint32_t serial,
                               const rp_lease_request *request)
{
    if (!entry && !has_room(of) && request->verb == RP_LEASE_TRY)
        return answer_for(of, RP_LEASE_BUSY, 0);
    if (!entry && !(entry = add(table, of, request, WAITING)))
        return answer_for(of, RP_LEASE_NO_MEMORY, 0);
    bind_to(entry, client);
    entry->serial = serial;
    prolong(table, entry);
    if (entry->standing != HOLDING && has_room(of)) {
        grant(table, entry);
    } else if (entry->standing == WAITING && request->verb == RP_LEASE_HURRY) {
        delist(entry);
        enlist(entry, HURRYING);
    }
    return answer_for(of, entry->token ? RP_LEASE_GRANTED : RP_LEASE_QUEUED, entry->token);
}

static rp_lease_answer renew(rp_table *table, semaphore *of, ticket *entry, rp_table_client *client)
{
    if (!entry)
        return answer_for(of, RP_LEASE_LOST, 0);
    if (entry->standing == HOLDING) /* a waiter listens on a connection of its own */
        bind_to(entry, client);
    prolong(table, entry);
    return answer_for(of, RP_LEASE_DONE, 0);
}

static rp_lease_answer reclaim(rp_table *table, semaphore *of, ticket *entry,
                               rp_table_client *client, const rp_lease_request *request)
{
    if (entry) /* a late copy of the first request has put it there */
        discard(entry);
    if (!(entry = add(table, of, request, HOLDING)))
        return answer_for(of, RP_LEASE_NO_MEMORY, 0);
    entry->token = request->token;
    renew(table, of, entry, client);
    return answer_for(of, RP_LEASE_LOST, 0);
}

static rp_lease_answer release(rp_table *table, semaphore *of, ticket *entry)
{
    if (!entry)
        return answer_for(of, RP_LEASE_LOST, 0);
    of->releases += entry->standing == HOLDING;
    discard(entry);
    serve_queue(table, of);
    return answer_for(of, RP_LEASE_DONE, 0);
}

static void destroy(rp_table *table, semaphore *closed)
{
    ticket *entry, *next;
    HASH_ITER(hh, closed->by_id, entry, next) {
        if (entry->standing != HOLDING)
            wake(table, entry, RP_LEASE_CLOSED);
        discard(entry);
    }
    free(closed);
}

static rp_lease_answer close_semaphore(rp_table *table, semaphore *closed)
{
    rp_lease_answer answer = answer_for(closed, RP_LEASE_DONE, 0);
    HASH_DEL(table->semaphores, closed);
    destroy(table, closed);
    return answer;
}

static json_t *describe(const rp_table *table, const semaphore *about)
{
    json_t *holders = json_array();
    const ticket *entry;
    DL_FOREACH(about->lists[HOLDING], entry)
        json_array_append_new(holders, json_pack("{sosIsI}", "holder", rp_json_text(entry->holder),
                                                 "token", (json_int_t)entry->token, "held_ms",
                                                 (json_int_t)(table->now_ms - entry->since_ms)));
    rp_lease_answer counts = answer_for(about, RP_LEASE_DONE, 0);
    return json_pack(
        "{sosIsIsIsIsIsIsfso}", "name", rp_json_text(about->name), "limit",
        (json_int_t)counts.limit, "held", (json_int_t)counts.held, "waiters",
        (json_int_t)counts.waiters, "acquires", (json_int_t)about->acquires, "releases",
        (json_int_t)about->releases, "expiries", (json_int_t)about->expiries, "mean_wait_ms",
        (double)about->waited_ms / (double)MAX(about->acquires, 1), "holders", holders);
}

static rp_lease_answer report(const rp_table *table, const semaphore *about)
{
    json_t *metrics = describe(table, about);
    char *text = json_dumps(metrics, JSON_COMPACT);
    json_decref(metrics);
    rp_lease_answer answer = answer_for(about, text ? RP_LEASE_DONE : RP_LEASE_NO_MEMORY, 0);
    answer.report = text;
    return answer;
}

static semaphore *create(rp_table *table, const rp_lease_request *request)
{
    semaphore *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    RP_COPY(made->name, request->name);
    made->limit = request->limit;
    made->birth = table->setup.identity + ++table->births;
    HASH_ADD_STR(table->semaphores, name, made);
    if (made->hh.tbl)
        return made;
    free(made);
    return NULL;
}

rp_lease_answer rp_table_ask(rp_table *table, rp_table_client *client, uint32_t serial,
                             const rp_lease_request *request)
{
    semaphore *of;
    HASH_FIND_STR(table->semaphores, request->name, of);
    bool was_here = request->seen - table->setup.identity < BIRTHS_MAX;
    /* A lease from another run is nothing in this one. */
    bool is_about_a_lease = request->verb >= RP_LEASE_RENEW && request->verb <= RP_LEASE_RELEASE;
    if ((was_here ? !of || of->birth != request->seen : is_about_a_lease) ||
        (!of && !request->limit))
        return (rp_lease_answer){.outcome = RP_LEASE_CLOSED};
    if (!of && !(of = create(table, request)))
        return (rp_lease_answer){.outcome = RP_LEASE_NO_MEMORY};
    if (request->limit && of->limit != request->limit)
        return answer_for(of, RP_LEASE_OTHER_LIMIT, 0);

    ticket *entry;
    HASH_FIND(hh, of->by_id, &request->id, sizeof request->id, entry);
    switch (request->verb) {
    case RP_LEASE_TRY:
    case RP_LEASE_QUEUE:
    case RP_LEASE_HURRY:
        return acquire(table, of, entry, client, serial, request);
    case RP_LEASE_RENEW:
        return renew(table, of, entry, client);
    case RP_LEASE_RECLAIM:
        return reclaim(table, of, entry, client, request);
    case RP_LEASE_RELEASE:
        return release(table, of, entry);
    case RP_LEASE_CLOSE:
        return close_semaphore(table, of);
    case RP_LEASE_REPORT:
        return report(table, of);
    default:
        return answer_for(of, RP_LEASE_DONE, 0);
    }
}

static void expire(rp_table *table, ticket *entry)
{
    if (entry->standing == HOLDING) {
        entry->semaphore->expiries++;
        table->setup.expired(table->setup.context, entry->semaphore->name, entry->holder,
                             entry->timeout_ms);
    } else {
        wake(table, entry, RP_LEASE_LOST);
    }
    discard(entry);
}

int64_t rp_table_tick(rp_table *table, int64_t now_ms)
{
    table->now_ms = now_ms;
    if (now_ms < table->sweep_at_ms)
        return table->sweep_at_ms;
    table->sweep_at_ms = INT64_MAX;
    for (semaphore *each = table->semaphores; each; each = each->hh.next) {
        ticket *entry, *next;
        HASH_ITER(hh, each->by_id, entry, next) {
            if (now_ms >= entry->expires_ms)
                expire(table, entry);
            else
                table->sweep_at_ms = MIN(table->sweep_at_ms, entry->expires_ms);
        }
        serve_queue(table, each);
    }
    return table->sweep_at_ms;
}

void rp_table_leave(rp_table *table, rp_table_client *client, bool exited)
{
    /* Unbound first, so that nothing is granted to a connection that has gone. */
    ticket *entry, *next;
    DL_FOREACH2(client->tickets, entry, client_next)
        entry->client = NULL;
    for (entry = client->tickets; exited && entry; entry = next) {
        next = entry->client_next;
        semaphore *of = entry->semaphore;
        discard(entry);
        serve_queue(table, of);
    }
    client->tickets = NULL;
}

json_t *rp_table_describe(const rp_table *table)
{
    json_t *all = json_array();
    for (const semaphore *each = table->semaphores; each; each = each->hh.next)
        json_array_append_new(all, describe(table, each));
    return all;
}

rp_table *rp_table_new(const rp_table_setup *setup)
{
    rp_table *table = malloc(sizeof *table);
    if (!table)
        return NULL;
    *table =
        (rp_table){.setup = *setup, .newest_token = setup->tokens_above, .sweep_at_ms = INT64_MAX};
    /* Far from 0, which is what a new handle has seen. */
    table->setup.identity = setup->identity >> 2 | UINT64_C(1) << 62;
    return table;
}

void rp_table_free(rp_table *table)
{
    if (!table)
        return;
    semaphore *each = table->semaphores;
    HASH_CLEAR(hh, table->semaphores);
    for (semaphore *next; each; each = next) {
        next = each->hh.next;
        destroy(table, each);
    }
    free(table);
}
