/* The thread that keeps a handle's leases, and its places in the queue. No acquire or release
 * wakes it, and it ends when it has had nothing to do for a while. */
#include <poll.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/log.h"
#include "base/thread.h"
#include "lease/client.h"
#include "lease/signpost.h"

#define RENEWALS_PER_TIMEOUT 3
#define LOOK_MS 250
#define IN_THE_WAY_MAX_MS (10 * RP_SECOND_MS)

typedef struct {
    rp_call call;
    bool has_warned;
} renewal;

static int64_t period_ms(const rp_client *client)
{
    return client->semaphore->timeout_ms / RENEWALS_PER_TIMEOUT;
}

static bool is_pointless(void *argument)
{
    renewal *job = argument;
    rp_client *client = job->call.client;
    pthread_mutex_lock(&client->lock);
    bool has_gone = !client->renewing;
    bool is_held = !has_gone && client->renewing->token;
    pthread_mutex_unlock(&client->lock);
    if (is_held && !job->has_warned && job->call.clock_ms >= 2 * period_ms(client)) {
        job->has_warned = true;
        rp_log("semaphore \"%s\": cannot renew a lease with %s, so it may have expired",
               client->semaphore->name, client->semaphore->place.shown);
    }
    return has_gone || client->quitting;
}

/* A restart that cost the server its data is no loss, if the lease is back within its time. */
static reprieve_status reclaim(renewal *job, rp_ticket *copy, rp_lease_answer *answer)
{
    rp_client *client = job->call.client;
    pthread_mutex_lock(&client->lock);
    bool has_gone = !client->renewing;
    pthread_mutex_unlock(&client->lock);
    if (has_gone)
        return REPRIEVE_CANCELLED;
    job->call.give_up = NULL;
    reprieve_status status = rp_call_ask(&job->call, RP_LEASE_RECLAIM, copy, RP_ANSWER_MS, answer);
    copy->is_lost |= status || answer->outcome == RP_LEASE_LOST ||
                     rp_now_ms() - copy->confirmed_ms >= client->semaphore->timeout_ms;
    return status;
}

/* Called with the lock held, which it lets go meanwhile. */
static void renew(rp_client *client, rp_ticket *ticket)
{
    rp_ticket copy = *ticket;
    client->renewing = ticket;
    pthread_mutex_unlock(&client->lock);

    renewal job = {.call = {client, is_pointless, &job, .line = NULL}};
    rp_lease_answer answer;
    reprieve_status status = rp_call_ask(&job.call, RP_LEASE_RENEW, &copy, RP_OUTAGE_MS, &answer);
    bool was_missing = !status && answer.outcome == RP_LEASE_LOST;
    if (was_missing && copy.token)
        status = reclaim(&job, &copy, &answer);
    bool is_void = status == RP_NO_RUN || answer.outcome >= RP_LEASE_CLOSED;

    pthread_mutex_lock(&client->lock);
    bool has_gone = !client->renewing;
    bool is_news = !has_gone && copy.token && (is_void || copy.is_lost > ticket->is_lost);
    if (!has_gone && copy.token) {
        ticket->is_lost = copy.is_lost;
        ticket->is_void = is_void;
    }
    if (!has_gone && !status && (copy.token || !was_missing))
        ticket->confirmed_ms = job.call.sent_ms;
    pthread_mutex_unlock(&client->lock);

    if (is_news && status != RP_NO_RUN)
        rp_log(is_void ? "semaphore \"%s\" was closed while this process held a lease"
                       : "semaphore \"%s\": this process's lease had expired, so others may have "
                         "come in; it counts again until it is released",
               client->semaphore->name);
    /* Its release may have come before it was counted again. */
    if (has_gone && was_missing && copy.token && !status)
        rp_call_ask(&job.call, RP_LEASE_RELEASE, &copy, RP_ANSWER_MS, &answer);
    rp_call_end(&job.call, status);
    pthread_mutex_lock(&client->lock);
}

/* A thread that stands at a stop releases nothing, and the stop waits for every rank. It may have
 * handed its lease to another thread, so that gets some time. */
