/* `reprieve warden`: the loop that feeds the policy and carries out what it says. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "warden/launch.h"
#include "warden/state.h"
#include "warden/warden.h"

/* The descriptors that we keep of those that we inherit, in the order of their arguments. */
enum {
    GATE_FD = 3,
    PMI_TASK_FD,
    PMI_SLURM_FD,
    FIRST_FREE_FD,
};

static void notify(rp_warden *warden, rp_peer_kind kind, uint32_t reasons)
{
    rp_peers_tell(warden, kind, &(rp_wire_message){.verb = RP_WIRE_NOTICE, .reasons = reasons});
    rp_voice_notice(warden, reasons);
}

static void warn(rp_warden *warden)
{
    rp_catchers catchers =
        rp_signal_catchers((int)warden->policy.known.settings.value[RP_SET_SIGNAL].number);
    rp_policy_warned(&warden->policy, catchers.signalled);
    rp_voice_warning(warden, catchers);
}

/* Each action is taken before it is logged, since the log may be slow. */
static void act(rp_warden *warden, const rp_action *action)
{
    switch (action->kind) {
    case RP_DO_NOTHING:
        break;
    case RP_DO_NOTIFY:
        notify(warden, RP_PEER_RANK, action->reasons);
        break;
    case RP_DO_NOTIFY_STEPS:
        notify(warden, RP_PEER_OPEN_STEP, action->reasons);
        break;
    case RP_DO_WARN:
        warn(warden);
        break;
    case RP_DO_PASS_TERM:
        rp_signals_send_task(warden, SIGTERM);
        break;
    case RP_DO_QUERY:
        if (!rp_scontrol_query(&warden->scontrol)) {
            rp_policy_answered(&warden->policy, rp_now_ms(), NULL);
            rp_voice_facts(warden, false);
        }
        break;
    case RP_DO_REQUEUE:
        if (!rp_scontrol_requeue(&warden->scontrol))
            rp_policy_requeue_returned(&warden->policy, rp_now_ms());
        rp_voice_verdict(warden, action);
        break;
    case RP_DO_CONCLUDE:
        rp_voice_verdict(warden, action);
        break;
    case RP_DO_RELEASE:
        rp_peers_tell(warden, RP_PEER_ENDED_RANK, &(rp_wire_message){.verb = RP_WIRE_RELEASE});
        break;
    case RP_DO_EXIT:
        rp_peers_update_script(warden);
        rp_pmi_serve(&warden->pmi);
        rp_pmi_release(&warden->pmi);
        rp_signals_exit(warden, action->status);
    }
}

static void wait_for_events(rp_warden *warden, int64_t now_ms, int64_t vigil_ms)
{
    int64_t policy_ms = rp_policy_wake_ms(&warden->policy, now_ms);
    int64_t scontrol_ms = rp_scontrol_expire(&warden->scontrol, now_ms);
    int64_t wait_ms = MIN(MIN(policy_ms, scontrol_ms), vigil_ms) - rp_now_ms();
    struct pollfd watched[RP_PMI_SOCKETS + RP_PEERS_MAX + 2] = {
        {.fd = warden->signals, .events = POLLIN}};
    rp_pmi_watch(&warden->pmi, watched + 1);
    size_t count = 1 + RP_PMI_SOCKETS;
    count += rp_peers_watch(warden, watched + count);
    poll(watched, count, (int)MIN(MAX(wait_ms, 0), INT_MAX));
}

static _Noreturn void serve(rp_warden *warden)
{
    for (;;) {
        int64_t now_ms = rp_now_ms();
        int64_t vigil_ms = rp_vigil_serve(warden, now_ms);
        rp_action action = rp_policy_next(&warden->policy, now_ms);
        act(warden, &action);
        if (action.kind)
            continue;
        rp_peers_update_script(warden);
        rp_peers_update_deadline(warden, now_ms);
        if (!rp_policy_is_busy(&warden->policy, now_ms))
            rp_pmi_release(&warden->pmi);
        if (!rp_policy_is_judging_failure(&warden->policy, now_ms))
            rp_peers_release_sruns(warden);
        wait_for_events(warden, now_ms, vigil_ms);
        /* Ranks first: a failure outranks the SIGTERM that it sets off. */
        rp_peers_serve(warden);
        if (rp_pmi_serve(&warden->pmi))
            rp_peers_abort(warden);
        rp_signals_serve(warden);
    }
}

