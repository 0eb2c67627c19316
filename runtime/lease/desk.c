#include "lease/desk.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/text.h"
#include "lease/guest.h"
#include "lease/table.h"
#include "settings/quantity.h"

/* Five years of tokens at 100,000 a second, for each of half a million epochs. */
#define TOKEN_BITS 44

typedef struct guest {
    rp_table_client client;
    rp_desk *desk;
    rp_channel *channel;
    struct event *readable;
    char *report; /* that it is reading */
    size_t report_size;
    struct guest *prev, *next;
} guest;

struct rp_desk {
    struct event_base *loop;
    struct event *timer;
    bool is_ticking;
    rp_table *table;
    guest *guests;
    uint64_t requests;
    void (*announce)(void *context, const char *sentence);
    void *context;

    /* The table's clock skips any gap longer than a stride: while the job was suspended, or this
     * thread had no turn, nobody could have renewed. */
    int64_t stride_ms;
    rp_awake_clock clock;
};

static int64_t tick(rp_desk *desk)
{
    int64_t now_ms = rp_awake_stride_ms(&desk->clock, desk->stride_ms);
    return rp_table_tick(desk->table, now_ms) - now_ms;
}

static void tick_again(rp_desk *desk, int64_t due_in_ms)
{
    struct timeval wait = rp_timeval(MIN(due_in_ms, desk->stride_ms / 2));
    desk->is_ticking = !evtimer_add(desk->timer, &wait);
}

static void on_timer(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    rp_desk *desk = argument;
    int64_t due_in_ms = tick(desk);
    desk->is_ticking = false;
    if (due_in_ms < INT64_MAX - desk->clock.ms)
        tick_again(desk, due_in_ms);
}

static void keep_time_for(rp_desk *desk, int64_t timeout_ms)
{
    int64_t stride_ms = MIN(desk->stride_ms, MAX(timeout_ms / 4, 2));
    if (desk->is_ticking && stride_ms == desk->stride_ms)
        return;
    desk->stride_ms = stride_ms;
    tick_again(desk, stride_ms);
}

static void wake(void *desk, rp_table_client *client, uint32_t serial,
                 const rp_lease_answer *answer)
{
    (void)desk;
    rp_message message = rp_guest_answer(answer, serial);
    rp_channel_send(((guest *)client)->channel, &message);
}

static void on_expiry(void *argument, const char *name, const char *holder, int64_t timeout_ms)
{
    rp_desk *desk = argument;
    char sentence[RP_ERROR_MAX];
    RP_FORMAT(sentence, "semaphore \"%s\": the lease of %s has expired, after %s of silence", name,
              holder, rp_show_duration(timeout_ms).text);
    desk->announce(desk->context, sentence);
}

static void reply_to(guest *asker, const rp_lease_request *request, uint32_t serial)
{
    bool is_report = request->verb == RP_LEASE_REPORT;
    rp_lease_answer answer = {.outcome = RP_LEASE_DONE};
    if (!is_report || !request->token) {
        answer = rp_table_ask(asker->desk->table, &asker->client, serial, request);
        free(asker->report);
        asker->report = answer.report;
        asker->report_size = answer.report ? strlen(answer.report) : 0;
    }
    rp_message reply = rp_guest_answer(&answer, serial);
    if (is_report && request->token < asker->report_size)
        memccpy(reply.text, asker->report + request->token, '\0', sizeof reply.text - 1);
    rp_channel_send(asker->channel, &reply);
}

static void dismiss(guest *leaver, bool exited)
{
    rp_table_leave(leaver->desk->table, &leaver->client, exited);
    DL_DELETE(leaver->desk->guests, leaver);
    if (leaver->readable)
        event_free(leaver->readable);
    rp_channel_free(leaver->channel);
    free(leaver->report);
    free(leaver);
}

static void on_readable(int socket, short events, void *argument)
{
    (void)socket, (void)events;
    guest *asker = argument;
    rp_desk *desk = asker->desk;
    tick(desk);
    rp_message message;
    rp_lease_request request;
    int got;
    while ((got = rp_channel_receive(asker->channel, &message)) > 0 &&
           rp_guest_read_request(&message, &request)) {
        reply_to(asker, &request, message.serial);
        desk->requests += request.verb != RP_LEASE_RENEW;
        keep_time_for(desk, request.timeout_ms);
        if (rp_channel_is_drained(asker->channel))
            return;
    }
    /* Guests hang up only by exiting, or once they hold nothing. */
    if (got)
        dismiss(asker, got < 0 && rp_channel_ending(asker->channel) == RP_HUNG_UP);
}

void rp_desk_admit(rp_desk *desk, rp_channel *channel)
{
    guest *comer = malloc(sizeof *comer);
    if (!comer) {
        rp_channel_free(channel);
        return;
    }
    *comer = (guest){.desk = desk, .channel = channel};
    DL_APPEND(desk->guests, comer);
    comer->readable =
        event_new(desk->loop, rp_channel_socket(channel), EV_READ | EV_PERSIST, on_readable, comer);
    if (!comer->readable || event_add(comer->readable, NULL))
        dismiss(comer, false);
}

uint64_t rp_desk_requests(const rp_desk *desk)
{
    return desk->requests;
}

json_t *rp_desk_describe(rp_desk *desk)
{
    tick(desk);
    return rp_table_describe(desk->table);
}

rp_desk *rp_desk_new(struct event_base *loop, uint64_t epoch,
                     void (*announce)(void *context, const char *sentence), void *context)
{
    rp_desk *desk = malloc(sizeof *desk);
    if (!desk)
        return NULL;
    rp_table_setup setup = {epoch << TOKEN_BITS, 0, desk, wake, on_expiry};
    randombytes_buf(&setup.identity, sizeof setup.identity);
    *desk = (rp_desk){.loop = loop,
                      .timer = evtimer_new(loop, on_timer, desk),
                      .table = rp_table_new(&setup),
                      .announce = announce,
                      .context = context,
                      .stride_ms = RP_SECOND_MS};
    if (desk->timer && desk->table)
        return desk;
    rp_desk_free(desk);
    return NULL;
}

void rp_desk_free(rp_desk *desk)
{
    if (!desk)
        return;
    guest *each, *next;
    DL_FOREACH_SAFE(desk->guests, each, next) {
        rp_channel_send(each->channel, &(rp_message){.kind = RP_OVER});
        dismiss(each, false);
    }
    rp_table_free(desk->table);
    if (desk->timer)
        event_free(desk->timer);
    free(desk);
}
