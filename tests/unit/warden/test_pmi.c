/* The relay between a task and Slurm's PMI socket. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "suite.h"
#include "warden/pmi.h"

static rp_pmi pmi;
static int task;
static int slurm;

static void connect_both(void)
{
    int near[2];
    int far[2];
    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, near));
    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, far));
    task = near[0];
    slurm = far[0];
    rp_pmi_init(&pmi, near[1], far[1]);
}

/* Serves until the warden would sleep. True if it has met an abort. */
static bool settle(void)
{
    bool aborts = false;
    struct pollfd watched[RP_PMI_SOCKETS];
    for (int turn = 0;; turn++) {
        rp_pmi_watch(&pmi, watched);
        if (!poll(watched, RP_PMI_SOCKETS, 0))
            return aborts;
        ck_assert_msg(turn < 1000, "the relay spins");
        aborts |= rp_pmi_serve(&pmi);
    }
}

static void say(int socket, const char *text)
{
    ck_assert_int_eq(write(socket, text, strlen(text)), (ssize_t)strlen(text));
}

static const char *hear(int socket)
{
    static char text[64];
    memset(text, 0, sizeof text);
    (void)!read(socket, text, sizeof text - 1);
    return text;
}

START_TEST(megabytes_reach_a_slow_reader_whole)
{
    static unsigned char sent[4 << 20];
    static unsigned char received[sizeof sent];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (unsigned char)(i % 251);
    size_t written = 0;
    for (size_t taken = 0; taken < sizeof sent;) {
        ssize_t length = write(_i ? task : slurm, sent + written, sizeof sent - written);
        written += length > 0 ? (size_t)length : 0;
        ck_assert(!settle());
        size_t left = sizeof sent - taken;
        length = read(_i ? slurm : task, received + taken, left < 5000 ? left : 5000);
        ck_assert_int_gt(length, 0);
        taken += (size_t)length;
    }
    ck_assert(!memcmp(sent, received, sizeof sent));
}

START_TEST(an_abort_is_held_until_its_release)
{
    const char *request = _i ? "21    cmd=abort;isworld=1;" : "cmd=abort exitcode=9\n";
    say(task, request);
    close(task);
    ck_assert(settle());
    ck_assert_str_eq(hear(slurm), "");
    rp_pmi_release(&pmi);
    ck_assert(!settle());
    const char *heard = hear(slurm);
    ck_assert_str_eq(heard, request);
}

START_TEST(a_task_that_closes_its_socket_does_not_end_slurms_stream)
{
    close(task);
    say(slurm, "cmd=barrier_out\n");
    settle();
    ck_assert_int_eq(read(slurm, &(char){0}, 1), -1);
}

START_TEST(slurms_last_answer_comes_before_the_end_of_its_stream)
{
    say(slurm, "cmd=finalize_ack\n");
    close(slurm);
    say(task, "cmd=get\n");
    settle();
    const char *heard = hear(task);
    ck_assert_str_eq(heard, "cmd=finalize_ack\n");
    ck_assert_int_eq(read(task, &(char){0}, 1), 0);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, connect_both, NULL);
    tcase_add_loop_test(tests, megabytes_reach_a_slow_reader_whole, 0, 2);
    tcase_add_loop_test(tests, an_abort_is_held_until_its_release, 0, 2);
    tcase_add_test(tests, a_task_that_closes_its_socket_does_not_end_slurms_stream);
    tcase_add_test(tests, slurms_last_answer_comes_before_the_end_of_its_stream);
}
