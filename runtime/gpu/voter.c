/* The lagged vote. Each step queues a small all-reduce behind its own work, and acts on the one of
 * `lag` steps ago, which has nearly always ended: so the host does not wait for the device. */
#include <inttypes.h>
#include <sched.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/reason.h"
#include "gpu/voter_parts.h"

#define SPINS 64
#define LOOK_AROUND_MS 250

_Static_assert(RP_REQUEST == 1 << (RP_VOTE_REASONS - 1), "each reason to vote on has a counter");
_Static_assert(RP_LAG_MAX < RP_VOTE_SLOTS, "no sum is overwritten before it is read");
_Static_assert(RP_VOTER_ID_MAX == 2 * sizeof(rp_nccl_id) + 1, "the id is given in hexadecimal");

typedef struct {
    unsigned rounds;
    unsigned waited_us;
    int64_t looked_ms;
} waiting;

/* One round of a wait that the watcher bounds. */
static reprieve_status bide(rp_voter *voter, waiting *wait)
{
    if (voter->is_broken)
        return rp_voter_break(voter);
    if (wait->rounds < SPINS) {
        wait->rounds++;
        wait->looked_ms = rp_now_ms();
        sched_yield();
        return REPRIEVE_OK;
    }
    usleep(rp_next_pause_us(&wait->waited_us));
    if (rp_now_ms() < wait->looked_ms + LOOK_AROUND_MS)
        return REPRIEVE_OK;
    wait->looked_ms = rp_now_ms();
    return voter->setup.on_waiting(voter->setup.context);
}

static int communicator_state(rp_voter *voter)
{
    int state = 0;
    pthread_mutex_lock(&voter->comm_lock);
    int failure = voter->is_broken ? 0 : rp_nccl.CommGetAsyncError(voter->comm, &state);
    pthread_mutex_unlock(&voter->comm_lock);
    return failure ? failure : state;
}

/* A communicator that does not block has queued nothing until it says so. */
static reprieve_status await_launch(rp_voter *voter)
{
    int state;
    reprieve_status status = REPRIEVE_OK;
    for (waiting wait = {0}; (state = communicator_state(voter)) == RP_NCCL_IN_PROGRESS;)
        if ((status = bide(voter, &wait)))
            return status;
    return rp_nccl_status(state, "vote") || voter->is_broken ? rp_voter_break(voter) : status;
}

static reprieve_status reduce(rp_voter *voter)
{
    /* The program may have left a call of its own in progress. */
    reprieve_status status = voter->may_poll ? REPRIEVE_OK : await_launch(voter);
    if (status)
        return status;
    pthread_mutex_lock(&voter->comm_lock);
    int result = voter->is_broken ? 0
                                  : rp_nccl.AllReduce(voter->ballot, voter->ballot, RP_BALLOT_WORDS,
                                                      RP_NCCL_UINT64, RP_NCCL_SUM, voter->comm,
                                                      voter->setup.stream);
    pthread_mutex_unlock(&voter->comm_lock);
    /* Asking a blocking communicator changes nothing in it, so it needs no lock of the program's.
     */
    if (voter->cast == 1)
        voter->may_poll = !voter->setup.comm || !result;
    if (result == RP_NCCL_IN_PROGRESS)
        return await_launch(voter);
    return rp_nccl_status(result, "vote") || voter->is_broken ? rp_voter_break(voter) : REPRIEVE_OK;
}

static reprieve_status queue(rp_voter *voter, uint64_t step)
{
    CUstream stream = voter->setup.stream;
    reprieve_status status = rp_cuda_refuse_capture(stream, "step");
    if (status)
        return status;
    rp_vote_job job = {voter->mapped_board, voter->ballot, voter->cast++, step};
    voter->steps[job.number % RP_VOTE_SLOTS] = step;
    if ((status = rp_cuda_launch("rp_vote_cast", 1, 1, &job, stream)) || (status = reduce(voter)))
        return status;
    return rp_cuda_launch("rp_vote_tally", 1, 1, &job, stream);
}

reprieve_status rp_voter_cast(rp_voter *voter, uint64_t step)
{
    rp_cuda_visit visit;
    reprieve_status status = rp_cuda_enter(voter->context, &visit);
    if (!status) {
        status = queue(voter, step);
        rp_cuda_leave(&visit);
    }
    return status == REPRIEVE_ERR_GPU ? rp_voter_break(voter) : status;
}

static reprieve_status await_tally(rp_voter *voter, uint64_t votes)
{
    reprieve_status status = REPRIEVE_OK;
    for (waiting wait = {0}; !status && rp_vote_load(&voter->board->tallied) < votes;) {
        status = bide(voter, &wait);
        if (!status && !voter->may_poll && wait.rounds == SPINS)
            status = await_launch(voter);
    }
    /* An aborted collective ends as if all were well. */
    return voter->is_broken ? rp_voter_break(voter) : status;
}

/* Gives the sums of the oldest vote that has not been read. */
static reprieve_status count(rp_voter *voter, const uint64_t **sums)
{
    reprieve_status status = await_tally(voter, voter->counted + 1);
    if (status)
        return status;
    size_t slot = voter->counted++ % RP_VOTE_SLOTS;
    uint64_t ranks = voter->setup.ranks;
    *sums = voter->board->sums[slot];
    if ((*sums)[RP_BALLOT_VOTERS] == ranks && (*sums)[RP_BALLOT_STEP] == ranks * voter->steps[slot])
        return REPRIEVE_OK;
    rp_set_error("the vote of step %" PRIu64 " came back spoilt; a rank has aborted, or the ranks "
                 "do not queue their collectives in one order",
                 voter->steps[slot]);
    return rp_voter_break(voter);
}

