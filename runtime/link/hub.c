#include "link/hub.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

#include "link/session.h"
#include "link/uninherited.h"

#define LISTENERS_MAX 2 /* the node's and the network's */
#define STRANGER_SECONDS 10
#define SPARE_STRANGERS 64
#define FEW_RANKS 128
#define REST_MICROSECONDS 100000

/* A stranger, until it has sent a genuine message. */
typedef struct peer {
    rp_hub *hub;
    rp_channel *channel;
    struct event *readable;
    struct event *expiry; /* strangers only */
    uint32_t rank;
    struct peer *prev, *next;
} peer;

typedef struct {
    bool has_joined;
    peer *connection;
    rp_session session;
} seat;

struct rp_hub {
    struct event_base *loop;
    rp_key key;
    rp_hub_handlers handlers;
    struct event *listeners[LISTENERS_MAX];
    size_t listener_count;
    struct event *rest; /* of the listeners, while descriptors are short */
    peer *strangers;    /* oldest first */
    size_t stranger_count;
    uint32_t ranks;
    uint32_t joined;
    uint32_t connected;
    seat seats[];
};

static void cease_to_be_stranger(peer *known)
{
    DL_DELETE(known->hub->strangers, known);
    known->hub->stranger_count--;
    event_free(known->expiry);
    known->expiry = NULL;
}

/* Gives the channel back. */
static rp_channel *release(peer *released)
{
    rp_hub *hub = released->hub;
    if (released->expiry)
        cease_to_be_stranger(released);
    if (hub->seats[released->rank].connection == released) {
        hub->seats[released->rank].connection = NULL;
        hub->connected--;
    }
    if (released->readable)
        event_free(released->readable);
    rp_channel *channel = released->channel;
    free(released);
    return channel;
}

static void drop(peer *dropped)
{
    rp_channel_free(release(dropped));
}

static void send_on(void *channel, const rp_message *message)
{
    rp_channel_send(channel, message);
}

static void give_seat(peer *stranger, const rp_message *first)
{
    rp_hub *hub = stranger->hub;
    seat *given = &hub->seats[first->rank];
    if (given->connection)
        rp_channel_abandon(release(given->connection));
    cease_to_be_stranger(stranger);
    stranger->rank = first->rank;
    given->connection = stranger;
    hub->connected++;
    hub->joined += !given->has_joined;
    given->has_joined = true;
    rp_channel_send(stranger->channel,
                    &(rp_message){.kind = RP_ADMITTED, .heard = given->session.heard});
    rp_session_resume(&given->session, first->heard, send_on, stranger->channel);
}

/* False if the hub is done with the connection, and has freed the peer. */
static bool admit(peer *stranger, const rp_message *first)
{
    rp_hub *hub = stranger->hub;
    const rp_hub_handlers *handlers = &hub->handlers;
    if (first->kind == RP_GUEST && handlers->guest) {
        rp_channel_send(stranger->channel, &(rp_message){.kind = RP_ADMITTED});
        handlers->guest(handlers->context, release(stranger), first);
        return false;
    }
    const seat *wanted = first->rank < hub->ranks ? &hub->seats[first->rank] : NULL;
    bool joins = first->kind == RP_JOIN && hub->joined < hub->ranks;
    bool admitted = wanted && (wanted->has_joined ? first->kind == RP_REJOIN : joins) &&
                    rp_session_can_resume(&wanted->session, first->heard);
    if (admitted)
        give_seat(stranger, first);
    else
        drop(stranger);
    if (admitted || joins)
        handlers->received(handlers->context, first->rank, first);
    return admitted;
}

static void on_readable(int socket, short events, void *argument)
{
    (void)socket, (void)events;
    peer *sender = argument;
    rp_hub *hub = sender->hub;
    rp_message message;
    int got;
    while ((got = rp_channel_receive(sender->channel, &message)) > 0) {
        if (!sender->expiry) {
            rp_session_hear(&hub->seats[sender->rank].session, &message);
            hub->handlers.received(hub->handlers.context, sender->rank, &message);
        } else if (!admit(sender, &message)) {
            return;
        }
        if (rp_channel_is_drained(sender->channel)) /* the loop calls again if more has come */
            return;
    }
    if (!got)
        return;
    if (!sender->expiry)
        hub->handlers.lost(hub->handlers.context, sender->rank, rp_channel_ending(sender->channel));
    rp_channel_abandon(release(sender));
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

/* The program may use select(), which takes only low descriptors. Those are left to it. */
static int move_out_of_the_way(int socket)
{
    int moved = fcntl(socket, F_DUPFD_CLOEXEC, FD_SETSIZE);
    if (moved < 0)
        return socket;
    close(socket);
    return moved;
}

static void end_rest(int fd, short events, void *argument)
{
    (void)fd, (void)events;
    rp_hub *hub = argument;
    for (size_t i = 0; i < hub->listener_count; i++)
        event_add(hub->listeners[i], NULL);
}

static void on_connection(int listener, short events, void *argument)
{
    (void)events;
    rp_hub *hub = argument;
    if (hub->stranger_count >= hub->ranks + SPARE_STRANGERS)
        drop(hub->strangers);
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
        add_stranger(hub, hub->ranks > FEW_RANKS ? move_out_of_the_way(socket) : socket);
    } else if (errno == EMFILE || errno == ENFILE) {
        rp_set_system_error("rank 0 cannot accept connections from all %u ranks", hub->ranks);
        for (size_t i = 0; i < hub->listener_count; i++)
            event_del(hub->listeners[i]);
        evtimer_add(hub->rest, &(struct timeval){.tv_usec = REST_MICROSECONDS});
        if (hub->joined < hub->ranks)
            hub->handlers.failed(hub->handlers.context);
    }
}

void rp_hub_listen(rp_hub *hub, int listener)
{
    struct event *connection =
        hub->listener_count < LISTENERS_MAX
            ? event_new(hub->loop, listener, EV_READ | EV_PERSIST, on_connection, hub)
            : NULL;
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
    struct rlimit files;
    if (ranks > FEW_RANKS && !getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    rp_hub *hub = calloc(1, sizeof *hub + ranks * sizeof(seat));
    if (!hub)
        return NULL;
    *hub = (rp_hub){.loop = loop, .key = *key, .ranks = ranks, .handlers = *handlers};
    if ((hub->rest = evtimer_new(loop, end_rest, hub)))
        return hub;
    free(hub);
    return NULL;
}

void rp_hub_free(rp_hub *hub)
{
    if (!hub)
        return;
    event_free(hub->rest);
    for (size_t i = 0; i < hub->listener_count; i++) {
        int socket = event_get_fd(hub->listeners[i]);
        event_free(hub->listeners[i]);
        rp_uninherited_close(socket);
    }
    peer *stranger;
    peer *next;
    DL_FOREACH_SAFE(hub->strangers, stranger, next)
        drop(stranger);
    for (uint32_t rank = 0; rank < hub->ranks; rank++) {
        if (hub->seats[rank].connection)
            drop(hub->seats[rank].connection);
        rp_session_free(&hub->seats[rank].session);
    }
    free(hub);
}

void rp_hub_send(rp_hub *hub, uint32_t rank, const rp_message *message)
{
    seat *receiver = &hub->seats[rank];
    rp_message stamped = rp_session_stamp(&receiver->session, message);
    if (receiver->connection)
        rp_channel_send(receiver->connection->channel, &stamped);
}

uint32_t rp_hub_connected(const rp_hub *hub)
{
    return hub->connected;
}
