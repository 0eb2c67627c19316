/* Waiting for a lease. */
#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"
#include "lease/client.h"
#include "lease/signpost.h"
#include "settings/quantity.h"

#define WITHDRAW_MS RP_SECOND_MS

typedef struct {
    rp_call call;
    bool (*give_up)(void *argument);
    void *argument;
    int64_t deadline_ms;
    rp_lease_verb verb;
    rp_ticket *ticket;
    bool is_kept;
    bool is_cancelled;
    int64_t hurried_ms; /* when the stop was first seen, on the call's clock */
} waiter;

/* A pending stop needs this rank at the end of its step. So the wait is interrupted, to ask again
 * at the head of the queue. To give it up would lose the step, and so is the last resort. */
static bool is_interrupted(void *argument)
{
    waiter *self = argument;
    if (self->give_up && self->give_up(self->argument)) {
        rp_set_error("the wait was cancelled");
        return self->is_cancelled = true;
    }
    const char *name = self->call.client->semaphore->name;
    int64_t patience_ms = rp_signpost_stop_patience_ms(name);
    if (self->verb == RP_LEASE_TRY || !patience_ms)
        return false;
    if (self->verb == RP_LEASE_QUEUE) {
        self->verb = RP_LEASE_HURRY;
        self->hurried_ms = self->call.clock_ms;
        return true;
    }
    if (self->call.clock_ms - self->hurried_ms < patience_ms)
        return false;
    rp_set_error("a stop has waited %s for a lease of semaphore \"%s\"; go on to the end of the "
                 "step without one",
                 rp_show_duration(patience_ms).text, name);
    return self->is_cancelled = true;
}

/* Notes an answer. A grant may have lain unread for so long that it has expired: then it does not
 * count, and the waiter asks again. */
static reprieve_status take_in(waiter *self, const rp_lease_answer *answer, bool was_asked)
{
    rp_client *client = self->call.client;
    rp_ticket *ticket = self->ticket;
    pthread_mutex_lock(&client->lock);
    if (was_asked)
        ticket->confirmed_ms = self->call.sent_ms;
    reprieve_status status = self->is_kept ? REPRIEVE_OK : rp_ticket_keep(client, ticket);
    self->is_kept = !status;
    if (!status && answer->outcome == RP_LEASE_GRANTED &&
        rp_now_ms() - ticket->confirmed_ms < client->semaphore->timeout_ms * 2 / 3)
        ticket->token = answer->token;
    bool is_held = ticket->token;
    pthread_mutex_unlock(&client->lock);
    return status || is_held ? status : REPRIEVE_WAITING;
}

static int64_t left_ms(const waiter *self)
{
    return self->deadline_ms - rp_now_ms();
}

/* REPRIEVE_WAITING to ask again. */
static reprieve_status ask_and_wait(waiter *self, rp_lease_answer *answer)
{
    int64_t patience_ms = MIN(MAX(left_ms(self), RP_ANSWER_MS), RP_OUTAGE_MS);
    reprieve_status status =
        rp_call_ask(&self->call, self->verb, self->ticket, patience_ms, answer);
    if (status || answer->outcome == RP_LEASE_BUSY)
        return status ? status : REPRIEVE_EMPTY;
    status = take_in(self, answer, true);
    if (status != REPRIEVE_WAITING || answer->outcome != RP_LEASE_QUEUED)
        return status;

    status = rp_call_await_turn(&self->call, self->ticket, left_ms(self), answer);
    if (status || answer->outcome != RP_LEASE_GRANTED)
        return status ? status : REPRIEVE_WAITING;
    return take_in(self, answer, false);
}

static reprieve_status wait_for_lease(waiter *self, rp_lease_answer *answer)
{
    for (bool is_first = true;; is_first = false) {
        reprieve_status status = ask_and_wait(self, answer);
        if (status != REPRIEVE_WAITING && status != REPRIEVE_CANCELLED)
            return status;
        /* Short waits may follow each other without a slice ever running out. */
        if (self->is_cancelled || (is_interrupted(self) && self->is_cancelled))
            return REPRIEVE_CANCELLED;
        if (left_ms(self) <= 0 && !(is_first && answer->outcome == RP_LEASE_GRANTED))
            return REPRIEVE_EMPTY;
    }
}

/* If the table cannot be told, the ticket expires. Keeps this thread's error. */
static void withdraw(waiter *self, rp_lease_outcome last_outcome)
{
    rp_client *client = self->call.client;
    if (self->is_kept) {
        pthread_mutex_lock(&client->lock);
        rp_ticket_drop(client, self->ticket);
        pthread_mutex_unlock(&client->lock);
    }
    if (self->call.sends && last_outcome != RP_LEASE_BUSY && last_outcome < RP_LEASE_CLOSED) {
        char error[RP_ERROR_MAX];
        RP_COPY(error, rp_error());
        self->call.give_up = NULL;
        rp_call_ask(&self->call, RP_LEASE_RELEASE, self->ticket, WITHDRAW_MS,
                    &(rp_lease_answer){0});
        rp_set_error("%s", error);
    }
    free(self->ticket);
}

reprieve_status reprieve_semaphore_acquire_unless(reprieve_semaphore *semaphore, int64_t timeout_ms,
                                                  bool (*give_up)(void *argument), void *argument,
                                                  uint64_t *token)
{
    if (!semaphore || timeout_ms < REPRIEVE_FOREVER)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "acquire: give a semaphore, and a timeout that is not negative");
    rp_client *client = rp_client_of(semaphore);
    rp_ticket *ticket = client ? malloc(sizeof *ticket) : NULL;
    if (!ticket)
        return rp_fail_memory();
    *ticket = (rp_ticket){.id = ++client->last_id, .taker = pthread_self()};
    bool is_endless = timeout_ms == REPRIEVE_FOREVER || timeout_ms > INT64_MAX / 4;
    rp_lease_verb waiting = rp_signpost_stop_patience_ms(NULL) ? RP_LEASE_HURRY : RP_LEASE_QUEUE;
    waiter self = {
        .call = {client, is_interrupted, &self, .line = NULL},
        .give_up = give_up,
        .argument = argument,
        /* The clock rounds down, and a wait must not be short. */
        .deadline_ms = is_endless ? INT64_MAX / 2 : rp_now_ms() + timeout_ms + (timeout_ms > 0),
        .verb = timeout_ms ? waiting : RP_LEASE_TRY,
        .ticket = ticket,
    };
    rp_lease_answer answer;
    reprieve_status status = wait_for_lease(&self, &answer);
    if (status)
        withdraw(&self, answer.outcome);
    else if (token)
        *token = answer.token;
    return rp_call_end(&self.call, status);
}

reprieve_status reprieve_semaphore_acquire(reprieve_semaphore *semaphore, int64_t timeout_ms,
                                           uint64_t *token)
{
    return reprieve_semaphore_acquire_unless(semaphore, timeout_ms, NULL, NULL, token);
}
