/* An authenticated stream of messages on a non-blocking socket. Each side opens with a random
 * nonce. Both nonces and the run's key give a key for each direction, and frames are numbered, so
 * nothing can be forged, replayed or reordered. For use by one thread at a time. */
#ifndef RP_CHANNEL_H
#define RP_CHANNEL_H

#include "link/message.h"

typedef struct {
    uint8_t bytes[32];
} rp_key;

typedef struct rp_channel rp_channel;

/* Only a connection over a network can end in the last two ways. */
typedef enum {
    RP_HUNG_UP, /* the peer has closed it, or its process has ended */
    RP_RESET,   /* the same, or something on the way has broken it */
    RP_TIMED_OUT,
} rp_ending;

/* Takes over the socket, even when it gives NULL for want of memory. */
rp_channel *rp_channel_new(int socket, const rp_key *key, bool accepted);
void rp_channel_free(rp_channel *channel);
/* Frees it so that a peer on a network sees a reset, and not an end. Takes NULL. */
void rp_channel_abandon(rp_channel *channel);

int rp_channel_socket(const rp_channel *channel);

/* Whether rp_channel_receive() has seen the other side's nonce. Nothing can be sent before. */
bool rp_channel_is_ready(const rp_channel *channel);

/* The protocol cannot fill a socket's buffer, so nothing is queued: a send that does not go through
 * ends the connection, which rp_channel_receive() then reports. */
void rp_channel_send(rp_channel *channel, const rp_message *message);

/* 1 with a message, 0 if none is whole yet, -1 if the connection has ended or is not genuine. */
int rp_channel_receive(rp_channel *channel, rp_message *message);

/* After a message: whether that was all that had come, so that asking again would waste a call. */
bool rp_channel_is_drained(const rp_channel *channel);

/* Once rp_channel_receive() has given -1. */
rp_ending rp_channel_ending(const rp_channel *channel);

#endif
