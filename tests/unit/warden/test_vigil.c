/* Whom the vigil gives up on and kills, with real processes and a clock of our own. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "suite.h"
#include "warden/state.h"

static rp_warden warden;
static int64_t now_ms;

static void use_settings(const char *text)
{
    rp_settings settings;
    rp_settings_init(&settings);
    rp_settings_merge(&settings, text);
    rp_peers_configure(&warden, &settings);
}

static void start_warden(void)
{
    rp_settings_init(&warden.own);
    rp_policy_init(&warden.policy, &(rp_job){.id = RP_NONE, .step = RP_NONE}, &warden.own, 1);
    warden.voice = (rp_voice){.folder = -1, .journal = -1};
    warden.listener = -1;
}

typedef struct {
    pid_t pid;
    int socket; /* its end, which nobody reads */
} rank;

static void say(const rank *speaker, const rp_wire_message *message)
{
    ck_assert(rp_wire_send(speaker->socket, message));
    rp_peers_serve(&warden);
}

/* One of two ranks, which has opened its run. */
static rank attach(const char *settings)
{
    pid_t pid = fork();
    if (!pid) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;)
            pause();
    }
    int pair[2];
    ck_assert(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    warden.peers[warden.peer_count++] = (rp_peer){.socket = pair[0], .pid = pid, .rank = RP_NONE};
    rank attached = {pid, pair[1]};
    rp_wire_message hello = {.verb = RP_WIRE_HELLO};
    RP_COPY(hello.settings, settings);
    say(&attached, &hello);
    say(&attached, &(rp_wire_message){.verb = RP_WIRE_OPEN, .ranks = 2, .fd = -1});
    return attached;
}

static void break_run(const rank *survivor)
{
    say(survivor, &(rp_wire_message){.verb = RP_WIRE_END, .outcome = RP_OUTCOME_BROKEN});
}

static void hang_up(const rank *leaver)
{
    close(leaver->socket);
    rp_peers_serve(&warden);
}

static void let_pass(int64_t seconds)
{
    for (int64_t until_ms = now_ms + seconds * RP_SECOND_MS; now_ms < until_ms; now_ms += 125) {
        while (rp_policy_next(&warden.policy, rp_now_ms()).kind)
            continue;
        rp_vigil_serve(&warden, now_ms);
    }
}

/* Ends the process. A SIGKILL that was sent before would win. */
static bool was_killed(const rank *target)
{
    int status;
    kill(target->pid, SIGUSR1);
    ck_assert_int_eq(waitpid(target->pid, &status, 0), target->pid);
    return WTERMSIG(status) == SIGKILL;
}

START_TEST(a_stuck_survivor_has_all_of_its_30_seconds)
{
    let_pass(60);
    rank survivor = attach("");
    break_run(&survivor);
    let_pass(_i ? 36 : 29);
    ck_assert_int_eq(was_killed(&survivor), _i);
}

START_TEST(a_rank_that_has_closed_the_run_or_executed_a_program_has_five_minutes)
{
    bool is_late = _i & 1;
    rank survivor = attach("");
    if (_i & 2)
        break_run(&survivor);
    hang_up(&survivor);
    let_pass(is_late ? 311 : 299);
    ck_assert_int_eq(was_killed(&survivor), is_late);
}

START_TEST(a_process_that_has_come_by_a_survivors_id_is_left_alone)
{
    rank survivor = attach("");
    break_run(&survivor);
    warden.vigil.survivors[0].birth--;
    let_pass(600);
    ck_assert(!was_killed(&survivor));
}

START_TEST(time_in_a_debugger_does_not_count)
{
    bool has_failed = _i;
    rank debugged = attach("");
    ck_assert(!ptrace(PTRACE_ATTACH, debugged.pid, NULL, NULL));
    waitpid(debugged.pid, NULL, 0);
    if (has_failed)
        break_run(&debugged);
    let_pass(3600);
    ck_assert_int_eq(warden.policy.ranks, !has_failed);
    ck_assert(!ptrace(PTRACE_DETACH, debugged.pid, NULL, NULL));
    let_pass(400);
    ck_assert(was_killed(&debugged));
}

START_TEST(each_run_is_judged_by_its_own_hang)
{
    rank patient = attach("flag.hang=off");
    rank strict = attach("flag.hang=10s");
    use_settings(_i ? "flag.hang=off" : "flag.hang=3s");
    let_pass(12);
    ck_assert_int_eq(warden.policy.ranks, 2);
    let_pass(600);
    ck_assert(was_killed(&strict));
    ck_assert(!was_killed(&patient));
}

START_TEST(a_rank_that_reads_its_pings_is_never_given_up_on)
{
    rank healthy = attach("flag.hang=3s");
    for (int second = 0; second < 600; second++) {
        let_pass(1);
        for (rp_wire_message ping; rp_wire_receive(healthy.socket, &ping) > 0;)
            continue;
    }
    ck_assert_int_eq(warden.policy.ranks, 1);
    ck_assert(!was_killed(&healthy));
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_warden, NULL);
    tcase_add_loop_test(tests, a_stuck_survivor_has_all_of_its_30_seconds, 0, 2);
    tcase_add_loop_test(
        tests, a_rank_that_has_closed_the_run_or_executed_a_program_has_five_minutes, 0, 4);
    tcase_add_test(tests, a_process_that_has_come_by_a_survivors_id_is_left_alone);
    tcase_add_loop_test(tests, time_in_a_debugger_does_not_count, 0, 2);
    tcase_add_loop_test(tests, each_run_is_judged_by_its_own_hang, 0, 2);
    tcase_add_test(tests, a_rank_that_reads_its_pings_is_never_given_up_on);
}
