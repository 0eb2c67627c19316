#include "link/channel.h"

#include <endian.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "link/uninherited.h"

#define NONCE_SIZE 32
#define LENGTH_SIZE sizeof(uint16_t)
#define SEALED_MAX (crypto_secretbox_MACBYTES + RP_MESSAGE_MAX)

typedef struct {
    rp_key key;
    uint8_t counter[crypto_secretbox_NONCEBYTES];
} direction;

struct rp_channel {
    int socket;
    bool accepted;
    bool ready;
    bool is_tcp;
    int failure; /* the first errno, which the socket reports only once */
    rp_key run_key;
    uint8_t nonce[NONCE_SIZE];
    direction out;
    direction in;
    size_t buffered;
    uint8_t buffer[LENGTH_SIZE + SEALED_MAX];
};

static void note_failure(rp_channel *channel, int number)
{
    if (!channel->failure)
        channel->failure = number;
}

static void send_or_end(rp_channel *channel, const void *bytes, size_t size)
{
    ssize_t sent = send(channel->socket, bytes, size, MSG_NOSIGNAL);
    if (sent == (ssize_t)size)
        return;
    note_failure(channel, sent < 0 ? errno : EAGAIN);
    shutdown(channel->socket, SHUT_RDWR);
}

rp_channel *rp_channel_new(int socket, const rp_key *key, bool accepted)
{
    rp_channel *channel = calloc(1, sizeof *channel);
    if (!channel) {
        rp_uninherited_close(socket);
        return NULL;
    }
    channel->socket = rp_uninherited(socket);
    channel->accepted = accepted;
    channel->run_key = *key;
    channel->is_tcp = !setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    randombytes_buf(channel->nonce, NONCE_SIZE);
    send_or_end(channel, channel->nonce, NONCE_SIZE);
    return channel;
}

void rp_channel_free(rp_channel *channel)
{
    if (channel)
        rp_uninherited_close(channel->socket);
    free(channel);
}

void rp_channel_abandon(rp_channel *channel)
{
    if (channel)
        setsockopt(channel->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    rp_channel_free(channel);
}

int rp_channel_socket(const rp_channel *channel)
{
    return channel->socket;
}

bool rp_channel_is_ready(const rp_channel *channel)
{
    return channel->ready;
}

void rp_channel_send(rp_channel *channel, const rp_message *message)
{
    uint8_t plain[RP_MESSAGE_MAX];
    uint8_t frame[LENGTH_SIZE + SEALED_MAX];
    size_t size = rp_message_encode(message, plain);
    crypto_secretbox_easy(frame + LENGTH_SIZE, plain, size, channel->out.counter,
                          channel->out.key.bytes);
    sodium_increment(channel->out.counter, sizeof channel->out.counter);
    size += crypto_secretbox_MACBYTES;
    memcpy(frame, &(uint16_t){htole16(size)}, LENGTH_SIZE);
    send_or_end(channel, frame, LENGTH_SIZE + size);
}

static rp_key derive_key(const rp_key *run_key, bool sender_accepted, const uint8_t *sender_nonce,
                         const uint8_t *receiver_nonce)
{
    uint8_t input[1 + 2 * NONCE_SIZE] = {sender_accepted};
    memcpy(mempcpy(input + 1, sender_nonce, NONCE_SIZE), receiver_nonce, NONCE_SIZE);
    rp_key key;
    crypto_generichash(key.bytes, sizeof key, input, sizeof input, run_key->bytes, sizeof *run_key);
    return key;
}

static void consume(rp_channel *channel, size_t size)
{
    channel->buffered -= size;
    memmove(channel->buffer, channel->buffer + size, channel->buffered);
}

static int take_buffered(rp_channel *channel, rp_message *message)
{
    if (!channel->ready && channel->buffered >= NONCE_SIZE) {
        const uint8_t *theirs = channel->buffer;
        channel->out.key = derive_key(&channel->run_key, channel->accepted, channel->nonce, theirs);
        channel->in.key = derive_key(&channel->run_key, !channel->accepted, theirs, channel->nonce);
        channel->ready = true;
        consume(channel, NONCE_SIZE);
    }
    if (!channel->ready || channel->buffered < LENGTH_SIZE)
        return 0;
    size_t size = channel->buffer[0] | (size_t)channel->buffer[1] << 8;
    if (size > SEALED_MAX)
        return -1;
    if (channel->buffered < LENGTH_SIZE + size)
        return 0;

    uint8_t plain[RP_MESSAGE_MAX];
    if (crypto_secretbox_open_easy(plain, channel->buffer + LENGTH_SIZE, size, channel->in.counter,
                                   channel->in.key.bytes))
        return -1;
    sodium_increment(channel->in.counter, sizeof channel->in.counter);
    consume(channel, LENGTH_SIZE + size);
    return rp_message_decode(plain, size - crypto_secretbox_MACBYTES, message) ? 1 : -1;
}

int rp_channel_receive(rp_channel *channel, rp_message *message)
{
    int taken;
    while (!(taken = take_buffered(channel, message))) {
        ssize_t size = recv(channel->socket, channel->buffer + channel->buffered,
                            sizeof channel->buffer - channel->buffered, 0);
        if (size < 0 && errno == EAGAIN)
            return 0;
        if (size <= 0) {
            note_failure(channel, size ? errno : EPIPE);
            return -1;
        }
        channel->buffered += size;
    }
    if (taken < 0)
        note_failure(channel, ECONNRESET);
    return taken;
}

bool rp_channel_is_drained(const rp_channel *channel)
{
    return !channel->buffered;
}

rp_ending rp_channel_ending(const rp_channel *channel)
{
    if (!channel->is_tcp || channel->failure == EPIPE || channel->failure == EAGAIN)
        return RP_HUNG_UP;
    return channel->failure == ECONNRESET ? RP_RESET : RP_TIMED_OUT;
}
