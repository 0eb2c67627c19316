/* The calls on a handle that never wait for a lease. */
#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/log.h"
#include "lease/client.h"

#define RELEASE_MIN_MS (2 * RP_SECOND_MS)
#define RELEASE_MAX_MS (10 * RP_SECOND_MS)

static reprieve_status refuse(const reprieve_semaphore *semaphore, const char *call)
{
    return semaphore ? rp_fail_memory() : rp_fail(REPRIEVE_ERR_USAGE, "%s: give a semaphore", call);
}

/* Called with the lock held. */
static rp_ticket *find_lease(const rp_client *client, uint64_t token)
{
    rp_ticket *each, *oldest = NULL, *own = NULL;
    DL_FOREACH(client->tickets, each) {
        if (token && each->token == token)
            return each;
        if (token || !each->token)
            continue;
        if (!oldest || each->token < oldest->token)
            oldest = each;
        if (pthread_equal(each->taker, pthread_self()) && (!own || each->token > own->token))
            own = each;
    }
    return own ? own : oldest;
}

/* Its token is 0 if there is no such lease. */
static rp_ticket copy_lease(rp_client *client, uint64_t token, bool and_drop_it)
{
    pthread_mutex_lock(&client->lock);
    rp_ticket *found = find_lease(client, token);
    rp_ticket copy = found ? *found : (rp_ticket){0};
    if (found && and_drop_it) {
        rp_ticket_drop(client, found);
        free(found);
    }
    pthread_mutex_unlock(&client->lock);
    return copy;
}

uint64_t reprieve_semaphore_token(reprieve_semaphore *semaphore)
{
    rp_client *client = rp_client_of(semaphore);
    return client ? copy_lease(client, 0, false).token : 0;
}

static reprieve_status fail_as_lost(const reprieve_semaphore *semaphore, bool is_void)
{
    return rp_fail(REPRIEVE_ERR_LEASE,
                   is_void ? "semaphore \"%s\" has been closed, or its run has stopped or ended"
                           : "semaphore \"%s\": the lease had expired, so others may have come in",
                   semaphore->name);
}

static bool is_overdue(const reprieve_semaphore *semaphore, const rp_ticket *lease)
{
    return rp_now_ms() - lease->confirmed_ms >= semaphore->timeout_ms;
}

reprieve_status reprieve_semaphore_check(reprieve_semaphore *semaphore, uint64_t token)
{
    rp_client *client = rp_client_of(semaphore);
    if (!client)
        return refuse(semaphore, "check");
    rp_ticket lease = copy_lease(client, token, false);
    if (!lease.token)
        return rp_fail(REPRIEVE_ERR_USAGE, "semaphore \"%s\": this handle holds no such lease",
                       semaphore->name);
    if (lease.is_lost || lease.is_void)
        return fail_as_lost(semaphore, lease.is_void);
    return is_overdue(semaphore, &lease) ? REPRIEVE_WAITING : REPRIEVE_OK;
}

reprieve_status reprieve_semaphore_release(reprieve_semaphore *semaphore, uint64_t token)
{
    rp_client *client = rp_client_of(semaphore);
    if (!client)
        return refuse(semaphore, "release");
    rp_ticket lease = copy_lease(client, token, true);
    if (!lease.token)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "semaphore \"%s\" is released too often: this handle holds no such lease",
                       semaphore->name);
    if (lease.is_void)
        return fail_as_lost(semaphore, true);

    bool was_overdue = is_overdue(semaphore, &lease);
    rp_call call = {.client = client};
    rp_lease_answer answer;
    reprieve_status status =
        rp_call_ask(&call, RP_LEASE_RELEASE, &lease,
                    MIN(MAX(semaphore->timeout_ms, RELEASE_MIN_MS), RELEASE_MAX_MS), &answer);
    /* A repeated request also finds the lease gone, when only the first one's answer was lost. */
    bool had_expired = answer.outcome == RP_LEASE_LOST && (call.sends == 1 || was_overdue);
    if (!status && (lease.is_lost || had_expired))
        status = fail_as_lost(semaphore, false);
    else if (status == RP_BROKEN)
        rp_set_error("semaphore \"%s\": a lease is left to expire: %s", semaphore->name,
                     rp_error());
    /* Leaving a run at a stop unwinds through its leases, which is no news. */
    if (status && status != RP_NO_RUN)
        rp_log("%s", rp_error());
    return rp_call_end(&call, status ? REPRIEVE_ERR_LEASE : REPRIEVE_OK);
}

static reprieve_status ask(reprieve_semaphore *semaphore, const char *name, rp_lease_verb verb,
                           rp_lease_answer *answer)
{
    *answer = (rp_lease_answer){0};
    rp_call call = {.client = rp_client_of(semaphore)};
    if (!call.client)
        return refuse(semaphore, name);
    reprieve_status status = rp_call_ask(&call, verb, NULL, 2 * RP_ANSWER_MS, answer);
    rp_call_pause(&call, MIN(answer->recheck_ms, RP_ANSWER_MS));
    bool is_gone = status == RP_NO_RUN || answer->outcome == RP_LEASE_CLOSED;
    return rp_call_end(&call, verb == RP_LEASE_CLOSE && is_gone ? REPRIEVE_OK : status);
}

reprieve_status reprieve_semaphore_held(reprieve_semaphore *semaphore, uint32_t *held)
{
    rp_lease_answer answer;
    reprieve_status status = ask(semaphore, "held", RP_LEASE_OPEN, &answer);
    if (held)
        *held = answer.held;
    return status;
}

reprieve_status reprieve_semaphore_metrics(reprieve_semaphore *semaphore, char **json)
{
    if (!json)
        return rp_fail(REPRIEVE_ERR_USAGE, "metrics: give a place for them");
    rp_lease_answer answer;
    reprieve_status status = ask(semaphore, "metrics", RP_LEASE_REPORT, &answer);
    *json = answer.report;
    return status || *json ? status : rp_fail_memory();
}

static void report_left(const char *name, uint32_t count, uint32_t *to, const char *what)
{
    if (to)
        *to = count;
    else if (count)
        rp_log("semaphore \"%s\" was closed with %u %s%s", name, count, what, count > 1 ? "s" : "");
}

reprieve_status reprieve_semaphore_close(reprieve_semaphore *semaphore, uint32_t *holders,
                                         uint32_t *waiters)
{
    rp_lease_answer answer;
    reprieve_status status = ask(semaphore, "close", RP_LEASE_CLOSE, &answer);
    if (status)
        return status;
    report_left(semaphore->name, answer.held, holders, "holder");
    report_left(semaphore->name, answer.waiters, waiters, "waiter");
    return REPRIEVE_OK;
}
