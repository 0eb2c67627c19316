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
    REPRIEVE_ERR_USAGE = -1,    /* a bad argument, or a call out of order or on only some ranks */
    REPRIEVE_ERR_SETTING = -2,  /* an unknown setting or a bad value */
    REPRIEVE_ERR_SYSTEM = -3,   /* the system refused: disk, memory, permissions, sockets */
    REPRIEVE_ERR_DAMAGED = -4,  /* stored bytes are missing or fail their checksum */
    REPRIEVE_ERR_MISMATCH = -5, /* the checkpoint belongs to other state or another job */
    REPRIEVE_ERR_OWNED = -6,    /* another run owns the directory */
    REPRIEVE_ERR_PEER = -7,     /* another rank is missing or has failed */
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

/* The calling thread's last failure. The text is valid until that thread's next call. */
const char *reprieve_error(void);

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

/* Adds a contiguous tensor to the state, before reprieve_restore(). The caller keeps `data`, which
 * must stay valid until the close. It is read only inside the calls that save. */
reprieve_status reprieve_register(reprieve_run *run, const char *name, void *data,
                                  reprieve_dtype dtype, size_t ndim, const uint64_t *shape);

/* The same, for `size` plain bytes. */
reprieve_status reprieve_register_bytes(reprieve_run *run, const char *name, void *data,
                                        size_t size);

/* Fills the state from the newest whole checkpoint, if there is one. All ranks call it, once,
 * before the first step. After a failure the state's contents are undefined. */
reprieve_status reprieve_restore(reprieve_run *run);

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

/* True once a stop is on its way, so that long work can be cut short. Any thread. */
bool reprieve_stop_pending(const reprieve_run *run);

/* Announces long work with no steps, such as evaluation, and saves first, so that a kill during it
 * loses no step. All ranks call it, between steps. The phase lasts until the next step. */
reprieve_status reprieve_phase(reprieve_run *run, const char *name);

/* Adds a hook that runs once at a stop, after the commit, on the training thread. Hooks run in the
 * order given. The caller keeps `argument`. */
reprieve_status reprieve_on_stop(reprieve_run *run, void (*hook)(void *argument), void *argument);

/* Saves and records an early end: from now on, and after any restart, reprieve_next() gives
 * REPRIEVE_FINISHED. All ranks call it. Inside a reprieve_next() loop it ends the step first. */
reprieve_status reprieve_finish(reprieve_run *run);

/* Saves the steps that are not yet saved, waits for the commit, puts the signal handlers back and
 * frees the run, whatever the result. Leaving a reprieve_next() loop early counts that step as
 * complete. After a stop or a failure that ended the run, nothing is saved. Takes NULL. */
reprieve_status reprieve_close(reprieve_run *run);

/* Frees the run without saving, and reports it as failed: for when the state cannot be trusted.
 * Takes NULL, and leaves reprieve_error() as it is. */
void reprieve_abandon(reprieve_run *run);

/* Steps completed, over all restarts. Any thread, as are the three that follow. */
uint64_t reprieve_completed(const reprieve_run *run);

/* Whether reprieve_restore() found a checkpoint. */
bool reprieve_resumed(const reprieve_run *run);
uint32_t reprieve_rank(const reprieve_run *run);
uint32_t reprieve_world_size(const reprieve_run *run);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
