/* The input is what arrives on a connection. It is read as it is, as from a stranger, and then as
 * a row of messages from ranks that have the key, which a coordinator acts on. */
#include <sodium.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "coordinator/coordinator.h"
#include "link/channel.h"
#include "link/session.h"
#include "target.h"

#define RANKS 2

static const rp_key key = {{1}};

static void read_as_from_a_stranger(const uint8_t *bytes, size_t size)
{
    int ends[2];
    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    rp_channel *channel = rp_channel_new(ends[0], &key, true);
    rp_message message;
    for (size_t at = 0, piece; at < size; at += piece) {
        piece = MIN(size - at, 1 + 8 * (size_t)bytes[at]);
        REQUIRE(write(ends[1], bytes + at, piece) == (ssize_t)piece);
        int got = rp_channel_receive(channel, &message);
        REQUIRE(got <= 0);
        if (got)
            break;
    }
    rp_channel_free(channel);
    close(ends[1]);
}

static void check_encoding(void *context, const rp_message *message)
{
    (void)context;
    uint8_t bytes[RP_MESSAGE_MAX];
    rp_message again;
    REQUIRE(rp_message_decode(bytes, rp_message_encode(message, bytes), &again));
    REQUIRE(again.kind == message->kind && again.step == message->step &&
            !strcmp(again.text, message->text));
}

static void on_send(void *sessions, uint32_t rank, const rp_message *message)
{
    REQUIRE(rank < RANKS);
    rp_session_stamp((rp_session *)sessions + rank, message);
    input_was_accepted |= message->kind == RP_ORDER;
}

static void on_chore(void *context, const rp_chore *chore)
{
    (void)context;
    free(chore->shards);
}

static void deliver(rp_coordinator *coordinator, rp_session *session, uint32_t rank,
                    const rp_message *message)
{
    check_encoding(NULL, message);
    if (message->kind == RP_SAVED)
        rp_coordinator_committed(coordinator, message);
    else if (message->kind != RP_REJOIN)
        rp_session_hear(session, message);
    else if (rp_session_can_resume(session, message->heard))
        rp_session_resume(session, message->heard, check_encoding, NULL);
    rp_coordinator_receive(coordinator, rank, message);
}

/* A record is the sender, the tenths of a second since the last one, a length, and a message. */
static void read_as_from_ranks(const uint8_t *bytes, size_t size)
{
    rp_session sessions[RANKS] = {0};
    rp_coordinator_setup setup = {.ranks = RANKS,
                                  .catalog = &(rp_catalog){0},
                                  .context = sessions,
                                  .send = on_send,
                                  .assign = on_chore};
    rp_settings_init(&setup.settings);
    REQUIRE(!rp_settings_assign(&setup.settings, "hang=10s", RP_FROM_SITE));
    rp_coordinator *coordinator = rp_coordinator_new(&setup);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        rp_coordinator_receive(coordinator, rank, &(rp_message){RP_JOIN, .count = RANKS});
    int64_t now_ms = 0;
    for (size_t at = 0; at + 3 <= size && at + 3 + bytes[at + 2] <= size; at += 3 + bytes[at + 2]) {
        uint32_t rank = bytes[at] % RANKS;
        rp_coordinator_tick(coordinator, now_ms += INT64_C(100) * bytes[at + 1]);
        rp_message message;
        if (rp_message_decode(bytes + at + 3, bytes[at + 2], &message))
            deliver(coordinator, &sessions[rank], rank, &message);
    }
    json_decref(rp_coordinator_describe(coordinator));
    rp_coordinator_free(coordinator);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        rp_session_free(&sessions[rank]);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    REQUIRE(sodium_init() >= 0);
    input_was_accepted = false;
    rp_message whole;
    if (rp_message_decode(bytes, size, &whole))
        check_encoding(NULL, &whole);
    read_as_from_a_stranger(bytes, size);
    read_as_from_ranks(bytes, size);
    return 0;
}
