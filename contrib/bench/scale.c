/* A real rank 0 with thousands of ranks on TCP connections of their own, over loopback. One process
 * plays all of those, with the runtime's channel. It exits 3 if a target is missed.
 *
 *     bench-scale [FOLDER [RANKS [TRIALS]]]
 */
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/reason.h"
#include "base/text.h"
#include "link/address.h"
#include "measure.h"

#define TRIALS_MAX 99
#define RANKS_PER_NODE 8
#define JOIN_TARGET_MS 5000
#define AGREEMENT_TARGET_MS 100
#define LOAD_TARGET_PERCENT 5
#define MEMORY_TARGET_KIB 16
#define PATIENCE_MS 120000
#define EXIT_MISSED 3

typedef struct {
    rp_channel *channel;
    bool has_joined;
    uint64_t heard;
} rank;

static uint32_t ranks = 4096;
static rank *crowd;
static int poller;
static uint32_t received[RP_KIND_COUNT];

static void be_rank_0(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, files.rlim_max}); /* as on most systems */
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    char size_is[32];
    RP_FORMAT(size_is, "world_size=%u", ranks);
    reprieve_run *run;
    must(reprieve_open(&run, "run", (const char *[]){"rank=0", size_is, "interface=lo", NULL}));
    must(reprieve_restore(run));
    for (;;)
        pause();
}

/* Knocks, as a rank on another node does. */
static rp_address await_address(void)
{
    rp_address address = {0};
    for (double until_ms = now_ms() + PATIENCE_MS; !address.port; usleep(1000)) {
        glob_t found;
        if (now_ms() > until_ms)
            errx(EXIT_FAILURE, "rank 0 has left no address");
        if (glob("run/.reprieve/*/address-????????????????", 0, NULL, &found))
            continue;
        const char *path = found.gl_pathv[0];
        const char *name = strstr(path, "address");
        json_t *content = json_load_file(path, 0, NULL);
        rp_address_from_json(content, &address);
        json_decref(content);
        char knock[PATH_MAX];
        RP_FORMAT(knock, "%.*sknock%s", (int)(name - path), path, name + strlen("address"));
        if (access(knock, F_OK))
            json_dump_file(json_true(), knock, JSON_ENCODE_ANY);
        globfree(&found);
    }
    return address;
}

static void say(rank *speaker, rp_message message)
{
    message.heard = speaker->heard;
    rp_channel_send(speaker->channel, &message);
}

static void answer(rank *hearer, const rp_message *message)
{
    static const rp_kind answers[RP_KIND_COUNT] = {
        [RP_WELCOME] = RP_READY, [RP_PING] = RP_PONG, [RP_ASK] = RP_POSITION};
    if (message->kind == RP_OVER)
        errx(EXIT_FAILURE, "%s", message->text);
    received[message->kind]++;
    hearer->heard += message->kind != RP_ADMITTED;
    if (answers[message->kind])
        say(hearer, (rp_message){.kind = answers[message->kind]});
}

static void serve(uint32_t number)
{
    rank *served = &crowd[number];
    rp_message message;
    int got;
    while ((got = rp_channel_receive(served->channel, &message)) > 0) {
        answer(served, &message);
        if (rp_channel_is_drained(served->channel))
            break;
    }
    if (got < 0)
        errx(EXIT_FAILURE, "rank %u was dropped", number);
    if (served->has_joined || !rp_channel_is_ready(served->channel))
        return;
    rp_message join = {.kind = RP_JOIN, .rank = number, .count = ranks};
    RP_FORMAT(join.text, "node%u", number / RANKS_PER_NODE);
    say(served, join);
    served->has_joined = true;
}

/* False if the time ran out before every rank had a message of that kind. */
static bool serve_until(rp_kind kind, double for_ms)
{
    for (double until_ms = now_ms() + for_ms; received[kind] < ranks - 1;) {
        struct epoll_event events[256];
        if (now_ms() > until_ms)
            return false;
        for (int i = epoll_wait(poller, events, RP_COUNT(events), 100); i-- > 0;)
            serve(events[i].data.u32);
    }
    return true;
}

static double ms_until_all_have(rp_kind kind, double began_ms)
{
    if (!serve_until(kind, PATIENCE_MS))
        errx(EXIT_FAILURE, "only %u ranks were answered", received[kind]);
    return now_ms() - began_ms;
}

