#include "warden/witness.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* A sender that goes through a list of processes may reach the warden first. */
#define STRAGGLER_MS 20
#define PATIENCE_MS (5 * RP_SECOND_MS)

typedef struct {
    int signal;
    pid_t sender;
    bool seen;
} question;

static bool take_pending(int signal, pid_t sender)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, signal);
    struct timespec wait = rp_timespec(STRAGGLER_MS);
    siginfo_t info;
    while (sigtimedwait(&wanted, &info, &wait) == signal)
        if (info.si_pid == sender)
            return true;
    return false;
}

static _Noreturn void testify(int socket)
{
    /* A name that `pkill reprieve` does not match, for it does not match the task either. */
    prctl(PR_SET_NAME, "signal-witness");
    dup2(socket, STDIN_FILENO);
    closefrom(STDOUT_FILENO);
    for (question asked; recv(STDIN_FILENO, &asked, sizeof asked, 0) == sizeof asked;) {
        asked.seen = take_pending(asked.signal, asked.sender);
        send(STDIN_FILENO, &asked, sizeof asked, MSG_NOSIGNAL);
    }
    _exit(0);
}

bool rp_witness_start(rp_witness *witness, pid_t group)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
        return false;
    pid_t pid = fork();
    if (!pid)
        testify(pair[1]);
    close(pair[1]);
    if (pid < 0) {
        close(pair[0]);
        return false;
    }
    setpgid(pid, group);
    *witness = (rp_witness){pid, pair[0]};
    return true;
}

bool rp_witness_saw(const rp_witness *witness, int signal, pid_t sender)
{
    if (!witness->pid)
        return false;
    question asked = {signal, sender, false};
    send(witness->socket, &asked, sizeof asked, MSG_DONTWAIT | MSG_NOSIGNAL);
    /* An answer about another signal is one that we had stopped waiting for. */
    struct pollfd answer = {.fd = witness->socket, .events = POLLIN};
    while (poll(&answer, 1, PATIENCE_MS) > 0 &&
           recv(witness->socket, &asked, sizeof asked, 0) == sizeof asked)
        if (asked.signal == signal)
            return asked.seen;
    return false;
}

void rp_witness_stop(rp_witness *witness)
{
    if (!witness->pid)
        return;
    close(witness->socket);
    /* It may have been killed, and reaped with the orphans. Its id is then no longer ours. */
    if (!waitpid(witness->pid, NULL, WNOHANG)) {
        kill(witness->pid, SIGKILL);
        waitpid(witness->pid, NULL, 0);
    }
    witness->pid = 0;
}