static bool is_in_the_way(const rp_client *client, const rp_ticket *ticket)
{
    return ticket->token && !ticket->is_void &&
           rp_signpost_in_the_way_ms(client->semaphore->name, ticket->taker) >=
               MIN(period_ms(client), IN_THE_WAY_MAX_MS);
}

/* Called with the lock held, which it lets go meanwhile. If the table cannot be told, the lease
 * expires. */
static void give_up_one_in_the_way(rp_client *client)
{
    rp_ticket *ticket = client->tickets;
    while (ticket && !is_in_the_way(client, ticket))
        ticket = ticket->next;
    if (!ticket)
        return;
    ticket->is_void = true;
    rp_ticket copy = *ticket;
    pthread_mutex_unlock(&client->lock);
    rp_log("semaphore \"%s\": this rank has reached the stop, and gives up its lease for a rank "
           "that needs one to get there",
           client->semaphore->name);
    rp_call call = {.client = client};
    rp_call_end(&call,
                rp_call_ask(&call, RP_LEASE_RELEASE, &copy, RP_ANSWER_MS, &(rp_lease_answer){0}));
    pthread_mutex_lock(&client->lock);
}

/* It may come back with no data, and must then hear of its holders before it hears of others. */
static void hasten_if_server_has_gone(rp_client *client)
{
    const rp_line *line = client->idle_lines;
    if (!line || !client->semaphore->lines->redial_when_silent ||
        poll(&(struct pollfd){.fd = line->socket, .events = POLLRDHUP}, 1, 0) <= 0)
        return;
    for (rp_ticket *each = client->tickets; each; each = each->next)
        each->renew_at_ms = 0;
}

static void *serve(void *argument)
{
    rp_client *client = argument;
    pthread_mutex_lock(&client->lock);
    for (int64_t needed_ms = rp_now_ms(); !client->quitting;) {
        int64_t now_ms = rp_now_ms();
        rp_ticket *first = client->tickets;
        if (first)
            needed_ms = now_ms;
        int64_t due_ms = first ? first->renew_at_ms : needed_ms + period_ms(client);
        if (now_ms < due_ms) {
            rp_wait_until(&client->quit, &client->lock, MIN(due_ms, now_ms + LOOK_MS));
            hasten_if_server_has_gone(client);
            give_up_one_in_the_way(client);
            continue;
        }
        if (!first)
            break;
        first->renew_at_ms = now_ms + period_ms(client);
        DL_DELETE(client->tickets, first);
        DL_APPEND(client->tickets, first);
        if (!first->is_void)
            renew(client, first);
    }
    client->renewer_state = RP_RENEWER_DONE;
    pthread_mutex_unlock(&client->lock);
    return NULL;
}

reprieve_status rp_ticket_keep(rp_client *client, rp_ticket *ticket)
{
    if (client->renewer_state == RP_RENEWER_DONE) {
        pthread_join(client->renewer, NULL);
        client->renewer_state = RP_NO_RENEWER;
    }
    if (client->renewer_state == RP_NO_RENEWER) {
        reprieve_status status = rp_thread_start(&client->renewer, "reprieve-lease", serve, client);
        if (status)
            return status;
        client->renewer_state = RP_RENEWER_RUNS;
    }
    ticket->renew_at_ms = ticket->confirmed_ms + period_ms(client);
    DL_APPEND(client->tickets, ticket);
    return REPRIEVE_OK;
}

void rp_ticket_drop(rp_client *client, rp_ticket *ticket)
{
    DL_DELETE(client->tickets, ticket);
    if (client->renewing == ticket)
        client->renewing = NULL;
}

void rp_renewer_stop(rp_client *client)
{
    pthread_mutex_lock(&client->lock);
    client->quitting = true;
    bool exists = client->renewer_state != RP_NO_RENEWER;
    pthread_cond_signal(&client->quit);
    pthread_mutex_unlock(&client->lock);
    if (exists)
        pthread_join(client->renewer, NULL);
}
