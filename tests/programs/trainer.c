/* A training loop for the scenarios. Every step holds a collective, and its result depends on every
 * step before it on every rank, so a lost or repeated step changes the final digest.
 *
 *   trainer --dir DIR --log FILE [--steps N] [--until FILE] [--step-ms MS] [--bytes N]
 *           [--set KEY=VALUE]... [--at POINT[@RANK]=ACTION[:ARGUMENT]]... [--thread] [--alone]
 *
 * It appends its events to the log as JSON lines. --until finishes early once that file exists.
 * --thread trains off the main thread, and --alone leaves the collective out. It exits 0 when it
 * has finished, 75 when it has stopped, 1 after an error, and 4 if the collective broke.
 *
 * Points: start (before the open; its rank is $RANK or $SLURM_PROCID), opened, restored, mid:N (in
 * the step that will be the Nth completed, after the collective), after:N (after that step's call),
 * mid and after (every step), hook, end (before the close), closed. The actions are in `actions`.
 */
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "collective.h"
#include "reprieve.h"

#define LIST_MAX 32
#define EXIT_BUG 3
#define EXIT_COLLECTIVE 4

static struct {
    const char *directory, *log, *until;
    uint64_t steps, step_ms, words;
    const char *settings[LIST_MAX + 1];
    const char *script[LIST_MAX + 1];
    bool thread, alone;
} options = {.steps = UINT64_MAX, .words = 1024};

static int log_file;
static reprieve_run *run;
static reprieve_status status;
static uint32_t rank, ranks;
static uint64_t completed;
static uint64_t *weights;
static uint64_t mixed;

static uint64_t number(const char *text)
{
    return text ? strtoull(text, NULL, 10) : 0;
}

static void event(const char *name, const char *detail)
{
    char text[1024];
    size_t length = 0;
    for (; *detail && length < sizeof text - 1; detail++)
        text[length++] = (char)(strchr("\"\\", *detail) ? '\'' : *detail < ' ' ? '?' : *detail);
    text[length] = '\0';
    if (run)
        completed = reprieve_completed(run);
    char line[2048];
    int size =
        snprintf(line, sizeof line,
                 "{\"event\":\"%s\",\"rank\":%u,\"ranks\":%u,\"pid\":%d,\"restarts\":%" PRIu64
                 ",\"step\":%" PRIu64 ",\"status\":%d,\"detail\":\"%s\"}\n",
                 name, rank, ranks, getpid(), number(getenv("SLURM_RESTART_COUNT")), completed,
                 status, text);
    (void)!write(log_file, line, size);
}

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    return value ^ value >> 29;
}

static uint64_t digest(const void *bytes, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < size; i++)
        seed = mix(seed + ((const uint8_t *)bytes)[i] + 1);
    return seed;
}

/* Actions. */

static void record(const char *call, reprieve_status result)
{
    status = result;
    event(call, status < 0 ? reprieve_error() : "");
}

static void hold(const char *path)
{
    event("held", path);
    while (!access(path, F_OK))
        usleep(5000);
}

static void dawdle(const char *ms)
{
    usleep(number(ms) * 1000);
}

static int signal_named(const char *name)
{
    return !strcmp(name, "TERM") ? SIGTERM : !strcmp(name, "USR1") ? SIGUSR1 : SIGKILL;
}

static void send_signal(const char *name)
{
    raise(signal_named(name));
}

static void await_stop(const char *unused)
{
    (void)unused;
    while (!reprieve_stop_pending(run))
        usleep(1000);
}

/* Signals that reach it are raised by the runtime or sent while the trainer is held. */
static void own_handler(int signal)
{
    char latest[4096];
    snprintf(latest, sizeof latest, "%s/latest", options.directory);
    event(signal == SIGTERM ? "handler:TERM" : "handler:USR1",
          access(latest, F_OK) ? "no commit" : "committed");
}

static void install_handler(const char *name)
{
    sigaction(signal_named(name), &(struct sigaction){.sa_handler = own_handler}, NULL);
}

static void show_handler(const char *name)
{
    struct sigaction current;
    sigaction(signal_named(name), NULL, &current);
    event("disposition", current.sa_handler == own_handler ? "own"
                         : current.sa_handler == SIG_DFL   ? "default"
                                                           : "other");
}

static void save(const char *tag)
{
    record("save", reprieve_save(run, tag));
}

static void phase(const char *name)
{
    record("phase", reprieve_phase(run, name, NULL, true));
}

static void wait_for_saves(const char *unused)
{
    (void)unused;
    record("wait", reprieve_wait(run));
}

