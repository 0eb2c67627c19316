/* Sockets, under the product's hub, uplink and wire. A connection keeps its order as TCP does, so a
 * message is lost only together with its connection. */
#ifndef SIMULATION_NETWORK_H
#define SIMULATION_NETWORK_H

#include "engine.h"
#include "link/channel.h"

struct event_base;

/* The way between a rank and rank 0's node. NULL stands for a Unix socket. */
typedef struct {
    int64_t slow_until_ms;
    int64_t cut_until_ms;
    rp_channel *newest; /* the rank's end of its latest connection */
} path;

void network_start(void);

/* Each gives descriptors. A `reader` is woken when its socket has input. */
int network_listen(actor *reader);
int network_connect(int listener, path *way, actor *reader);
void network_pair(int sockets[2], actor *first_reader, actor *second_reader);
bool network_is_readable(int socket);
void network_close(int socket);
void network_close_all_of(const process *owner);

/* Loses what is on its way. One end may learn of it only when it next sends. */
void network_reset(path *way);

/* An event loop, and one turn of it. */
struct event_base *loop_new(actor *thread);
void loop_turn(struct event_base *loop);

#endif
