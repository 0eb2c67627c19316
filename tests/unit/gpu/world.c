#include "world.h"

#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

#define POLL_US 500
#define ANY_DIGEST "????????????????" /* and so not a draft */

struct world *world;
uint32_t rank;
CUstream stream;
void *comm;
reprieve_run *run;

static CUdeviceptr something;
static uint64_t state;

static void be_rank(void (*body)(int variant), int variant)
{
    /* NCCL refuses two ranks on one GPU, unless it takes them for two hosts. */
    setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    /* Check's handler would pass the signal on to every process. */
    signal(SIGTERM, SIG_DFL);
    world->pids[rank] = getpid();
    gpu_start();
    stream = gpu_stream();
    something = gpu_alloc(sizeof(uint64_t));
    body(variant);
    /* Exit handlers may wait for a stream that is stuck. */
    _exit(EXIT_SUCCESS);
}

void on_gpu_ranks(void (*body)(int variant), int variant)
{
    world = mmap(NULL, sizeof *world, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(world != MAP_FAILED);
    for (rank = 0; rank < RANKS; rank++)
        if (!check_fork())
            be_rank(body, variant);
    /* With no assertion here, the message that Check shows is the rank's. */
    for (int status; wait(&status) > 0;)
        if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
            exit(EXIT_FAILURE);
}

void await_mark(unsigned mark)
{
    while (world->marks < mark)
        usleep(POLL_US);
}

void meet_others(void)
{
    await_mark((world->marks++ / RANKS + 1) * RANKS);
}

static int settle(int result)
{
    while (result == RP_NCCL_IN_PROGRESS && !rp_nccl.CommGetAsyncError(comm, &result))
        usleep(POLL_US);
    return result;
}

void make_comm(int kind)
{
    if (kind == REPRIEVES)
        return;
    if (kind == PROGRAMS_NOT_BLOCKING)
        setenv("NCCL_COMM_BLOCKING", "0", 1);
    assert_ok(rp_nccl_load(false));
    if (rank == 0) {
        ck_assert_int_eq(rp_nccl.GetUniqueId(&world->id), 0);
        world->has_id = true;
    }
    while (!world->has_id)
        usleep(POLL_US);
    assert_ok(rp_nccl_connect(&comm, &world->id, rank, RANKS));
}

static size_t count_paths(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t matches = found.gl_pathc;
    globfree(&found);
    return matches;
}

void open_run(const char *setting)
{
    /* With a short `hang`, it would give up on a rank 0 that waits for the disk. */
    while (rank && setting && !count_paths("run/.reprieve/epoch-*/address-" ANY_DIGEST))
        usleep(POLL_US);
    char which[32];
    RP_FORMAT(which, "rank=%u", rank);
    assert_ok(reprieve_open(&run, "run", (const char *[]){which, "world_size=2", setting, NULL}));
    assert_ok(reprieve_register_bytes(run, "state", &state, sizeof state));
}

void start_run(int kind, uint32_t lag, const char *setting)
{
    make_comm(kind);
    meet_others();
    open_run(setting);
    assert_ok(reprieve_attach_nccl(run, comm, 0, stream, lag));
    assert_ok(reprieve_restore(run));
}

int reduce_something(void)
{
    return comm ? settle(rp_nccl.AllReduce(something, something, 1, RP_NCCL_UINT64, RP_NCCL_SUM,
                                           comm, stream))
                : 0;
}

reprieve_status step_to_the_end(void)
{
    reprieve_status status;
    while (!(status = reprieve_step(run)))
        continue;
    return status;
}

static reprieve_status keep_waiting(void *context)
{
    (void)context;
    return REPRIEVE_OK;
}

rp_voter *new_voter(uint32_t lag, int64_t patience_ms, void (*on_broken)(void *context))
{
    rp_voter *voter;
    rp_voter_setup setup = {.stream = stream,
                            .lag = lag,
                            .rank = rank,
                            .ranks = RANKS,
                            .patience_ms = patience_ms,
                            .on_broken = on_broken,
                            .on_waiting = keep_waiting};
    char id[RP_VOTER_ID_MAX];
    assert_ok(rp_voter_new(&voter, &setup, rank ? id : world->id_text));
    return voter;
}

size_t count_commits(void)
{
    return count_paths("run/step-*");
}
