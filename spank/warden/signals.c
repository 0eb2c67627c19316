/* Signals and children. To Slurm and to the task, the warden should seem not to be there. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "warden/state.h"

#define SIGNALS_PER_TURN 64
#define LEAVING_PATIENCE_MS (30 * RP_SECOND_MS)
#define LEAVING_POLL_MS 20

/* Whether we are a job of an interactive shell, which must see us stop when the task does. */
static bool under_job_control(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal < 0)
        return false;
    close(terminal);
    return getsid(0) != getpid();
}

bool rp_signals_start(rp_warden *warden)
{
    sigset_t taken;
    sigfillset(&taken);
    if (under_job_control()) {
        sigdelset(&taken, SIGTSTP);
        sigdelset(&taken, SIGTTIN);
        sigdelset(&taken, SIGTTOU);
    }
    signal(SIGCHLD, SIG_DFL);
    warden->task_group = getpgid(warden->task);
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) ||
        !rp_witness_start(&warden->beside_task, warden->task_group) ||
        (warden->task_group != getpgrp() && !rp_witness_start(&warden->beside_us, getpgrp())))
        return false;
    sigprocmask(SIG_SETMASK, &taken, NULL);
    warden->signals = signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC);
    return warden->signals >= 0;
}

void rp_signals_send_task(const rp_warden *warden, int signal)
{
    if (warden->task)
        kill(warden->task, signal);
}

static void look_for_runtime(rp_warden *warden)
{
    rp_situation *known = &warden->policy.known;
    if (warden->policy.awake && !known->linked)
        known->linked = rp_family_is_linked();
}

static bool pass_to_catchers(rp_warden *warden, int signal, bool reached_task)
{
    bool caught = reached_task || rp_signal_catchers(signal).signalled;
    rp_policy_warned(&warden->policy, caught);
    return caught;
}

static void take_signal(rp_warden *warden, int signal, pid_t sender)
{
    bool reached_task = rp_witness_saw(&warden->beside_task, signal, sender);
    bool for_group = rp_witness_saw(&warden->beside_us, signal, sender);
    rp_peers_review_adoption(warden);
    if (signal == warden->policy.known.settings.value[RP_SET_SIGNAL].number)
        look_for_runtime(warden);

    rp_delivery delivery = rp_policy_signal(&warden->policy, rp_now_ms(), signal, reached_task);
    if (delivery == RP_PASS_TO_CATCHERS && pass_to_catchers(warden, signal, reached_task))
        return;
    if (delivery == RP_HOLD_BACK || reached_task)
        return;
    if (for_group)
        killpg(warden->task_group, signal);
    else
        rp_signals_send_task(warden, signal);
}

static void take_answer(rp_warden *warden, int status)
{
    rp_facts facts;
    bool answered = rp_scontrol_finish(&warden->scontrol, status, &facts);
    if (!warden->scontrol.asking) {
        rp_policy_requeue_returned(&warden->policy, rp_now_ms());
        return;
    }
    rp_peers_review_adoption(warden);
    look_for_runtime(warden);
    rp_policy_answered(&warden->policy, rp_now_ms(), answered ? &facts : NULL);
    rp_voice_facts(warden, answered);
}

static void reap(rp_warden *warden)
{
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (child == warden->scontrol.child) {
            take_answer(warden, status);
        } else if (child == warden->task) {
            /* Its last words come first. */
            rp_peers_serve(warden);
            warden->task = 0;
            rp_policy_task_ended(&warden->policy, rp_now_ms(), rp_vigil_status(warden, status));
        }
    }
}

void rp_signals_serve(rp_warden *warden)
{
    struct signalfd_siginfo info;
    for (int count = 0; count < SIGNALS_PER_TURN; count++) {
        if (read(warden->signals, &info, sizeof info) != sizeof info)
            break;
        /* We cause SIGPIPE and SIGXFSZ ourselves, by writing the log. */
        if (info.ssi_signo != SIGCHLD && (pid_t)info.ssi_pid != getpid())
            take_signal(warden, (int)info.ssi_signo, (pid_t)info.ssi_pid);
    }
    reap(warden);
}

/* Our exit has Slurm kill what is left, and a rank may have outlived the wrapper above it. */
static void wait_for_leavers(const rp_warden *warden)
{
    int64_t deadline_ms = rp_now_ms() + LEAVING_PATIENCE_MS;
    for (size_t i = 0; i < warden->leaver_count; i++)
        while (rp_descends_from(warden->leavers[i], getpid()) && rp_now_ms() < deadline_ms)
            if (waitpid(-1, NULL, WNOHANG) <= 0)
                poll(NULL, 0, LEAVING_POLL_MS);
}

void rp_signals_exit(rp_warden *warden, int status)
{
    if (warden->scontrol.child) {
        kill(warden->scontrol.child, SIGKILL);
        waitpid(warden->scontrol.child, NULL, 0);
    }
    rp_witness_stop(&warden->beside_task);
    rp_witness_stop(&warden->beside_us);
    wait_for_leavers(warden);
    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));

    /* Die as the task did, without a core of our own in place of its core. */
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    exit(128 + WTERMSIG(status));
}
