/* Reprieve: checkpoint and resume for training jobs, with no step lost.
 *
 *     reprieve_open(&run, "checkpoints", NULL);
 *     reprieve_register_bytes(run, "model", &model, sizeof model);
 *     reprieve_restore(run);
 *     while ((status = reprieve_next(run, 10000, &step)) == REPRIEVE_OK)
 *         train(step);
 *     reprieve_close(run);
 *
 * Threads: a run may be opened on any thread. One thread at a time, the training thread, may then
 * use it, except where a call says "any thread". A process has one open run at most. In a forked
 * child, calls on the parent's run fail.
 *
 * Ownership: strings and arrays are copied, unless a call says otherwise. */
#ifndef REPRIEVE_H
#define REPRIEVE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* Failures are negative, and reprieve_error() then names the cause. */
typedef enum reprieve_status {
    REPRIEVE_OK = 0,
    REPRIEVE_FINISHED = 1,      /* no steps are left */
    REPRIEVE_STOPPED = 2,       /* all work is saved: close, and exit with REPRIEVE_EXIT_STOPPED */
    REPRIEVE_WAITING = 3,       /* a fetch or a future is still under way */
    REPRIEVE_EMPTY = 4,         /* a fetch or an acquire got nothing, and that is no fault */
    REPRIEVE_CANCELLED = 5,     /* a future or a wait for a lease was cancelled */
    REPRIEVE_ERR_USAGE = -1,    /* a bad argument, or a call out of order or on only some ranks */
    REPRIEVE_ERR_SETTING = -2,  /* an unknown setting or a bad value */
    REPRIEVE_ERR_SYSTEM = -3,   /* the system refused: disk, memory, permissions, sockets */
    REPRIEVE_ERR_DAMAGED = -4,  /* stored bytes are missing or fail their checksum */
    REPRIEVE_ERR_MISMATCH = -5, /* the checkpoint belongs to other state or another job */
    REPRIEVE_ERR_OWNED = -6,    /* another run owns the directory */
    REPRIEVE_ERR_PEER = -7,     /* another rank is missing or has failed */
    REPRIEVE_ERR_TIMEOUT = -8,  /* a fetch timed out */
    REPRIEVE_ERR_PROGRAM = -9,  /* for the program's own failures, in its hooks */
    REPRIEVE_ERR_GPU = -10,     /* no driver or NCCL, or the device has failed */
    REPRIEVE_ERR_LEASE = -11,   /* a semaphore is closed or out of reach, or a lease is lost */
} reprieve_status;

/* The exit code of a program that stopped with work left to do. */
#define REPRIEVE_EXIT_STOPPED 75

typedef enum reprieve_dtype {
    REPRIEVE_BOOL = 0,
    REPRIEVE_U8 = 1,
    REPRIEVE_I8 = 2,
    REPRIEVE_U16 = 3,
    REPRIEVE_I16 = 4,
    REPRIEVE_U32 = 5,
    REPRIEVE_I32 = 6,
    REPRIEVE_U64 = 7,
    REPRIEVE_I64 = 8,
    REPRIEVE_F8_E4M3 = 9,
    REPRIEVE_F8_E5M2 = 10,
    REPRIEVE_F16 = 11,
    REPRIEVE_BF16 = 12,
    REPRIEVE_F32 = 13,
    REPRIEVE_F64 = 14,
} reprieve_dtype;

typedef struct reprieve_run reprieve_run;
typedef struct reprieve_checkpoint reprieve_checkpoint;

/* The calling thread's last failure. The text is valid until that thread's next call. */
const char *reprieve_error(void);

/* Sets that text and gives `status`, for a hook to return. */
reprieve_status reprieve_fail(reprieve_status status, const char *message);

/* The library's release, such as "0.1.0". Any thread. */
const char *reprieve_version(void);

/* Opens a run in `directory`, which is created if need be, and waits for the other ranks to do the
 * same. %j, %A and %a stand for the job, array and array task ids. `settings` is NULL, or
 * "key=value" strings ending with NULL. Beside the usual settings it takes rank= and world_size=,
 * which otherwise come from torchrun, MPI or the Slurm step. From now until the close, SIGTERM
 * means "save and stop". One that arrives while ranks are still missing gives REPRIEVE_STOPPED.
 * Unless the result is REPRIEVE_OK, *run is NULL. */
reprieve_status reprieve_open(reprieve_run **run, const char *directory,
                              const char *const *settings);

/* Adds a contiguous tensor of this rank's own to the state, before reprieve_restore(). The caller
 * keeps `data`, which must stay valid until the close. It is read only inside the calls that save.
 */
reprieve_status reprieve_register(reprieve_run *run, const char *name, void *data,
                                  reprieve_dtype dtype, size_t ndim, const uint64_t *shape);