static void request(const char *what)
{
    record("request",
           strcmp(what, "stop") ? reprieve_request_save(run) : reprieve_request_stop(run));
}

static void forgive(const char *unused)
{
    (void)unused;
    status = REPRIEVE_OK;
}

static void abandon(const char *unused)
{
    (void)unused;
    event("abandoned", "");
    reprieve_abandon(run);
    exit(EXIT_BUG);
}

static void quit(const char *code)
{
    _exit((int)number(code));
}

static void end_child(pid_t child)
{
    int how = 0;
    kill(child, SIGTERM);
    waitpid(child, &how, 0);
    event("child", WIFSIGNALED(how) && WTERMSIG(how) == SIGTERM ? "terminated" : "survived");
}

/* ThreadSanitizer puts off a signal's handler, and drops the signal if the default is back by then.
 * So there, and only there, a child takes none until the library has put the default back. */
static pid_t fork_losing_no_signal(void)
{
    sigset_t held, before;
    sigemptyset(&held);
#ifdef __SANITIZE_THREAD__
    sigaddset(&held, SIGTERM);
#endif
    pthread_sigmask(SIG_BLOCK, &held, &before);
    pid_t child = fork();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return child;
}

/* "fork" ends the child at once, "fork:use" after it has tried the run, "fork:PATH" holds it. */
static void fork_child(const char *how)
{
    int ready[2];
    (void)!pipe(ready);
    pid_t child = fork_losing_no_signal();
    if (!child) {
        if (how && *how == '/') {
            hold(how);
            _exit(0);
        }
        if (how) {
            record("child-step", reprieve_step(run));
            record("child-close", reprieve_close(run));
        }
        close(ready[1]);
        sleep(60);
        _exit(0);
    }
    close(ready[1]);
    if (how && *how != '/')
        (void)!read(ready[0], &(char){0}, 1);
    close(ready[0]);
    if (!how || *how != '/')
        end_child(child);
}

static void spawn_child(const char *unused)
{
    (void)unused;
    pid_t child;
    if (!posix_spawnp(&child, "sleep", NULL, NULL, (char *[]){"sleep", "60", NULL}, environ))
        end_child(child);
}

static void reopen(const char *unused);

static const struct {
    const char *name;
    void (*act)(const char *argument);
} actions[] = {
    {"hold", hold}, /* logs "held", and waits while that file exists */
    {"sleep", dawdle},
    {"raise", send_signal}, /* TERM, USR1 or KILL */
    {"await-stop", await_stop},
    {"handle", install_handler},
    {"show-handler", show_handler},
    {"save", save},
    {"phase", phase},
    {"wait", wait_for_saves},
    {"request", request}, /* save or stop */
    {"forgive", forgive}, /* trains on after the last action's error */
    {"abandon", abandon},
    {"exit", quit},
    {"fork", fork_child},
    {"spawn", spawn_child},
    {"reopen", reopen},
};

static void reach(const char *point, uint64_t step)
{
    char numbered[32];
    snprintf(numbered, sizeof numbered, "%s:%" PRIu64, point, step);
    for (const char **entry = options.script; *entry; entry++) {
        char copy[4096];
        snprintf(copy, sizeof copy, "%s", *entry);
        char *argument = copy;
        char *only_rank = strsep(&argument, "=");
        const char *where = strsep(&only_rank, "@");
        const char *action = strsep(&argument, ":");
        if ((strcmp(where, point) != 0 && strcmp(where, numbered) != 0) ||
            (only_rank && number(only_rank) != rank))
            continue;
        size_t i = 0;
        while (strcmp(actions[i].name, action) != 0)
            if (++i == sizeof actions / sizeof *actions)
                abort();
        actions[i].act(argument);
    }
}

/* Training. */

static void on_stop(void *opener)
{
    event("hook",
          pthread_equal(*(pthread_t *)opener, pthread_self()) ? "training thread" : "other");
    reach("hook", 0);
}

static void open_and_restore(void)
{
    static pthread_t opener;
    opener = pthread_self();
    if ((status = reprieve_open(&run, options.directory, options.settings)))
        return;
    rank = reprieve_rank(run);
    ranks = reprieve_world_size(run);
    mixed = rank;
    memset(weights, 0, options.words * sizeof *weights);
    if ((status = reprieve_register(run, "weights", weights, REPRIEVE_U64, 1, &options.words)) ||
        (status = reprieve_register_bytes(run, "mixed", &mixed, sizeof mixed)) ||
        (status = reprieve_on_stop(run, on_stop, &opener)))
        return;
    event("opened", "");
    reach("opened", 0);
    if (!(status = reprieve_restore(run)))
        event("restored", reprieve_resumed(run) ? "resumed" : "fresh");
}

