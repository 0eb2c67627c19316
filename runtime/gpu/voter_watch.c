/* The watch on a rank's collectives. Any call of the driver can block behind a stuck kernel, so the
 * watcher makes none until it has passed judgement. The prober makes them in its stead. */
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "gpu/voter_parts.h"
#include "settings/quantity.h"

#define TICK_MS INT64_C(100)
#define PROBE_AFTER_MAX_MS (5 * RP_SECOND_MS)
#define PROBE_POLL_MS 20
#define DOOMED_PATIENCE_MS RP_SECOND_MS
#define CLOSING_PATIENCE_MS (5 * RP_SECOND_MS)
#define LOCK_PATIENCE_MS RP_SECOND_MS
#define ABORT_PATIENCE_MS (5 * RP_SECOND_MS)

reprieve_status rp_voter_break(rp_voter *voter)
{
    pthread_mutex_lock(&voter->lock);
    if (!voter->is_broken) {
        RP_COPY(voter->failure, rp_error());
        /* Both come before the abort, so that nothing computed after it can be committed. */
        if (!voter->is_disowned) {
            rp_cuda_taint(true);
            if (!voter->is_closing)
                voter->setup.on_broken(voter->setup.context);
        }
        voter->is_broken = true;
        pthread_cond_broadcast(&voter->changed);
    }
    rp_set_error("%s", voter->failure);
    pthread_mutex_unlock(&voter->lock);
    return REPRIEVE_ERR_GPU;
}

void rp_voter_excuse(rp_voter *voter, bool is_excused)
{
    voter->is_excused = is_excused;
}

void rp_voter_doom(rp_voter *voter)
{
    voter->is_doomed = true;
}

void rp_voter_forget_abort(void)
{
    rp_cuda_taint(false);
}

/* False once the voter is closing or broken. */
static bool doze(rp_voter *voter, int64_t ms)
{
    pthread_mutex_lock(&voter->lock);
    if (!voter->is_closing && !voter->is_broken)
        rp_wait_until(&voter->changed, &voter->lock, rp_now_ms() + ms);
    pthread_mutex_unlock(&voter->lock);
    return !voter->is_closing && !voter->is_broken;
}

/* The program may be stuck in a collective of its own, with no vote behind it. An event shows
 * whether the stream still moves, and whether the device has failed. */
static void send_probe(rp_voter *voter)
{
    CUstream stream = voter->setup.stream;
    voter->probes++;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = rp_cuda.StreamIsCapturing(stream, &capture);
    if (!result && !capture && !(result = rp_cuda.EventRecord(voter->probe, stream)))
        while ((result = rp_cuda.EventQuery(voter->probe)) == CUDA_ERROR_NOT_READY &&
               doze(voter, PROBE_POLL_MS))
            continue;
    voter->probes++;
    bool met_capture = result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
                       result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (!met_capture && result != CUDA_ERROR_NOT_READY && rp_cuda_status(result, "use the GPU"))
        rp_voter_break(voter);
}

static void probe_when_quiet(rp_voter *voter)
{
    int64_t quiet_ms = 0;
    for (uint64_t before = 0; doze(voter, TICK_MS);) {
        uint64_t tallied = rp_vote_load(&voter->board->tallied);
        quiet_ms = tallied == before ? quiet_ms + TICK_MS : 0;
        before = tallied;
        if (voter->is_doomed ||
            quiet_ms >= MIN(voter->setup.patience_ms / 10, PROBE_AFTER_MAX_MS)) {
            send_probe(voter);
            quiet_ms = 0;
        }
    }
}

/* It also connects, because nothing can interrupt that when a peer is missing. */
static void connect_and_probe(rp_voter *voter)
{
    rp_cuda_visit visit;
    if (rp_cuda_enter(voter->context, &visit)) {
        rp_voter_break(voter);
        return;
    }
    if (voter->is_connecting) {
        void *comm = NULL;
        if (rp_nccl_connect(&comm, &voter->id, voter->setup.rank, voter->setup.ranks)) {
            rp_voter_break(voter);
        } else {
            voter->comm = comm;
            voter->is_connecting = false;
        }
    }
    probe_when_quiet(voter);
    rp_cuda_leave(&visit);
}

static void *be_prober(void *argument)
{
    rp_voter *voter = argument;
    connect_and_probe(voter);
    pthread_mutex_lock(&voter->lock);
    voter->is_probed = false;
    pthread_cond_broadcast(&voter->changed);
    pthread_mutex_unlock(&voter->lock);
    return NULL;
}

static reprieve_status poll_errors(rp_voter *voter)
{
    if (!voter->may_poll || pthread_mutex_trylock(&voter->comm_lock))
        return REPRIEVE_OK;
    int state = 0;
    int failure = rp_nccl.CommGetAsyncError(voter->comm, &state);
    pthread_mutex_unlock(&voter->comm_lock);
    state = failure ? failure : state;
    return rp_nccl_status(state == RP_NCCL_IN_PROGRESS ? 0 : state, "finish a collective");
}