/* The same, for `size` plain bytes. */
reprieve_status reprieve_register_bytes(reprieve_run *run, const char *name, void *data,
                                        size_t size);

/* The same, for a tensor that is equal on all ranks. All register these in the same order, and each
 * writes an equal share. It loads at any world size. */
reprieve_status reprieve_register_replicated(reprieve_run *run, const char *name, void *data,
                                             reprieve_dtype dtype, size_t ndim,
                                             const uint64_t *shape);

/* The same, for the part at `offsets` of a tensor whose shape is `whole`. The ranks' parts must
 * cover it with no overlap, except that `copies` ranks may hold the very same part, each with its
 * own `copy` counted from 0. It loads at any world size, and into any other parts. */
reprieve_status reprieve_register_part(reprieve_run *run, const char *name, void *data,
                                       reprieve_dtype dtype, size_t ndim, const uint64_t *shape,
                                       const uint64_t *whole, const uint64_t *offsets,
                                       uint32_t copy, uint32_t copies);

/* For state that moves or grows. The hook registers all of it afresh, on the training thread:
 * before each save, and early in the run to find faults. Its data must stay valid until the call
 * that ran the hook returns. Set it, and the next two, before reprieve_restore(). */
reprieve_status reprieve_on_collect(reprieve_run *run, reprieve_status (*hook)(void *argument),
                                    void *argument);

/* For checkpoint code of your own. The hook runs on every rank at the start of each save, with
 * reasons such as "period" or "preempt,term". The save commits only if all return REPRIEVE_OK. */
reprieve_status reprieve_on_save(reprieve_run *run,
                                 reprieve_status (*hook)(void *argument, const char *reasons),
                                 void *argument);

/* Takes what it wants from a checkpoint, which is valid until it returns. After
 * REPRIEVE_ERR_DAMAGED, on any rank, it is called again with an older one. */
typedef reprieve_status reprieve_reader(void *argument, reprieve_checkpoint *checkpoint);

/* Has reprieve_restore() call `reader` instead of filling the registered state. */
reprieve_status reprieve_on_restore(reprieve_run *run, reprieve_reader *reader, void *argument);

/* Fills the state from the newest whole checkpoint, if there is one. All ranks call it, once,
 * before the first step. After a failure the state's contents are undefined. */
reprieve_status reprieve_restore(reprieve_run *run);

/* The same, for a program that has brought itself to step `completed`. It restores the checkpoint
 * of that step if there is one, and goes on from that step in any case. */
reprieve_status reprieve_restore_at(reprieve_run *run, uint64_t completed);

/* Drives the training loop. Ends the step that the previous call began, as reprieve_step() does,
 * unless the loop's body has done so. Then gives REPRIEVE_OK and the index of the next step, or
 * saves and gives REPRIEVE_FINISHED once `total` steps are complete. */
reprieve_status reprieve_next(reprieve_run *run, uint64_t total, uint64_t *step);

/* Ends a step: the state is now a point to resume from. All ranks take the same number of steps.
 * If a save is due, it starts here. If a stop is due, every rank commits at this same step, runs
 * its stop hooks and gets REPRIEVE_STOPPED. */
reprieve_status reprieve_step(reprieve_run *run);

/* Saves, and returns once the state may change again. All ranks call it, between steps. With a
 * `tag` (else NULL) it may be called in mid-step: that checkpoint is never pruned or resumed from.
 * A failure to write is logged, reprieve_wait() returns it, and training can go on. */
reprieve_status reprieve_save(reprieve_run *run, const char *tag);

/* Waits until every save begun so far has ended, and gives the result of the last one. */
reprieve_status reprieve_wait(reprieve_run *run);

/* Asks all ranks to save, or to save and stop with no requeue, at a coming step. Any one rank may
 * ask, from any thread. */
reprieve_status reprieve_request_save(reprieve_run *run);
reprieve_status reprieve_request_stop(reprieve_run *run);

/* True once a stop is on its way, so that long work can be cut short. Any thread. Without NCCL, it
 * comes at the end of the step that the furthest rank is in. */
bool reprieve_stop_pending(const reprieve_run *run);

/* Announces long work with no steps, such as evaluation. With `save`, all ranks call it, between
 * steps, and it saves first, so that a kill during the work loses no step. Without, any rank may,
 * anywhere. If the phase outlasts `timeout` (NULL, or a duration such as "2h"), the run fails.
 * NULL leaves the timeout of a phase around this one running. */
reprieve_status reprieve_phase(reprieve_run *run, const char *name, const char *timeout, bool save);
void reprieve_end_phase(reprieve_run *run);

/* Adds a hook that runs once at a stop, after the commit, on the training thread. Hooks run in the
 * order given. The caller keeps `argument`. */
