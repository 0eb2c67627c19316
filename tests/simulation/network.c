#include "network.h"

#include <event2/event.h>
#include <string.h>
#include <sys/socket.h>
#include <utlist.h>

#include "link/uninherited.h"
#include "wire/wire.h"

#define FIRST_FD 100000
#define SOCKETS_MAX 65536
#define SLOWEST_MS 400
#define RETRANSMIT_MAX_MS (2 * RP_MINUTE_MS)

typedef enum {
    SYN,
    NONCE,
    DATA,
    FIN,
    RST
} packet_kind;

typedef struct packet {
    packet_kind kind;
    rp_channel *to;
    struct packet *prev, *next;
    size_t size;
    uint8_t bytes[];
} packet;

/* One end of a connection, or a listener. */
struct rp_channel {
    int fd;
    actor *reader;
    path *way;
    rp_channel *peer;
    rp_channel *listener; /* for the end that is to be accepted */
    packet *inbox;        /* a FIN or RST stays in it */
    int64_t last_arrival_ms;
    bool is_ready;
    bool is_closed;
    bool is_broken;
};

struct event {
    struct event_base *loop;
    int fd;
    event_callback_fn call;
    void *argument;
    bool is_added;
    int64_t due_ms;
    struct event *prev, *next;
};

struct event_base {
    actor *thread;
    struct event *events;
};

static rp_channel *ends[SOCKETS_MAX];
static int end_count;

void network_start(void)
{
    end_count = 0;
}

static rp_channel *end_of(int socket)
{
    return ends[socket - FIRST_FD];
}

static rp_channel *new_end(actor *reader, path *way)
{
    REQUIRE(end_count < SOCKETS_MAX / 2, "connections are made without end");
    rp_channel *end = ends[end_count] = allot(sizeof *end);
    *end = (rp_channel){.fd = FIRST_FD + end_count++, .reader = reader, .way = way};
    return end;
}

static packet *new_packet(rp_channel *to, packet_kind kind, const void *bytes, size_t size)
{
    packet *made = allot(sizeof *made + size);
    *made = (packet){kind, to, .size = size};
    if (size)
        memcpy(made->bytes, bytes, size);
    return made;
}

static void put_in(rp_channel *end, packet *arrived)
{
    DL_APPEND(end->inbox, arrived);
    if (!end->reader->process->is_dead)
        wake(end->reader);
}

static void transmit(rp_channel *from, packet_kind kind, const void *bytes, size_t size);

// NOLINTNEXTLINE(misc-no-recursion): only a reset is sent back, and it has no answer
static void arrive(void *argument)
{
    packet *arrived = argument;
    rp_channel *end = arrived->to;
    rp_channel *taker = arrived->kind == SYN ? end->listener : end;
    if (end->is_broken && arrived->kind == DATA)
        tally("network: a message was lost");
    if (!taker->is_closed && (!end->is_broken || arrived->kind == RST))
        put_in(taker, arrived);
    else if (arrived->kind < FIN)
        transmit(end, RST, NULL, 0);
}

// NOLINTNEXTLINE(misc-no-recursion)
static void transmit(rp_channel *from, packet_kind kind, const void *bytes, size_t size)
{
    packet *sent = new_packet(from->peer, kind, bytes, size);
    const path *way = from->way;
    if (!way) {
        arrive(sent);
        return;
    }
    if (way->cut_until_ms == NEVER)
        return;
    int64_t delay_ms = pick(0, now_ms < way->slow_until_ms ? SLOWEST_MS : 2);
    int64_t cut_ms = way->cut_until_ms - now_ms;
    if (cut_ms > 0)
        delay_ms += cut_ms + pick(0, MIN(cut_ms, RETRANSMIT_MAX_MS));
    from->last_arrival_ms = MAX(from->last_arrival_ms, now_ms + delay_ms);
    after(from->last_arrival_ms - now_ms, arrive, sent);
}

int network_listen(actor *reader)
{
    return new_end(reader, NULL)->fd;
}

static rp_channel *new_pair(path *way, actor *first_reader, actor *second_reader)
{
    rp_channel *first = new_end(first_reader, way);
    first->peer = new_end(second_reader, way);
    first->peer->peer = first;
    return first;
}

int network_connect(int listener, path *way, actor *reader)
{
    rp_channel *end = new_pair(way, reader, end_of(listener)->reader);
    end->peer->listener = end_of(listener);
    transmit(end, SYN, NULL, 0);
    return end->fd;
}

void network_pair(int sockets[2], actor *first_reader, actor *second_reader)
{
    rp_channel *first = new_pair(NULL, first_reader, second_reader);
    sockets[0] = first->fd;
    sockets[1] = first->peer->fd;
}

bool network_is_readable(int socket)
{
    return socket >= 0 && end_of(socket)->inbox;
}

static void close_end(rp_channel *end, bool abandons)
{
    if (end->is_closed)
        return;
    end->is_closed = true;
    /* As in Linux, unread input turns the goodbye into a reset. */
    if (end->peer && !end->is_broken)
        transmit(end, abandons || (end->inbox && end->inbox->kind < FIN) ? RST : FIN, NULL, 0);
}

