#include "wire/wire.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/reason.h"
#include "suite.h"

static int ends[2];
static rp_wire_message message;

static void connect_ends(void)
{
    ck_assert(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
}

static void hear(const char *packet)
{
    ck_assert_int_eq(write(ends[0], packet, strlen(packet)), strlen(packet));
    ck_assert_int_eq(rp_wire_receive(ends[1], &message), 1);
}

/* Sites run one release's warden against later libraries for years, so these bytes are fixed. */
START_TEST(version_1_packets_keep_their_meaning)
{
    hear("welcome version=1 job=12 restarts=3 job_step=0 task=1 tasks=2 node=n1 flag.lead=90s");
    ck_assert_int_eq(message.verb, RP_WIRE_WELCOME);
    ck_assert_int_eq(message.job.id, 12);
    ck_assert_int_eq(message.job.array_task, RP_NONE);
    ck_assert_int_eq(message.job.restarts, 3);
    ck_assert_int_eq(message.job.tasks, 2);
    ck_assert_str_eq(message.job.node, "n1");
    ck_assert_str_eq(message.settings, "flag.lead=90s");

    rp_wire_send(ends[0], &(rp_wire_message){.verb = RP_WIRE_END,
                                             .outcome = RP_OUTCOME_STOPPED,
                                             .reasons = RP_PREEMPT | RP_TERM,
                                             .step = 7});
    char packet[256] = "";
    ck_assert_int_gt(read(ends[1], packet, sizeof packet - 1), 0);
    ck_assert_str_eq(packet, "end version=1 step=7 reasons=preempt,term outcome=stopped");
}
END_TEST

START_TEST(words_from_a_later_release_are_passed_over)
{
    hear("notice version=9 colour=red bare reasons=eclipse,timelimit");
    ck_assert_int_eq(message.verb, RP_WIRE_NOTICE);
    ck_assert_int_eq(message.reasons, RP_TIMELIMIT);
    hear("dance version=9");
    ck_assert_int_eq(message.verb, RP_WIRE_UNKNOWN);
    ck_assert_int_eq(rp_wire_receive(ends[1], &message), 0);
}
END_TEST

START_TEST(last_words_arrive_even_if_their_sender_left_a_packet_unread)
{
    rp_wire_send(ends[1], &(rp_wire_message){.verb = RP_WIRE_NOTICE, .reasons = RP_TERM});
    rp_wire_send(ends[0], &(rp_wire_message){.verb = RP_WIRE_END});
    close(ends[0]);
    ck_assert_int_eq(rp_wire_receive(ends[1], &message), 1);
    ck_assert_int_eq(message.verb, RP_WIRE_END);
    ck_assert_int_eq(rp_wire_receive(ends[1], &message), -1);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, connect_ends, NULL);
    tcase_add_test(tests, version_1_packets_keep_their_meaning);
    tcase_add_test(tests, words_from_a_later_release_are_passed_over);
    tcase_add_test(tests, last_words_arrive_even_if_their_sender_left_a_packet_unread);
}