/* Whoever is at the other end of the task's descriptors must see it close them. */
static void keep_only_stderr(void)
{
    int null = open("/dev/null", O_RDWR);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    if (null > STDERR_FILENO)
        close(null);
}

static bool script_has_greeted(const rp_job *job)
{
    int64_t greeted;
    return job->step != RP_NONE && rp_parse_count(getenv(RP_GREETED_VARIABLE), &greeted) &&
           greeted == job->id;
}

static reprieve_status configure(rp_warden *warden, char **argv)
{
    bool dormant = !strcmp(argv[RP_ARG_MODE], "dormant");
    rp_settings_init(&warden->own);
    rp_settings_merge(&warden->own, argv[RP_ARG_SETTINGS]);
    /* A job that has not asked for us must not fail over this. A run would report it itself. */
    reprieve_status status = rp_settings_read_environment(&warden->own);
    if (status && !dormant)
        return status;

    rp_job job = rp_job_from_environment();
    rp_policy_init(&warden->policy, &job, &warden->own, (uint32_t)(getpid() ^ rp_wall_ms()));
    rp_scontrol_init(&warden->scontrol, argv[RP_ARG_SCONTROL], &job);
    warden->voice = (rp_voice){
        .folder = -1,
        .journal = -1,
        .greeted = job.task > 0 || script_has_greeted(&job),
    };
    if (!dormant)
        rp_peers_configure(warden, &warden->own);
    if (job.id == RP_NONE)
        rp_log("this is not a Slurm job, so nothing will requeue it; signals still save the run");
    return REPRIEVE_OK;
}

static void keep_descriptors(rp_warden *warden, char **argv)
{
    /* First out of the way, since one may lie where another belongs. */
    int copies[FIRST_FREE_FD];
    for (int fd = GATE_FD; fd < FIRST_FREE_FD; fd++) {
        int64_t given = -1;
        rp_parse_count(argv[RP_ARG_GATE + fd - GATE_FD], &given);
        copies[fd] = fcntl((int)given, F_DUPFD, FIRST_FREE_FD);
    }
    for (int fd = GATE_FD; fd < FIRST_FREE_FD; fd++)
        if ((copies[fd] = dup3(copies[fd], fd, O_CLOEXEC)) < 0)
            close(fd);
    closefrom(FIRST_FREE_FD);
    rp_pmi_init(&warden->pmi, copies[PMI_TASK_FD], copies[PMI_SLURM_FD]);
}

static reprieve_status start(rp_warden *warden, char **argv)
{
    prctl(PR_SET_NAME, RP_WARDEN_NAME);
    keep_descriptors(warden, argv);
    reprieve_status status = configure(warden, argv);
    if (status)
        return status;
    warden->listener = rp_local_listen(argv[RP_ARG_SOCKET], SOCK_SEQPACKET);
    if (warden->listener < 0 || !rp_signals_start(warden))
        return rp_fail_errno("cannot start the warden");
    keep_only_stderr();
    (void)!write(GATE_FD, "", 1);
    close(GATE_FD);
    return REPRIEVE_OK;
}

int rp_warden_main(int argc, char **argv)
{
    static rp_warden warden;
    int64_t task;
    if (argc != RP_ARG_COUNT || !rp_parse_count(argv[RP_ARG_TASK], &task)) {
        rp_log("warden: this is for the plugin of the same release; use `reprieve run`");
        return EXIT_FAILURE;
    }
    warden.task = (pid_t)task;
    if (start(&warden, argv)) {
        rp_log("%s", rp_error());
        return EXIT_FAILURE;
    }
    serve(&warden);
}