void network_close(int socket)
{
    close_end(end_of(socket), false);
}

void network_close_all_of(const process *owner)
{
    for (int i = 0; i < end_count; i++)
        if (ends[i]->reader->process == owner)
            close_end(ends[i], false);
}

void network_reset(path *way)
{
    rp_channel *both[] = {way->newest, way->newest->peer};
    int64_t unaware = pick(0, 3);
    for (int i = 0; i < 2; i++) {
        both[i]->is_broken = true;
        if (i != unaware)
            put_in(both[i], new_packet(both[i], RST, NULL, 0));
    }
}

static packet *take(rp_channel *end)
{
    packet *first = end->inbox;
    if (first && first->kind < FIN)
        DL_DELETE(end->inbox, first);
    return first;
}

DOUBLE(void, rp_uninherited_close, int fd)
{
    if (fd >= 0)
        network_close(fd);
}

DOUBLE(int, accept4, int listener, __SOCKADDR_ARG address, socklen_t *size, int flags)
{
    (void)address, (void)size, (void)flags;
    return take(end_of(listener))->to->fd;
}

/* Only ever a peek. */
DOUBLE(ssize_t, recv, int socket, void *buffer, size_t size, int flags)
{
    (void)buffer, (void)size, (void)flags;
    const packet *first = end_of(socket)->inbox;
    errno = first ? ECONNRESET : EAGAIN;
    return first && first->kind < FIN ? 1 : -1;
}

DOUBLE(rp_channel *, rp_channel_new, int socket, const rp_key *key, bool accepted)
{
    (void)key;
    rp_channel *end = end_of(socket);
    if (end->way && !accepted)
        end->way->newest = end;
    transmit(end, NONCE, NULL, 0);
    return end;
}

DOUBLE(void, rp_channel_free, rp_channel *channel)
{
    if (channel)
        close_end(channel, false);
}

DOUBLE(void, rp_channel_abandon, rp_channel *channel)
{
    if (channel)
        close_end(channel, true);
}

DOUBLE(int, rp_channel_socket, const rp_channel *channel)
{
    return channel->fd;
}

DOUBLE(bool, rp_channel_is_ready, const rp_channel *channel)
{
    return channel->is_ready;
}

DOUBLE(bool, rp_channel_is_drained, const rp_channel *channel)
{
    return !channel->inbox;
}

DOUBLE(void, rp_channel_send, rp_channel *channel, const rp_message *message)
{
    uint8_t bytes[RP_MESSAGE_MAX];
    transmit(channel, DATA, bytes, rp_message_encode(message, bytes));
}

DOUBLE(int, rp_channel_receive, rp_channel *channel, rp_message *message)
{
    packet *first;
    while ((first = take(channel)) && first->kind == NONCE)
        channel->is_ready = true;
    if (!first)
        return 0;
    return first->kind == DATA && rp_message_decode(first->bytes, first->size, message) ? 1 : -1;
}

DOUBLE(rp_ending, rp_channel_ending, const rp_channel *channel)
{
    return channel->way && channel->inbox->kind == RST ? RP_RESET : RP_HUNG_UP;
}

DOUBLE(bool, rp_wire_send, int socket, const rp_wire_message *message)
{
    if (socket < 0 || end_of(socket)->peer->is_closed)
        return false;
    transmit(end_of(socket), DATA, message, offsetof(rp_wire_message, settings));
    return true;
}

DOUBLE(int, rp_wire_receive, int socket, rp_wire_message *message)
{
    const packet *first = take(end_of(socket));
    if (!first || first->kind != DATA)
        return first ? -1 : 0;
    memcpy(message, first->bytes, first->size);
    return 1;
}

struct event_base *loop_new(actor *thread)
{
    struct event_base *loop = allot(sizeof *loop);
    loop->thread = thread;
    return loop;
}

void loop_turn(struct event_base *loop)
{
    /* One that is freed meanwhile still leads to the next. */
    for (struct event *due = loop->events; due; due = due->next) {
        if (!due->is_added || (due->fd < 0 ? now_ms < due->due_ms : !network_is_readable(due->fd)))
            continue;
        due->is_added = due->fd >= 0;
        due->call(due->fd, EV_READ, due->argument);
        if (due->is_added && network_is_readable(due->fd))
            wake(loop->thread);
    }
}

DOUBLE(struct event *, event_new, struct event_base *loop, int fd, short what,
       event_callback_fn call, void *argument)
{
    (void)what;
    struct event *made = allot(sizeof *made);
    *made = (struct event){loop, fd, call, .argument = argument};
    DL_APPEND(loop->events, made);
    return made;
}

DOUBLE(int, event_add, struct event *added, const struct timeval *timeout)
{
    added->is_added = true;
    added->due_ms = timeout ? now_ms + timeout->tv_sec * RP_SECOND_MS : NEVER;
    return 0;
}

DOUBLE(void, event_free, struct event *freed)
{
    freed->is_added = false;
    DL_DELETE(freed->loop->events, freed);
}

DOUBLE(int, event_get_fd, const struct event *watched)
{
    return watched->fd;
}