static void connect_all(const rp_address *address)
{
    for (uint32_t number = 1; number < ranks; number++) {
        int socket = rp_address_connect(address);
        if (socket < 0 || poll(&(struct pollfd){socket, POLLOUT, 0}, 1, PATIENCE_MS) != 1)
            err(EXIT_FAILURE, "cannot connect rank %u", number);
        crowd[number] = (rank){.channel = rp_channel_new(socket, &address->key, false)};
        epoll_ctl(poller, EPOLL_CTL_ADD, socket,
                  &(struct epoll_event){.events = EPOLLIN, .data.u32 = number});
    }
}

static double resident_kib(pid_t process)
{
    char path[64];
    char line[128] = "";
    RP_FORMAT(path, "/proc/%d/statm", process);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, sizeof line, file) || fclose(file))
        err(EXIT_FAILURE, "%s", path);
    return strtod(line + strcspn(line, " "), NULL) * getpagesize() / 1024;
}

static double busy_ms(pid_t process)
{
    clockid_t clock;
    struct timespec used = {0};
    if (!clock_getcpuclockid(process, &clock))
        clock_gettime(clock, &used);
    return (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
}

/* From the end of one round of heartbeats to the end of a later one. */
static bool measure_idle(pid_t rank_0, double kib_before, int rounds)
{
    double began_ms = 0;
    double busy_before_ms = 0;
    for (int round = 0; round <= rounds; round++) {
        received[RP_PING] = 0;
        ms_until_all_have(RP_PING, 0);
        serve_until(RP_OVER, 250);
        if (!round)
            began_ms = now_ms(), busy_before_ms = busy_ms(rank_0);
    }
    double percent = (busy_ms(rank_0) - busy_before_ms) / (now_ms() - began_ms) * 100;
    double kib = (resident_kib(rank_0) - kib_before) / ranks;
    printf("idle rank 0: %.1f%% of a core (target %d), %.1f KiB a rank (target %d)\n", percent,
           LOAD_TARGET_PERCENT, kib, MEMORY_TARGET_KIB);
    return percent < LOAD_TARGET_PERCENT && kib < MEMORY_TARGET_KIB;
}

static bool trial(double *join_ms, double *agreement_ms, int idle_rounds)
{
    memset(received, 0, sizeof received);
    pid_t rank_0 = fork();
    if (rank_0 < 0)
        err(EXIT_FAILURE, "fork");
    if (!rank_0)
        be_rank_0();
    rp_address address = await_address();
    double kib_before = resident_kib(rank_0);
    double began_ms = now_ms();
    connect_all(&address);
    *join_ms = ms_until_all_have(RP_RESTORED, began_ms);
    bool met = !idle_rounds || measure_idle(rank_0, kib_before, idle_rounds);

    began_ms = now_ms();
    say(&crowd[ranks - 1], (rp_message){.kind = RP_NOTICE, .reasons = RP_TERM});
    *agreement_ms = ms_until_all_have(RP_ORDER, began_ms);
    kill(rank_0, SIGKILL);
    waitpid(rank_0, NULL, 0);
    for (uint32_t number = 1; number < ranks; number++)
        rp_channel_abandon(crowd[number].channel);
    empty_folder("run");
    return met;
}

static bool report(const char *what, double *ms, size_t trials, int target_ms)
{
    double typical = median(ms, trials);
    printf("%u ranks, %s: %.0f ms, slowest of %zu %.0f ms (target %d)\n", ranks, what, typical,
           trials, ms[trials - 1], target_ms);
    return typical < target_ms;
}

int main(int argc, char **argv)
{
    size_t trials = argc > 3 ? strtoul(argv[3], NULL, 10) : 11;
    ranks = argc > 2 ? strtoul(argv[2], NULL, 10) : ranks;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (ranks < 2 || !trials || trials > TRIALS_MAX || sodium_init() < 0 ||
        !(crowd = calloc(ranks, sizeof *crowd)) || (poller = epoll_create1(EPOLL_CLOEXEC)) < 0)
        errx(EXIT_FAILURE, "give at least 2 ranks, and 1 to %d trials", TRIALS_MAX);
    char scratch[] = "bench-scale-XXXXXX";
    enter_scratch(scratch, argc, argv);
    setlinebuf(stdout);

    double join_ms[TRIALS_MAX];
    double agreement_ms[TRIALS_MAX];
    bool met = true;
    for (size_t i = 0; i < trials; i++)
        met = trial(&join_ms[i], &agreement_ms[i], i ? 0 : (int)(trials + 1) / 2) && met;
    met = report("first connection until all may train", join_ms, trials, JOIN_TARGET_MS) && met;
    met =
        report("notice until all have the step", agreement_ms, trials, AGREEMENT_TARGET_MS) && met;
    remove_scratch(scratch);
    return met ? EXIT_SUCCESS : EXIT_MISSED;
}
