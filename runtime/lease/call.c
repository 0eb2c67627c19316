/* One request, through to its answer. */
#include <poll.h>
#include <sys/param.h>
#include <utlist.h>

#include "lease/client.h"

#define SLICE_MS INT64_C(100)
#define RECHECK_MAX_MS (10 * RP_SECOND_MS)

static void hang_up(rp_call *call)
{
    if (call->line)
        call->client->semaphore->lines->hang_up(call->line);
    call->line = NULL;
}

static reprieve_status borrow_line(rp_call *call)
{
    rp_client *client = call->client;
    if (call->line && call->line->is_blocked)
        hang_up(call);
    if (call->line)
        return REPRIEVE_OK;
    pthread_mutex_lock(&client->lock);
    if ((call->line = client->idle_lines))
        LL_DELETE(client->idle_lines, call->line);
    pthread_mutex_unlock(&client->lock);
    if (call->line)
        return REPRIEVE_OK;
    int64_t began_ms = rp_now_ms();
    reprieve_status status = client->semaphore->lines->dial(&client->semaphore->place, &call->line);
    call->clock_ms += MIN(rp_now_ms() - began_ms, RP_ANSWER_MS);
    return status;
}

/* REPRIEVE_OK once the socket, which may be -1, can be read. */
static reprieve_status wait_a_slice(rp_call *call, int socket, int64_t most_ms)
{
    int64_t began_ms = rp_now_ms();
    int ready = poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, MIN(most_ms, SLICE_MS));
    call->clock_ms += MIN(rp_now_ms() - began_ms, 2 * SLICE_MS);
    if (ready > 0)
        return REPRIEVE_OK;
    return call->give_up && call->give_up(call->argument) ? REPRIEVE_CANCELLED : REPRIEVE_WAITING;
}

static reprieve_status await_answer(rp_call *call, int64_t until_ms, rp_lease_answer *answer)
{
    reprieve_status status = REPRIEVE_WAITING;
    while (status == REPRIEVE_WAITING && call->clock_ms < until_ms)
        if (!(status = wait_a_slice(call, call->line->socket, until_ms - call->clock_ms)))
            status = call->client->semaphore->lines->receive(call->line, answer);
    return status;
}

static reprieve_status accept_answer(reprieve_semaphore *semaphore, const rp_lease_answer *answer)
{
    if (answer->seen)
        semaphore->seen = answer->seen;
    switch (answer->outcome) {
    case RP_LEASE_CLOSED:
        return rp_fail(REPRIEVE_ERR_LEASE, "semaphore \"%s\" %s", semaphore->name,
                       semaphore->limit ? "has been closed" : "does not exist");
    case RP_LEASE_OTHER_LIMIT:
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "semaphore \"%s\" exists with a limit of %u, not %u; give the same limit "
                       "everywhere, or close it first",
                       semaphore->name, answer->limit, semaphore->limit);
    case RP_LEASE_NO_MEMORY:
        return rp_fail(REPRIEVE_ERR_SYSTEM, "rank 0 is out of memory");
    default:
        return REPRIEVE_OK;
    }
}

static reprieve_status ask_once(rp_call *call, const rp_lease_request *request, int64_t until_ms,
                                rp_lease_answer *answer)
{
    const reprieve_semaphore *semaphore = call->client->semaphore;
    reprieve_status status = borrow_line(call);
    if (status)
        return status;
    call->sends++;
    call->sent_ms = rp_now_ms();
    semaphore->lines->send(call->line, request);
    until_ms = MAX(until_ms, call->clock_ms + RP_SECOND_MS);
    if (semaphore->lines->redial_when_silent)
        until_ms = MIN(until_ms, call->clock_ms + RP_ANSWER_MS);
    status = await_answer(call, until_ms, answer);
    if (status < 0)
        hang_up(call);
    if (status != REPRIEVE_WAITING)
        return status;
    return rp_fail(RP_BROKEN, "%s does not answer", semaphore->place.shown);
}

reprieve_status rp_call_ask(rp_call *call, rp_lease_verb verb, const rp_ticket *ticket,
                            int64_t patience_ms, rp_lease_answer *answer)
{
    reprieve_semaphore *semaphore = call->client->semaphore;
    rp_lease_request request = {.verb = verb,
                                .name = semaphore->name,
                                .limit = semaphore->limit,
                                .seen = semaphore->seen,
                                .id = ticket ? ticket->id : 0,
                                .holder = call->client->holder,
                                .timeout_ms = semaphore->timeout_ms,
                                .token = ticket && verb == RP_LEASE_RECLAIM ? ticket->token : 0};
    *answer = (rp_lease_answer){0};
    /* A server that has never answered is more likely misnamed than restarting. */
    bool may_retry = request.seen || semaphore->place.kind == RP_IN_RUN;
    int64_t until_ms = call->clock_ms + patience_ms;
    for (int64_t pause_ms = 0;; pause_ms = MIN(2 * pause_ms + 1, SLICE_MS)) {
        reprieve_status status = ask_once(call, &request, until_ms, answer);
        if (status != RP_BROKEN || !may_retry || call->clock_ms >= until_ms)
            return status ? status : accept_answer(semaphore, answer);
        if (wait_a_slice(call, -1, pause_ms) == REPRIEVE_CANCELLED)
            return REPRIEVE_CANCELLED;
    }
}

void rp_call_pause(rp_call *call, int64_t pause_ms)
{
    for (int64_t until_ms = call->clock_ms + pause_ms; call->clock_ms < until_ms;)
        wait_a_slice(call, -1, until_ms - call->clock_ms);
}

reprieve_status rp_call_await_turn(rp_call *call, const rp_ticket *ticket, int64_t wait_ms,
                                   rp_lease_answer *answer)
{
    reprieve_semaphore *semaphore = call->client->semaphore;
    if (answer->recheck_ms) {
        int64_t recheck_ms = MIN(answer->recheck_ms, RECHECK_MAX_MS);
        semaphore->lines->listen(call->line, ticket->id, recheck_ms);
        wait_ms = MIN(wait_ms, recheck_ms + RP_ANSWER_MS);
    }
    /* It may have been read along with the first. */
    reprieve_status status = semaphore->lines->receive(call->line, answer);
    if (status == REPRIEVE_WAITING)
        status = await_answer(call, call->clock_ms + wait_ms, answer);
    if (status < 0)
        hang_up(call);
    if (status != RP_BROKEN && status != REPRIEVE_WAITING)
        return status ? status : accept_answer(semaphore, answer);
    answer->outcome = RP_LEASE_LOST;
    return REPRIEVE_OK;
}

reprieve_status rp_call_end(rp_call *call, reprieve_status status)
{
    if (call->line && call->line->is_blocked)
        hang_up(call);
    if (call->line) {
        pthread_mutex_lock(&call->client->lock);
        LL_PREPEND(call->client->idle_lines, call->line);
        pthread_mutex_unlock(&call->client->lock);
        call->line = NULL;
    }
    return status == RP_BROKEN || status == RP_NO_RUN ? REPRIEVE_ERR_LEASE : status;
}
