/* A double of NCCL. Ranks are real processes, which meet in shared memory. A collective blocks its
 * stream until every rank has reached the one that is as far down its own order.
 *
 * It reads these variables:
 *   DOUBLE_NCCL_ERROR_AT     that collective, counted from 1, hangs and reports a network error
 *   DOUBLE_NCCL_NO_REVOKE    ncclCommRevoke() refuses
 *   DOUBLE_NCCL_STUCK_ABORT  an abort never returns, and frees no stream */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "double.h"

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#define RANKS_MAX 8
#define BYTES_MAX 65536
#define POLL_US 100
#define LATE_LAUNCH_US 2000

typedef struct {
    _Atomic uint64_t joined, connected, arrived;
    /* No rank gets two collectives ahead of another, so two places are enough. */
    size_t sizes[2];
    _Alignas(8) char data[2][BYTES_MAX];
} seat;

/* It is never freed, so that a use after the end can be caught. */
struct ncclComm {
    struct ncclComm *next;
    seat *seats;
    int fd, rank, ranks;
    bool blocking;
    uint64_t issued;
    atomic_int running;
    atomic_bool in_use, launching, halted, ended;
    _Atomic ncclResult_t error;
};

typedef struct {
    ncclComm_t comm;
    CUdeviceptr from, to;
    size_t count, size;
    ncclDataType_t type;
    uint64_t number;
    CUcontext context;
    CUstream stream;
} collective;

static ncclComm_t _Atomic all_comms;

static void insist(bool condition, const char *otherwise)
{
    if (condition)
        return;
    fprintf(stderr, "NCCL's double: %s\n", otherwise);
    abort();
}

static void enter(ncclComm_t comm)
{
    insist(!comm->ended, "a communicator was used after it was freed");
    insist(!atomic_exchange(&comm->in_use, true), "two threads used a communicator at once");
}

static ncclResult_t leave(ncclComm_t comm, ncclResult_t result)
{
    comm->in_use = false;
    return result;
}