reprieve_status rp_voter_read(rp_voter *voter, uint32_t *reasons)
{
    *reasons = 0;
    if (voter->cast - voter->counted < voter->setup.lag)
        return REPRIEVE_OK;
    const uint64_t *sums = NULL;
    reprieve_status status = count(voter, &sums);
    for (int bit = 0; !status && sums && bit < RP_VOTE_REASONS; bit++) {
        *reasons |= (uint32_t)(sums[RP_BALLOT_REASONS + bit] > voter->seen[bit]) << bit;
        voter->seen[bit] = sums[RP_BALLOT_REASONS + bit];
    }
    return status;
}

reprieve_status rp_voter_drain(rp_voter *voter)
{
    reprieve_status status = REPRIEVE_OK;
    for (const uint64_t *sums; !status && voter->counted < voter->cast;)
        status = count(voter, &sums);
    return status;
}

void rp_voter_wish(rp_voter *voter, uint32_t reasons)
{
    for (int bit = 0; bit < RP_VOTE_REASONS; bit++)
        if (reasons >> bit & 1)
            __atomic_fetch_add(&voter->board->wishes[bit], 1, __ATOMIC_RELEASE);
}

static reprieve_status allocate(rp_voter *voter)
{
    rp_cuda_visit visit;
    reprieve_status status = rp_cuda_enter(voter->context, &visit);
    if (status)
        return status;
    CUresult result = rp_cuda.MemHostAlloc((void **)&voter->board, sizeof *voter->board,
                                           CU_MEMHOSTALLOC_DEVICEMAP);
    if (!result) {
        memset(voter->board, 0, sizeof *voter->board);
        result = rp_cuda.MemHostGetDevicePointer(&voter->mapped_board, voter->board, 0);
    }
    if (!result)
        result = rp_cuda.MemAlloc(&voter->ballot, RP_BALLOT_WORDS * sizeof(uint64_t));
    if (!result)
        result = rp_cuda.EventCreate(&voter->probe, CU_EVENT_DISABLE_TIMING);
    rp_cuda_leave(&visit);
    return rp_cuda_status(result, "prepare the vote");
}

void rp_voter_release(rp_voter *voter)
{
    rp_cuda_visit visit;
    if (!voter->context || rp_cuda_enter(voter->context, &visit))
        return;
    if (voter->probe)
        rp_cuda.EventDestroy(voter->probe);
    if (voter->ballot)
        rp_cuda.MemFree(voter->ballot);
    if (voter->board)
        rp_cuda.MemFreeHost(voter->board);
    rp_cuda_leave(&visit);
}

static reprieve_status check_communicator(const rp_voter_setup *setup)
{
    int size = 0;
    reprieve_status status =
        rp_nccl_status(rp_nccl.CommCount(setup->comm, &size), "use the communicator");
    if (status || (uint32_t)size == setup->ranks)
        return status;
    return rp_fail(REPRIEVE_ERR_USAGE,
                   "attach_nccl: the communicator has %d ranks, but the run has %u; give one that "
                   "joins them all, or none",
                   size, setup->ranks);
}

static reprieve_status make_id(char text[RP_VOTER_ID_MAX])
{
    rp_nccl_id id;
    reprieve_status status = rp_nccl_status(rp_nccl.GetUniqueId(&id), "start NCCL");
    if (!status)
        sodium_bin2hex(text, RP_VOTER_ID_MAX, id.bytes, sizeof id.bytes);
    return status;
}

static reprieve_status prepare(rp_voter *voter, char id[RP_VOTER_ID_MAX])
{
    const rp_voter_setup *setup = &voter->setup;
    reprieve_status status;
    if ((status = rp_cuda_context_of(setup->device, setup->stream, &voter->context)) ||
        (status = rp_nccl_load(setup->comm)) || (status = allocate(voter)))
        return status;
    if (setup->comm)
        return check_communicator(setup);
    return setup->rank ? REPRIEVE_OK : make_id(id);
}

reprieve_status rp_voter_new(rp_voter **made, const rp_voter_setup *setup, char id[RP_VOTER_ID_MAX])
{
    *id = '\0';
    rp_voter *voter = *made = calloc(1, sizeof *voter);
    if (!voter)
        return rp_fail_memory();
    voter->setup = *setup;
    voter->comm = setup->comm;
    pthread_mutex_init(&voter->comm_lock, NULL);
    pthread_mutex_init(&voter->lock, NULL);
    pthread_cond_init(&voter->changed, NULL);
    reprieve_status status = prepare(voter, id);
    if (status) {
        rp_voter_free(voter);
        *made = NULL;
    }
    return status;
}

reprieve_status rp_voter_start(rp_voter *voter, const char *id)
{
    sodium_hex2bin(voter->id.bytes, sizeof voter->id.bytes, id, strnlen(id, RP_VOTER_ID_MAX - 1),
                   NULL, NULL, NULL);
    voter->is_connecting = !voter->setup.comm;
    reprieve_status status = rp_voter_watch(voter);
    for (waiting wait = {0}; !status && voter->is_connecting;)
        status = bide(voter, &wait);
    if (status || (status = rp_voter_cast(voter, 0)))
        return status;
    return rp_voter_drain(voter);
}

void rp_voter_free(rp_voter *voter)
{
    if (!voter)
        return;
    if (!voter->is_watched)
        rp_voter_release(voter);
    else if (!rp_voter_end_watch(voter))
        return;
    pthread_cond_destroy(&voter->changed);
    pthread_mutex_destroy(&voter->lock);
    pthread_mutex_destroy(&voter->comm_lock);
    free(voter);
}
