/* `reprieve lease`. */
#include <dirent.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "command/arguments.h"
#include "command/command.h"
#include "lease/client.h"
#include "settings/quantity.h"
#include "warden/family.h"

/* As timeout(1) has them, apart from the command's own. */
#define EXIT_TIMED_OUT 124
#define EXIT_NO_LEASE 125

#define LOOK_MS 100
/* After a suspension, a sound lease is overdue until its next renewal is answered. */
#define DOUBTS_MAX (2 * RP_SECOND_MS / LOOK_MS)
#define KILL_AFTER_MS (30 * RP_SECOND_MS)

static const char help[] =
    "usage: reprieve lease NAME [OPTION...] -- COMMAND [ARGUMENT...]\n\n"
    "Waits for a lease of the semaphore NAME, and holds it while COMMAND runs.\n\n"
    "  --max=N                   how many leases the semaphore has (default 1)\n"
    "  --url=URL                 its server, as redis://host:port (default $REPRIEVE_LEASE_URL,\n"
    "                            else the open run); put a password in $REPRIEVE_LEASE_PASSWORD\n"
    "  --timeout=DURATION        exit with 124 if no lease comes in this time\n"
    "  --lease-timeout=DURATION  how long a dead holder keeps its lease (default 30s)\n"
    "  --keep-going              if the lease is lost, say so, but let COMMAND go on\n"
    "  --show                    with no COMMAND: print the holders and the counts, as JSON\n"
    "  --close                   with no COMMAND: remove the semaphore\n";

typedef struct {
    const char *name;
    int64_t limit;
    char *url;
    int64_t timeout_ms;
    int64_t lease_timeout_ms;
    bool keep_going;
    int action; /* an option's letter, or 0 to run the command */
    char **command;
} wishes;

/* `word` is cut where a URL might begin, since that may hold a password. */
static noreturn void refuse(const char *problem, char *word)
{
    word[strcspn(word, "=:@")] = '\0';
    rp_refuse("lease", problem, word);
}

static int64_t duration_in(char *text)
{
    int64_t ms;
    if (!rp_parse_duration(text, &ms))
        refuse("not a duration such as 90s or 5m: ", text);
    return ms;
}

/* The list of processes shows the command line to every user. */
static char *take_secret(char *argument)
{
    char *copy = strdup(argument);
    if (!copy)
        rp_refuse("lease", "out of memory", "");
    if (strchr(argument, '@'))
        memset(argument, '*', strlen(argument));
    return copy;
}

static void take_option(wishes *given, int letter, char *word)
{
    switch (letter) {
    case 'h':
        fputs(help, stdout);
        exit(EXIT_SUCCESS);
    case 'm':
        if (!rp_parse_count(optarg, &given->limit) || !given->limit || given->limit > INT32_MAX)
            refuse("--max is a whole number from 1 up, not ", optarg);
        break;
    case 'u':
        free(given->url);
        given->url = take_secret(optarg);
        break;
    case 't':
        given->timeout_ms = duration_in(optarg);
        break;
    case 'l':
        if (!(given->lease_timeout_ms = duration_in(optarg)))
            refuse("a lease's timeout cannot be ", optarg);
        break;
    case 'k':
        given->keep_going = true;
        break;
    case 's':
    case 'c':
        given->action = letter;
        break;
    default:
        refuse(letter == ':' ? "give a value for " : "no such option: ", word);
    }
}

static wishes read_wishes(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'},
                                            {"max", required_argument, NULL, 'm'},
                                            {"url", required_argument, NULL, 'u'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"lease-timeout", required_argument, NULL, 'l'},
                                            {"keep-going", no_argument, NULL, 'k'},
                                            {"show", no_argument, NULL, 's'},
                                            {"close", no_argument, NULL, 'c'},
                                            {0}};
    wishes given = {.limit = 1, .timeout_ms = REPRIEVE_FOREVER};
    int at = optind;
    for (int letter; (letter = getopt_long(argc, argv, "-:h", options, NULL)) != -1; at = optind) {
        if (letter != 1) {
            take_option(&given, letter, argv[at]);
        } else if (!given.name) {
            given.name = argv[at];
        } else {
            optind = at;
            break;
        }
    }
    given.command = argv + optind;
    if (!given.name)
        rp_refuse("lease", "give the semaphore's name", "");
    if (!given.action == !*given.command)
        rp_refuse("lease", "give one of a command, --show and --close", "");
    if (*given.command && strstr(*given.command, "://"))
        rp_refuse("lease", "give the server after --url", "");
    return given;
}

static bool is_signalled(void *watched)
{
    sigset_t pending;
    sigpending(&pending);
    sigandset(&pending, &pending, watched);
    return !sigisemptyset(&pending);
}

static noreturn void become(char **command, uint64_t token, pid_t parent, const sigset_t *mask)
{
    char number[24];
    RP_FORMAT(number, "%" PRIu64, token);
    /* With the parent goes the lease. */
    if (!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent &&
        !setenv("REPRIEVE_LEASE_TOKEN", number, true) && !sigprocmask(SIG_SETMASK, mask, NULL))
        execvp(command[0], command);
    rp_log("lease: cannot run %s: %s", command[0], strerror(errno));
    _exit(errno == ENOENT ? RP_EXIT_NOT_FOUND : RP_EXIT_CANNOT_RUN);
}

