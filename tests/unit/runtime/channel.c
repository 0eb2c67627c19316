#include "link/channel.h"

#include <sodium.h>
#include <sys/socket.h>
#include <unistd.h>

#include "suite.h"

/* Two channels, with the test carrying the bytes between them. */
static rp_channel *sender, *receiver;
static int from_sender, to_receiver;
static uint8_t bytes[2048];
static rp_message message;

static rp_channel *open_channel(uint8_t key, bool accepted, int *other_end)
{
    int ends[2];
    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    *other_end = ends[1];
    return rp_channel_new(ends[0], &(rp_key){{key}}, accepted);
}

static size_t intercept(int from)
{
    ssize_t size = read(from, bytes, sizeof bytes);
    ck_assert_int_gt(size, 0);
    return size;
}

static int deliver(int to, rp_channel *channel, size_t from, size_t size)
{
    ck_assert_int_eq(write(to, bytes + from, size), size);
    return rp_channel_receive(channel, &message);
}

static void shake_hands(uint8_t sender_key)
{
    ck_assert_int_ge(sodium_init(), 0);
    sender = open_channel(sender_key, false, &from_sender);
    receiver = open_channel(1, true, &to_receiver);
    ck_assert_int_eq(deliver(to_receiver, receiver, 0, intercept(from_sender)), 0);
    ck_assert_int_eq(deliver(from_sender, sender, 0, intercept(to_receiver)), 0);
}

static void hang_up(void)
{
    rp_channel_free(sender);
    rp_channel_free(receiver);
}

static size_t frame_of(const rp_message *sent)
{
    rp_channel_send(sender, sent);
    return intercept(from_sender);
}

START_TEST(the_longest_message_arrives_whole_a_byte_at_a_time)
{
    shake_hands(1);
    static rp_message sent = {
        RP_WRITTEN, REPRIEVE_ERR_PEER, 1, 2, 3, 4, UINT64_MAX, -6, 7, 8, 10, 11, ""};
    memset(sent.text, 'x', sizeof sent.text - 1);
    size_t size = frame_of(&sent);
    for (size_t i = 0; i < size; i++)
        ck_assert_int_eq(deliver(to_receiver, receiver, i, 1), i + 1 == size);
    ck_assert_mem_eq(&message, &sent, offsetof(rp_message, text) + sizeof sent.text);
}
END_TEST

START_TEST(another_key_is_refused)
{
    shake_hands(2);
    ck_assert_int_eq(deliver(to_receiver, receiver, 0, frame_of(&(rp_message){.kind = RP_JOIN})),
                     -1);
}
END_TEST

START_TEST(a_repeated_frame_is_refused)
{
    shake_hands(1);
    size_t size = frame_of(&(rp_message){.kind = RP_JOIN});
    ck_assert_int_eq(deliver(to_receiver, receiver, 0, size), 1);
    ck_assert_int_eq(deliver(to_receiver, receiver, 0, size), -1);
}
END_TEST

START_TEST(a_frame_sent_back_to_its_sender_is_refused)
{
    shake_hands(1);
    ck_assert_int_eq(deliver(from_sender, sender, 0, frame_of(&(rp_message){.kind = RP_JOIN})), -1);
}
END_TEST

START_TEST(no_altered_frame_is_accepted)
{
    shake_hands(1);
    size_t size = frame_of(&(rp_message){.kind = RP_JOIN});
    bytes[_i * 13 % size] ^= 1 << _i % 8;
    ck_assert_int_ne(deliver(to_receiver, receiver, 0, size), 1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, hang_up);
    tcase_add_test(tests, the_longest_message_arrives_whole_a_byte_at_a_time);
    tcase_add_test(tests, another_key_is_refused);
    tcase_add_test(tests, a_repeated_frame_is_refused);
    tcase_add_test(tests, a_frame_sent_back_to_its_sender_is_refused);
    tcase_add_loop_test(tests, no_altered_frame_is_accepted, 0, 8);
}
