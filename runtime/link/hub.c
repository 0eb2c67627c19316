#include "link/hub.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <utlist.h>

#include "link/uninherited.h"

#define LISTENERS_MAX 2 /* the node's and the network's */
#define STRANGER_SECONDS 10
#define SPARE_STRANGERS 64

/* A stranger, until it has sent a genuine JOIN. */
typedef struct peer {
    rp_hub *hub;
    rp_channel *channel;
    struct event *readable;
    struct event *expiry; /* strangers only */
    uint32_t rank;
    struct peer *prev, *next;
} peer;

struct rp_hub {
    struct event_base *loop;
    rp_key key;
    rp_hub_handlers handlers;
    struct event *listeners[LISTENERS_MAX];
    size_t listener_count;
    peer *strangers; /* oldest first */
    size_t stranger_count;
    uint32_t ranks;
    uint32_t connected;
    peer *by_rank[];
};

static void cease_to_be_stranger(peer *known)
{
    DL_DELETE(known->hub->strangers, known);
    known->hub->stranger_count--;
    event_free(known->expiry);
    known->expiry = NULL;
}

static void drop(peer *dropped)
{
    rp_hub *hub = dropped->hub;
    if (dropped->expiry)
        cease_to_be_stranger(dropped);
    if (hub->by_rank[dropped->rank] == dropped) {
        hub->by_rank[dropped->rank] = NULL;
        hub->connected--;
    }
    if (dropped->readable)
        event_free(dropped->readable);
    rp_channel_free(dropped->channel);
    free(dropped);
}

static void shut_doors(rp_hub *hub)
{
    while (hub->listener_count) {
        struct event *listener = hub->listeners[--hub->listener_count];
        int socket = event_get_fd(listener);
        event_free(listener);
        rp_uninherited_close(socket);
    }
    peer *stranger;
    peer *next;
    DL_FOREACH_SAFE(hub->strangers, stranger, next)
        drop(stranger);
}

static bool admit(peer *stranger, const rp_message *join)
{
    rp_hub *hub = stranger->hub;
    if (join->kind != RP_JOIN)
        return false;
    bool vacant = join->rank < hub->ranks && !hub->by_rank[join->rank];
    if (vacant) {
        cease_to_be_stranger(stranger);
        stranger->rank = join->rank;
        hub->by_rank[join->rank] = stranger;
        rp_channel_send(stranger->channel, &(rp_message){.kind = RP_ADMITTED});
        if (++hub->connected == hub->ranks)
            shut_doors(hub);
    }
    hub->handlers.received(hub->handlers.context, join->rank, join);
    return vacant;
}

static void on_readable(int socket, short events, void *argument)
{
    (void)socket, (void)events;
    peer *sender = argument;
    const rp_hub_handlers *handlers = &sender->hub->handlers;
    rp_message message;
    int got;
    while ((got = rp_channel_receive(sender->channel, &message)) > 0) {
        if (!sender->expiry)
            handlers->received(handlers->context, sender->rank, &message);
        else if (!admit(sender, &message))
            break;
    }
    if (!got)
        return;
    if (!sender->expiry)
        handlers->lost(handlers->context, sender->rank);
    drop(sender);
}

static void on_expiry(int socket, short events, void *stranger)
{
    (void)socket, (void)events;
    drop(stranger);
}

static void add_stranger(rp_hub *hub, int socket)
{
    peer *stranger = calloc(1, sizeof *stranger);
    if (!stranger) {
        rp_uninherited_close(socket);
        return;
    }
    stranger->hub = hub;
    stranger->channel = rp_channel_new(socket, &hub->key, true);
    stranger->readable = event_new(hub->loop, socket, EV_READ | EV_PERSIST, on_readable, stranger);
    stranger->expiry = evtimer_new(hub->loop, on_expiry, stranger);
    if (stranger->expiry) {
        DL_APPEND(hub->strangers, stranger);
        hub->stranger_count++;
    }
    if (!stranger->channel || !stranger->readable || !stranger->expiry ||
        event_add(stranger->readable, NULL) ||
        evtimer_add(stranger->expiry, &(struct timeval){.tv_sec = STRANGER_SECONDS}))
        drop(stranger);
}

static void on_connection(int listener, short events, void *argument)
{
    (void)events;
    rp_hub *hub = argument;
    if (hub->stranger_count >= hub->ranks + SPARE_STRANGERS)
        drop(hub->strangers);
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
        add_stranger(hub, socket);
    } else if (errno == EMFILE || errno == ENFILE) {
        rp_set_system_error("rank 0 cannot accept connections from all %u ranks", hub->ranks);
        shut_doors(hub);
        hub->handlers.failed(hub->handlers.context);
    }
}

void rp_hub_listen(rp_hub *hub, int listener)
{
    bool wanted = hub->connected < hub->ranks && hub->listener_count < LISTENERS_MAX;
    struct event *connection =
        wanted ? event_new(hub->loop, listener, EV_READ | EV_PERSIST, on_connection, hub) : NULL;
    if (!connection) {
        rp_uninherited_close(listener);
        return;
    }
    hub->listeners[hub->listener_count++] = connection;
    event_add(connection, NULL);
}

rp_hub *rp_hub_new(struct event_base *loop, const rp_key *key, uint32_t ranks,
                   const rp_hub_handlers *handlers)
{
    rp_hub *hub = calloc(1, sizeof *hub + ranks * sizeof(peer *));
    if (hub)
        *hub = (rp_hub){.loop = loop, .key = *key, .ranks = ranks, .handlers = *handlers};
    return hub;
}

void rp_hub_free(rp_hub *hub)
{
    if (!hub)
        return;
    shut_doors(hub);
    for (uint32_t rank = 0; rank < hub->ranks; rank++)
        if (hub->by_rank[rank])
            drop(hub->by_rank[rank]);
    free(hub);
}

void rp_hub_send(rp_hub *hub, uint32_t rank, const rp_message *message)
{
    if (hub->by_rank[rank])
        rp_channel_send(hub->by_rank[rank]->channel, message);
}

uint32_t rp_hub_connected(const rp_hub *hub)
{
    return hub->connected;
}