static reprieve_status judge(rp_voter *voter, int64_t stuck_ms)
{
    int64_t patience_ms = voter->is_doomed    ? DOOMED_PATIENCE_MS
                          : voter->is_closing ? CLOSING_PATIENCE_MS
                                              : voter->setup.patience_ms;
    if (stuck_ms >= patience_ms)
        return rp_fail(REPRIEVE_ERR_GPU,
                       "%s for %s, so NCCL was aborted; a rank has stalled or the network has "
                       "failed (the hang setting allows longer)",
                       voter->is_connecting ? "the vote's communicator has not connected"
                                            : "the GPU's stream has not moved",
                       rp_show_duration(patience_ms).text);
    /* An idle communicator may report peers that have merely closed theirs. */
    return rp_voter_has_votes_open(voter) || voter->setup.comm ? poll_errors(voter) : REPRIEVE_OK;
}

/* Returns when the voter is broken, or is closing with no vote open. */
static void keep_watch(rp_voter *voter)
{
    int64_t stuck_ms = 0;
    uint64_t tallied_before = 0, probes_before = 0;
    while (!voter->is_broken && (!voter->is_closing || rp_voter_has_votes_open(voter))) {
        int64_t began_ms = rp_now_ms();
        if (!doze(voter, TICK_MS))
            usleep(1000);
        uint64_t tallied = rp_vote_load(&voter->board->tallied);
        uint64_t probes = voter->probes;
        bool waits = voter->is_connecting || tallied < voter->cast ||
                     (probes % 2 && probes == probes_before);
        bool is_excused = voter->is_excused && !voter->is_doomed && !voter->is_closing;
        bool is_stuck = waits && tallied == tallied_before;
        tallied_before = tallied;
        probes_before = probes;
        /* Longer gaps do not count: the job was suspended. */
        stuck_ms =
            is_stuck && !is_excused ? stuck_ms + MIN(rp_now_ms() - began_ms, 2 * TICK_MS) : 0;
        if (is_stuck && judge(voter, stuck_ms))
            rp_voter_break(voter);
    }
}

static void abort_collectives(rp_voter *voter, void *comm)
{
    /* A thread that keeps the lock is stuck inside NCCL, and only the abort can free it. */
    int64_t deadline_ms = rp_now_ms() + LOCK_PATIENCE_MS;
    bool is_locked;
    while (!(is_locked = !pthread_mutex_trylock(&voter->comm_lock)) && rp_now_ms() < deadline_ms)
        usleep(1000);
    /* Whoever takes it next sees that the voter is broken, and must not wait for the abort. */
    if (is_locked)
        pthread_mutex_unlock(&voter->comm_lock);
    /* Revoking frees nothing, so the program's next collective fails instead of crashing. */
    bool keep = voter->setup.comm || !is_locked;
    int result = keep && rp_nccl.CommRevoke ? rp_nccl.CommRevoke(comm, 0) : -1;
    if (result && result != RP_NCCL_IN_PROGRESS)
        rp_nccl.CommAbort(comm);
}

static void *be_watcher(void *argument)
{
    rp_voter *voter = argument;
    keep_watch(voter);
    void *comm = voter->comm;
    bool is_broken = voter->is_broken;
    if (comm && is_broken)
        abort_collectives(voter, comm);
    else if (comm && !voter->setup.comm)
        rp_nccl.CommDestroy(comm);

    pthread_mutex_lock(&voter->lock);
    while (!voter->is_closing || voter->is_probed)
        pthread_cond_wait(&voter->changed, &voter->lock);
    pthread_mutex_unlock(&voter->lock);
    /* After an abort, kernels that use this memory may be queued for good. */
    if (!is_broken)
        rp_voter_release(voter);
    return NULL;
}

static void begin_closing(rp_voter *voter)
{
    pthread_mutex_lock(&voter->lock);
    voter->is_closing = true;
    pthread_cond_broadcast(&voter->changed);
    pthread_mutex_unlock(&voter->lock);
}

reprieve_status rp_voter_watch(rp_voter *voter)
{
    /* The lock keeps the watcher from going on until it is known whether it has a prober. */
    pthread_mutex_lock(&voter->lock);
    reprieve_status status = rp_thread_start(&voter->watcher, "reprieve-nccl", be_watcher, voter);
    voter->is_watched = !status;
    pthread_t prober;
    if (!status && !(status = rp_thread_start(&prober, "reprieve-probe", be_prober, voter)))
        pthread_detach(prober);
    voter->is_probed = !status;
    pthread_mutex_unlock(&voter->lock);
    return status;
}

bool rp_voter_end_watch(rp_voter *voter)
{
    bool may_linger = !voter->is_broken && rp_voter_has_votes_open(voter);
    int64_t patience_ms = ABORT_PATIENCE_MS + (may_linger ? CLOSING_PATIENCE_MS : 0);
    begin_closing(voter);
    struct timespec deadline = rp_timespec(rp_wall_ms() + patience_ms);
    if (!pthread_timedjoin_np(voter->watcher, NULL, &deadline))
        return true;
    pthread_detach(voter->watcher);
    pthread_mutex_lock(&voter->lock);
    voter->is_disowned = true;
    pthread_mutex_unlock(&voter->lock);
    return false;
}
