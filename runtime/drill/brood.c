#include "drill/brood.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"

#define PAUSE_MS 5
#define KILL_PATIENCE_MS (2 * RP_MINUTE_MS)

static sigset_t endings, inherited;
static int ending;

void rp_brood_prepare(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    endings = rp_heeded_signals(numbers, RP_COUNT(numbers));
    sigprocmask(SIG_BLOCK, &endings, &inherited);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void rp_brood_give_way(void)
{
    if (ending)
        raise(ending);
    sigprocmask(SIG_SETMASK, &inherited, NULL);
}

reprieve_status rp_brood_start(char **command, const char *output, pid_t *child)
{
    int log = open(output, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (log < 0)
        return rp_fail_errno("cannot write %s", output);
    if (!(*child = fork())) {
        setsid();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &inherited, NULL);
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        execvp(*command, command);
        rp_log("cannot run %s: %m", *command);
        _exit(RP_EXIT_NOT_FOUND);
    }
    reprieve_status status = *child < 0 ? rp_fail_errno("cannot start %s", *command) : REPRIEVE_OK;
    close(log);
    return status;
}

int rp_brood_pause(void)
{
    struct timespec pause = rp_timespec(PAUSE_MS);
    int number = sigtimedwait(&endings, NULL, &pause);
    return ending = number > 0 ? number : ending;
}

bool rp_brood_reap(pid_t child, int *wait_status)
{
    bool found = false;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        if (pid == child) {
            found = true;
            *wait_status = status;
        }
    return found;
}

bool rp_brood_signal(pid_t pid, int signal)
{
    pid_t ancestor = pid;
    while (ancestor > 1 && (ancestor = rp_process_of(ancestor).parent) != getpid())
        continue;
    return ancestor > 0 && ancestor == getpid() && pid != ancestor && !kill(pid, signal);
}

static void kill_children(void)
{
    DIR *all = opendir("/proc");
    for (pid_t pid; (pid = rp_next_pid(all));)
        if (rp_process_of(pid).parent == getpid())
            kill(pid, SIGKILL);
}

reprieve_status rp_brood_kill(void)
{
    for (int64_t end_ms = rp_now_ms() + KILL_PATIENCE_MS; rp_now_ms() < end_ms; rp_brood_pause()) {
        kill_children();
        pid_t pid;
        while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
            continue;
        if (pid < 0)
            return REPRIEVE_OK;
    }
    return rp_fail(REPRIEVE_ERR_SYSTEM, "some of the program's processes cannot be killed");
}