static void reopen(const char *unused)
{
    (void)unused;
    status = reprieve_close(run);
    run = NULL;
    if (!status)
        open_and_restore();
}

/* True if it is time to finish early. */
static bool train_step(uint64_t step)
{
    uint64_t values[2] = {mix(mixed + step),
                          !rank && options.until && !access(options.until, F_OK)};
    if (!options.alone && !collective_sum(values)) {
        event("error", "the collective broke");
        reprieve_abandon(run);
        exit(EXIT_COLLECTIVE);
    }
    uint64_t *weight = &weights[mix(step) % options.words];
    mixed = *weight = mix(*weight + mixed + values[0]);
    if (options.step_ms)
        usleep(options.step_ms * 1000);
    return values[1];
}

static void train(void)
{
    uint64_t group = digest(options.log, strlen(options.log), 0);
    group = digest(options.directory, strlen(options.directory), group);
    if (!options.alone && !collective_join(group, rank, ranks))
        exit(EXIT_COLLECTIVE);
    reach("restored", 0);
    uint64_t step;
    while (!status && !(status = reprieve_next(run, options.steps, &step))) {
        bool is_last = train_step(step);
        reach("mid", step + 1);
        if (status || (status = is_last ? reprieve_finish(run) : reprieve_step(run)))
            break;
        event("step", "");
        reach("after", step + 1);
    }
}

static void *live(void *unused)
{
    (void)unused;
    event("started", "");
    reach("start", 0);
    open_and_restore();
    if (!status)
        train();
    char error[1024];
    snprintf(error, sizeof error, "%s", reprieve_error());
    if (status == REPRIEVE_STOPPED)
        event("stopped", "");
    reprieve_status outcome = status;
    reach("end", 0);

    completed = reprieve_completed(run);
    reprieve_run *closing = run;
    run = NULL;
    status = reprieve_close(closing);
    if (outcome < 0 || status >= 0)
        status = outcome;
    else
        snprintf(error, sizeof error, "%s", reprieve_error());
    reach("closed", 0);

    if (status < 0) {
        event("error", error);
        fprintf(stderr, "trainer: %s\n", error);
    } else if (status == REPRIEVE_FINISHED) {
        char text[20];
        snprintf(text, sizeof text, "%016" PRIx64, digest(weights, options.words * 8, mixed));
        event("finished", text);
    }
    return NULL;
}

static void append(const char **list, const char *item)
{
    for (int room = LIST_MAX; *list; list++)
        if (!--room)
            abort();
    *list = item;
}

static void read_options(int argc, char **argv)
{
    static const struct option known[] = {{"dir", 1, NULL, 'd'},
                                          {"log", 1, NULL, 'l'},
                                          {"steps", 1, NULL, 'n'},
                                          {"until", 1, NULL, 'u'},
                                          {"set", 1, NULL, 's'},
                                          {"at", 1, NULL, 'a'},
                                          {"step-ms", 1, NULL, 'm'},
                                          {"bytes", 1, NULL, 'b'},
                                          {"thread", 0, NULL, 't'},
                                          {"alone", 0, NULL, 'o'},
                                          {0}};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;)
        switch (option) {
        case 'd':
            options.directory = optarg;
            break;
        case 'l':
            options.log = optarg;
            break;
        case 'n':
            options.steps = number(optarg);
            break;
        case 'u':
            options.until = optarg;
            break;
        case 's':
            append(options.settings, optarg);
            break;
        case 'a':
            append(options.script, optarg);
            break;
        case 'm':
            options.step_ms = number(optarg);
            break;
        case 'b':
            options.words = number(optarg) / sizeof *weights;
            break;
        case 't':
            options.thread = true;
            break;
        case 'o':
            options.alone = true;
            break;
        default:
            abort();
        }
    if (!options.directory || !options.log || !options.words)
        abort();
}

int main(int argc, char **argv)
{
    read_options(argc, argv);
    log_file = open(options.log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    weights = malloc(options.words * sizeof *weights);
    if (log_file < 0 || !weights)
        abort();
    rank = (uint32_t)number(getenv("RANK") ? getenv("RANK") : getenv("SLURM_PROCID"));

    pthread_t thread;
    if (!options.thread)
        live(NULL);
    else if (pthread_create(&thread, NULL, live, NULL) || pthread_join(thread, NULL))
        abort();
    free(weights);
    return status < 0 ? EXIT_FAILURE : status == REPRIEVE_STOPPED ? REPRIEVE_EXIT_STOPPED : 0;
}