typedef struct {
    reprieve_semaphore *semaphore;
    const wishes *given;
    pid_t child; /* 0 once it has ended */
    int exit_code;
    int doubts;
    bool has_warned;
    int64_t kill_at_ms; /* 0 unless the command is being ended */
} supervisor;

static void signal_all(const supervisor *self, int number)
{
    if (self->child)
        kill(self->child, number);
    DIR *all = opendir("/proc");
    for (pid_t pid; (pid = rp_next_pid(all));)
        if (pid != getpid() && pid != self->child && rp_descends_from(pid, getpid()))
            kill(pid, number);
}

/* Whether any process is left. */
static bool reap(supervisor *self)
{
    pid_t ended;
    for (int status; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
        if (ended == self->child) {
            self->child = 0;
            self->exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        }
    return !ended;
}

static void watch_lease(supervisor *self)
{
    if (self->kill_at_ms && rp_now_ms() >= self->kill_at_ms)
        signal_all(self, SIGKILL);
    reprieve_status status = reprieve_semaphore_check(self->semaphore, 0);
    self->doubts = status == REPRIEVE_WAITING ? self->doubts + 1 : 0;
    if (self->has_warned || (status >= 0 && self->doubts < DOUBTS_MAX))
        return;
    self->has_warned = true;
    rp_log("lease: the lease of \"%s\" %s; %s %s", self->given->name,
           status < 0 ? "is lost" : "cannot be renewed",
           self->given->keep_going ? "going on with" : "ending", self->given->command[0]);
    if (!self->given->keep_going) {
        self->kill_at_ms = rp_now_ms() + KILL_AFTER_MS;
        signal_all(self, SIGTERM);
    }
}

static int supervise(supervisor *self, const sigset_t *watched)
{
    bool any_left;
    while ((any_left = reap(self)) && (self->child || self->kill_at_ms)) {
        siginfo_t info;
        struct timespec patience = rp_timespec(LOOK_MS);
        int number = sigtimedwait(watched, &info, &patience);
        /* The terminal's keys have reached the command already. */
        bool is_key = (number == SIGINT || number == SIGQUIT) && info.si_code == SI_KERNEL;
        if (number < 0)
            watch_lease(self);
        else if (number != SIGCHLD && !is_key && self->child)
            kill(self->child, number);
    }
    if (any_left)
        rp_log("lease: %s has left processes running, which hold no lease", *self->given->command);
    return self->kill_at_ms ? EXIT_NO_LEASE : self->exit_code;
}

static int fail(void)
{
    rp_log("lease: %s", rp_error());
    return EXIT_NO_LEASE;
}

static int run_leased(reprieve_semaphore *semaphore, const wishes *given)
{
    static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t watched = rp_heeded_signals(passed_on, RP_COUNT(passed_on));
    sigset_t mask;
    sigprocmask(SIG_BLOCK, &watched, &mask);
    uint64_t token;
    reprieve_status status = reprieve_semaphore_acquire_unless(semaphore, given->timeout_ms,
                                                               is_signalled, &watched, &token);
    if (!status && is_signalled(&watched)) {
        reprieve_semaphore_release(semaphore, token);
        status = REPRIEVE_CANCELLED;
    }
    if (status) {
        sigprocmask(SIG_SETMASK, &mask, NULL); /* a pending signal ends us here */
        if (status != REPRIEVE_EMPTY)
            return fail();
        rp_log("lease: no lease of \"%s\" came within %s", given->name,
               rp_show_duration(given->timeout_ms).text);
        return EXIT_TIMED_OUT;
    }

    signal(SIGCHLD, SIG_DFL);
    sigaddset(&watched, SIGCHLD);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t parent = getpid();
    supervisor self = {semaphore, given, .child = fork()};
    if (!self.child)
        become(given->command, token, parent, &mask);
    if (self.child > 0)
        return supervise(&self, &watched);
    rp_set_system_error("cannot start %s", given->command[0]);
    return fail();
}

static int show(reprieve_semaphore *semaphore)
{
    char *json;
    if (reprieve_semaphore_metrics(semaphore, &json))
        return fail();
    puts(json);
    free(json);
    return EXIT_SUCCESS;
}

int rp_lease_main(int argc, char **argv)
{
    wishes given = read_wishes(argc, argv);
    reprieve_semaphore *semaphore;
    reprieve_status status =
        given.action ? rp_semaphore_look_up(&semaphore, given.name, given.url)
                     : reprieve_semaphore_open(&semaphore, given.name, (uint32_t)given.limit,
                                               given.url, given.lease_timeout_ms);
    free(given.url);
    int code;
    if (status)
        code = fail();
    else if (given.action == 'c')
        code = reprieve_semaphore_close(semaphore, NULL, NULL) ? fail() : EXIT_SUCCESS;
    else
        code = given.action == 's' ? show(semaphore) : run_leased(semaphore, &given);
    reprieve_semaphore_free(semaphore);
    return code;
}
