#include "warden/witness.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

/* A sender that goes through a list of processes may reach the warden first. */
#define STRAGGLER_MS 20
#define PATIENCE_MS (5 * RP_SECOND_MS)

typedef struct {
    int signal;
    pid_t sender;
    bool seen;
} question;

typedef struct {
    pid_t sender;
    int count;
} sighting;

static void look(int signals, sighting seen[NSIG])
{
    for (struct signalfd_siginfo info; read(signals, &info, sizeof info) == sizeof info;) {
        /* Only real-time signals queue. The warden may get one of the others where we got two. */
        sighting *last = &seen[info.ssi_signo];
        bool adds = (int)info.ssi_signo >= SIGRTMIN && last->sender == (pid_t)info.ssi_pid;
        *last = (sighting){(pid_t)info.ssi_pid, adds ? last->count + 1 : 1};
    }
}

static bool vouch(sighting seen[NSIG], const question *asked)
{
    sighting *last = &seen[asked->signal];
    if (!last->count || last->sender != asked->sender)
        return false;
    last->count--;
    return true;
}

static _Noreturn void testify(int socket)
{
    /* A name that `pkill reprieve` does not match, for it does not match the task either. */
    prctl(PR_SET_NAME, "signal-witness");
    dup2(socket, STDIN_FILENO);
    closefrom(STDOUT_FILENO);
    sigset_t all;
    sigfillset(&all);
    int signals = signalfd(-1, &all, SFD_NONBLOCK);
    struct pollfd watched[] = {{.fd = signals, .events = POLLIN},
                               {.fd = STDIN_FILENO, .events = POLLIN}};
    for (sighting seen[NSIG] = {0};;) {
        poll(watched, RP_COUNT(watched), -1);
        look(signals, seen);
        question asked;
        if (!watched[1].revents)
            continue;
        if (recv(STDIN_FILENO, &asked, sizeof asked, 0) != sizeof asked)
            _exit(0);
        if (!(asked.seen = vouch(seen, &asked)) && poll(watched, 1, STRAGGLER_MS) > 0) {
            look(signals, seen);
            asked.seen = vouch(seen, &asked);
        }
        send(STDIN_FILENO, &asked, sizeof asked, MSG_NOSIGNAL);
    }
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