/* Each rank locks one byte, which the kernel lets go when it dies. */
static struct flock byte_of(int rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

static bool is_gone(ncclComm_t comm, int rank)
{
    struct flock lock = byte_of(rank);
    return comm->seats[rank].joined && !fcntl(comm->fd, F_OFD_GETLK, &lock) &&
           lock.l_type == F_UNLCK;
}

/* As with the real one, a dead peer is reported but ends no wait. False once halted. */
static bool meet(ncclComm_t comm, size_t counter, uint64_t value)
{
    *(_Atomic uint64_t *)((char *)&comm->seats[comm->rank] + counter) = value;
    for (int rank = 0; rank < comm->ranks; rank++) {
        _Atomic uint64_t *theirs = (_Atomic uint64_t *)((char *)&comm->seats[rank] + counter);
        while (*theirs < value && !comm->halted) {
            if (is_gone(comm, rank) && *theirs < value)
                comm->error = ncclRemoteError;
            usleep(POLL_US);
        }
    }
    return !comm->halted;
}

static void add(const collective *job, void *sum, const void *part)
{
    for (size_t i = 0; i < job->count; i++)
        if (job->type == ncclFloat32)
            ((float *)sum)[i] += ((const float *)part)[i];
        else
            ((uint64_t *)sum)[i] += ((const uint64_t *)part)[i];
}

static void reduce(void *argument)
{
    collective *job = argument;
    ncclComm_t comm = job->comm;
    const void *from = double_translate(job->from, job->size);
    void *to = double_translate(job->to, job->size);
    insist(from && to, "a buffer is not on the device");
    const char *error_at = getenv("DOUBLE_NCCL_ERROR_AT");
    if (error_at && strtoull(error_at, NULL, 10) == job->number)
        for (comm->error = ncclSystemError; !comm->halted;)
            usleep(POLL_US);

    size_t place = job->number % 2;
    bool is_whole = !comm->halted;
    if (is_whole) {
        comm->seats[comm->rank].sizes[place] = job->size;
        memcpy(comm->seats[comm->rank].data[place], from, job->size);
        is_whole = meet(comm, offsetof(seat, arrived), job->number);
    }
    memset(to, 0, job->size);
    for (int rank = 0; is_whole && rank < comm->ranks; rank++)
        if ((is_whole = comm->seats[rank].sizes[place] == job->size))
            add(job, to, comm->seats[rank].data[place]);
    if (!is_whole)
        memset(to, 0x5a, job->size);
    comm->running--;
    free(job);
}

/* Connections are made at the first use, which therefore waits for the peers. */
static ncclResult_t launch(collective *job)
{
    ncclComm_t comm = job->comm;
    ncclResult_t result = ncclInternalError;
    if (job->number > 1 || meet(comm, offsetof(seat, connected), 1)) {
        comm->running++;
        if (!double_enqueue(job->stream, reduce, job))
            return ncclSuccess;
        comm->running--;
        result = ncclUnhandledCudaError;
    }
    free(job);
    return result;
}

static void *launch_late(void *argument)
{
    collective *job = argument;
    ncclComm_t comm = job->comm;
    usleep(LATE_LAUNCH_US);
    cuCtxPushCurrent(job->context);
    ncclResult_t result = launch(job);
    cuCtxPopCurrent(&(CUcontext){NULL});
    if (result)
        comm->error = result;
    comm->launching = false;
    return NULL;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    enter(comm);
    insist(!comm->launching, "a call came while the one before was in progress");
    size_t size = count * (datatype == ncclFloat32 ? sizeof(float) : sizeof(uint64_t));
    insist(op == ncclSum && (datatype == ncclFloat32 || datatype == ncclUint64) &&
               size <= BYTES_MAX,
           "only small sums of floats and uint64s are modelled");
    if (comm->halted)
        return leave(comm, ncclInvalidUsage);
    collective *job = malloc(sizeof *job);
    if (!job)
        return leave(comm, ncclSystemError);
    *job = (collective){comm,
                        (uintptr_t)sendbuff,
                        (uintptr_t)recvbuff,
                        count,
                        size,
                        datatype,
                        ++comm->issued,
                        NULL,
                        stream};
    if (comm->blocking)
        return leave(comm, launch(job));
    cuCtxGetCurrent(&job->context);
    comm->launching = true;
    pthread_t thread;
    insist(!pthread_create(&thread, NULL, launch_late, job), "no thread could be started");
    pthread_detach(thread);
    return leave(comm, ncclInProgress);
}

/* Only where a communicator does not block does this change it. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    insist(!comm->ended, "a communicator was used after it was freed");
    if (comm->blocking) {
        *asyncError = comm->error;
        return ncclSuccess;
    }
    enter(comm);
    *asyncError = comm->launching ? ncclInProgress : comm->error;
    return leave(comm, ncclSuccess);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) < 0)
        return ncclSystemError;
    /* Like a real one, it is not text to the end. */
    memset(uniqueId, 0xe7, sizeof *uniqueId);
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "/nccl-double-%llx",
             (unsigned long long)number);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    if (nranks > RANKS_MAX || rank < 0 || rank >= nranks ||
        commId.internal[sizeof commId - 1] != (char)0xe7 ||
        (config && (config->magic != 0xcafebeef || config->size < offsetof(ncclConfig_t, netName) ||
                    config->minCTAs > config->maxCTAs)))
        return ncclInvalidArgument;
    CUcontext context = NULL;
    if (cuCtxGetCurrent(&context) || !context)
        return ncclUnhandledCudaError;
    ncclComm_t comm = calloc(1, sizeof *comm);
    insist(comm, "out of memory");
    comm->next = atomic_exchange(&all_comms, comm);
    comm->rank = rank;
    comm->ranks = nranks;
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    comm->blocking = blocking ? *blocking != '0' : !config || config->blocking;

    size_t size = nranks * sizeof(seat);
    struct flock lock = byte_of(rank);
    comm->fd = shm_open(commId.internal, O_RDWR | O_CREAT, 0600);
    if (comm->fd < 0 || ftruncate(comm->fd, (off_t)size) || fcntl(comm->fd, F_OFD_SETLK, &lock) ||
        (comm->seats = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, comm->fd, 0)) ==
            MAP_FAILED)
        return ncclSystemError;
    meet(comm, offsetof(seat, joined), 1);
    shm_unlink(commId.internal);
    *made = comm;
    return comm->blocking ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return ncclCommInitRankConfig(comm, nranks, commId, rank, NULL);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    enter(comm);
    *count = comm->ranks;
    return leave(comm, ncclSuccess);
}

static void await_collectives(ncclComm_t comm)
{
    while (comm->running || comm->launching)
        usleep(POLL_US);
}

/* Collectives then end as if all were well, with junk. It waits for them, and so for whatever is
 * ahead of them in their streams. */
static void halt(ncclComm_t comm)
{
    insist(!comm->ended, "a communicator was used after it was freed");
    while (getenv("DOUBLE_NCCL_STUCK_ABORT"))
        pause();
    comm->halted = true;
    await_collectives(comm);
}

static ncclResult_t end(ncclComm_t comm)
{
    comm->ended = true;
    struct flock lock = byte_of(comm->rank);
    lock.l_type = F_UNLCK;
    fcntl(comm->fd, F_OFD_SETLK, &lock);
    return ncclSuccess;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags)
{
    if (revokeFlags || getenv("DOUBLE_NCCL_NO_REVOKE"))
        return ncclInvalidArgument;
    halt(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    halt(comm);
    return end(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    enter(comm);
    await_collectives(comm);
    return end(comm);
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclRemoteError   ? "remote process exited or there was a network error"
           : result == ncclSystemError ? "unhandled system error"
           : result                    ? "invalid usage"
                                       : "no error";
}