reprieve_status reprieve_on_stop(reprieve_run *run, void (*hook)(void *argument), void *argument);

/* Saves and records an early end: from now on, and after any restart, reprieve_next() gives
 * REPRIEVE_FINISHED. All ranks call it. Inside a reprieve_next() loop it ends the step first. */
reprieve_status reprieve_finish(reprieve_run *run);

/* Saves the steps that are not yet saved, waits for the commit, puts the signal handlers back and
 * frees the run, whatever the result. Leaving a reprieve_next() loop early counts that step as
 * complete. After a stop or a failure that ended the run, nothing is saved. If the run has
 * semaphores, rank 0 waits for the other ranks to close. Takes NULL. */
reprieve_status reprieve_close(reprieve_run *run);

/* Frees the run without saving, as the user wishes: nothing will requeue it. Takes NULL. */
void reprieve_quit(reprieve_run *run);

/* Frees the run without saving, and reports it as failed: for when the state cannot be trusted.
 * Takes NULL, and leaves reprieve_error() as it is. */
void reprieve_abandon(reprieve_run *run);

/* Steps completed, over all restarts. Any thread, as are the five that follow. */
uint64_t reprieve_completed(const reprieve_run *run);

/* Whether reprieve_restore() found a checkpoint. */
bool reprieve_resumed(const reprieve_run *run);
/* Whether reprieve_finish() has been called, in this run or before a restart. */
bool reprieve_finished(const reprieve_run *run);
uint32_t reprieve_rank(const reprieve_run *run);
uint32_t reprieve_world_size(const reprieve_run *run);
/* An absolute path, valid until the close. */
const char *reprieve_directory(const reprieve_run *run);

/* Fetching data, with retries. */

/* Waits for data for about `wait_ms` at most. When `attempt`, which counts from 0, has risen, the
 * one before was given up: start afresh. Gives REPRIEVE_OK; _WAITING to be called again; _EMPTY;
 * _FINISHED at the end of the data; _ERR_TIMEOUT to give up this attempt; or another failure. */
typedef reprieve_status reprieve_source(void *argument, uint32_t attempt, int64_t wait_ms);

#define REPRIEVE_DEFAULT_RETRIES (-1) /* three */

/* Calls `source` and gives its result. An attempt that has waited `timeout_ms` (0 for no limit) is
 * logged with `what` and retried, and the last gives REPRIEVE_ERR_TIMEOUT. Nothing else is retried.
 * Once a stop is pending, an attempt that still waits is replaced early, once. `between_steps` says
 * that the state is a point to resume from: then, if all ranks wait for data, they stop here and
 * get REPRIEVE_STOPPED. Without it, any thread may call, and `run` may be NULL. */
reprieve_status reprieve_fetch(reprieve_run *run, const char *what, int64_t timeout_ms,
                               int32_t max_retries, bool between_steps, reprieve_source *source,
                               void *argument);

/* Reading checkpoints. This needs no run, changes nothing, and works beside a live run. */

#define REPRIEVE_NEWEST (-1)

/* Calls `reader` with the newest whole checkpoint that has this `step` and this `tag`. With
 * REPRIEVE_NEWEST and NULL, that is the one a run would resume from. `directory` may also be one
 * checkpoint's own folder. Any thread. */
reprieve_status reprieve_load(const char *directory, int64_t step, const char *tag,
                              reprieve_reader *reader, void *argument);

/* Gives a JSON array that describes the checkpoints, newest first. The caller frees it. */
reprieve_status reprieve_list(const char *directory, char **json);

/* Where a run directory, or a checkpoint in it, really is. That is `path`, except under `reprieve
 * drill` for a directory that the program opens as its run. Valid until this thread's next call. */
const char *reprieve_locate(const char *path);

/* The rest is for readers. `rank` says whose own tensors are meant; shared ones need none. */
uint64_t reprieve_checkpoint_step(const reprieve_checkpoint *checkpoint);
uint32_t reprieve_checkpoint_world_size(const reprieve_checkpoint *checkpoint);

/* Gives a tensor's type and whole shape. The checkpoint keeps the array. */
reprieve_status reprieve_describe(reprieve_checkpoint *checkpoint, uint32_t rank, const char *name,
                                  reprieve_dtype *dtype, size_t *ndim, const uint64_t **shape);

/* Asks for a tensor or, unless `whole` and `offsets` are NULL, for a part of one. */
reprieve_status reprieve_want(reprieve_checkpoint *checkpoint, const char *name, void *data,
                              reprieve_dtype dtype, size_t ndim, const uint64_t *shape,
                              const uint64_t *whole, const uint64_t *offsets);

/* Fills all that was asked for since the last read. It reads only what that needs, and checks all
 * that it reads. */
reprieve_status reprieve_read(reprieve_checkpoint *checkpoint, uint32_t rank);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
