/* What the runtime costs a training loop: the step call with nothing pending, and the time from a
 * SIGTERM on one rank until every rank knows the step at which all will stop.
 *
 *     bench-agreement [FOLDER]
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/text.h"
#include "measure.h"
#include "run/run.h"

#define CALLS 20000000
#define CALL_ROUNDS 9
#define CALL_TARGET_NS 15
#define RANKS 8
#define TRIALS 101
#define AGREEMENT_TARGET_MS 2

/* Shared by the ranks' processes and the one that signals them. */
typedef struct {
    pthread_barrier_t ready;
    pthread_barrier_t agreed;
    double agreed_ms[RANKS];
} scoreboard;

static reprieve_run *open_rank(int rank, int ranks, bool over_tcp)
{
    char rank_is[32];
    char size_is[32];
    char node[32];
    RP_FORMAT(rank_is, "rank=%d", rank);
    RP_FORMAT(size_is, "world_size=%d", ranks);
    RP_FORMAT(node, "node%d", over_tcp ? rank : 0);
    setenv("SLURMD_NODENAME", node, 1);
    reprieve_run *run;
    must(reprieve_open(&run, "run", (const char *[]){rank_is, size_is, "interface=lo", NULL}));
    must(reprieve_restore(run));
    return run;
}

static bool time_step_call(void)
{
    reprieve_run *run = open_rank(0, 1, false);
    double ns[CALL_ROUNDS];
    for (int round = 0; round < CALL_ROUNDS; round++) {
        double began_ms = now_ms();
        for (int call = 0; call < CALLS; call++)
            must(reprieve_step(run));
        ns[round] = (now_ms() - began_ms) * 1e6 / CALLS;
    }
    must(reprieve_close(run));
    empty_folder("run");
    double typical = median(ns, CALL_ROUNDS);
    printf("step call, nothing pending: %.1f ns (target %d)\n", typical, CALL_TARGET_NS);
    return typical <= CALL_TARGET_NS;
}

/* The public interface shows the agreed step only by saving there, so this looks inside. */
static void be_rank(scoreboard *board, int rank, bool over_tcp)
{
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    reprieve_run *run = open_rank(rank, RANKS, over_tcp);
    pthread_barrier_wait(&board->ready);
    pthread_mutex_lock(&run->member.lock);
    while (!run->member.orders.stop_ordered)
        pthread_cond_wait(&run->member.changed, &run->member.lock);
    pthread_mutex_unlock(&run->member.lock);
    board->agreed_ms[rank] = now_ms();
    pthread_barrier_wait(&board->agreed);
    bool stopped = reprieve_step(run) == REPRIEVE_STOPPED;
    _exit(!reprieve_close(run) && stopped ? EXIT_SUCCESS : EXIT_FAILURE);
}

static double one_agreement_ms(scoreboard *board, int signalled, bool over_tcp)
{
    pid_t ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        if ((ranks[rank] = fork()) < 0)
            err(EXIT_FAILURE, "fork");
        else if (!ranks[rank])
            be_rank(board, rank, over_tcp);
    pthread_barrier_wait(&board->ready);
    usleep(10000); /* as in training, every thread is asleep when the signal comes */
    double signalled_ms = now_ms();
    kill(ranks[signalled], SIGTERM);
    pthread_barrier_wait(&board->agreed);

    double last_ms = 0;
    for (int rank = 0, status; rank < RANKS; rank++) {
        last_ms = MAX(last_ms, board->agreed_ms[rank]);
        if (waitpid(ranks[rank], &status, 0) < 0 || status)
            errx(EXIT_FAILURE, "rank %d did not stop cleanly", rank);
    }
    empty_folder("run");
    return last_ms - signalled_ms;
}

static bool time_agreement(scoreboard *board, bool over_tcp)
{
    double ms[TRIALS];
    for (int trial = 0; trial < TRIALS; trial++)
        ms[trial] = one_agreement_ms(board, trial % RANKS, over_tcp);
    double typical = median(ms, TRIALS);
    printf("SIGTERM to agreed step, %d ranks, %s: %.2f ms, slowest of %d %.2f ms (target %d)\n",
           RANKS, over_tcp ? "TCP on loopback" : "one node", typical, TRIALS, ms[TRIALS - 1],
           AGREEMENT_TARGET_MS);
    return typical < AGREEMENT_TARGET_MS;
}

int main(int argc, char **argv)
{
    char scratch[] = "bench-agreement-XXXXXX";
    enter_scratch(scratch, argc, argv);
    setlinebuf(stdout);
    scoreboard *board =
        mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->ready, &shared, RANKS + 1);
    pthread_barrier_init(&board->agreed, &shared, RANKS + 1);

    bool met = time_step_call();
    met = time_agreement(board, false) && met;
    met = time_agreement(board, true) && met;
    remove_scratch(scratch);
    return met ? EXIT_SUCCESS : EXIT_FAILURE;
}
