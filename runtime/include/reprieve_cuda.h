/* Reprieve on NVIDIA GPUs. The driver is opened when it is first needed, and this header needs
 * none of CUDA's.
 *
 * A `stream` is a CUstream or a cudaStream_t. NULL and the other special handles stand for that
 * stream of the caller's context if it is on `device`, and else of that device's primary context.
 * Every call works from any thread and leaves its context as it was. In a child that was forked
 * after CUDA's first use, they fail. */
#ifndef REPRIEVE_CUDA_H
#define REPRIEVE_CUDA_H

#include "reprieve.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* REPRIEVE_OK if there is a driver that can be used, and otherwise says what is missing. */
reprieve_status reprieve_cuda_check(void);

/* Futures and callbacks. */

/* The three calls here that take a stream refuse one that is being captured into a graph, and fail
 * if its context has already failed. None holds up the stream's later work. As `device` they also
 * take this: that of the caller's context, or device 0 if it has none. */
#define REPRIEVE_CURRENT_DEVICE (-1)

/* `status` is REPRIEVE_OK, or REPRIEVE_ERR_GPU with the cause in reprieve_error(). */
typedef void reprieve_stream_callback(void *stream, reprieve_status status, void *argument);

/* Runs `callback` once, after the work that is on the stream now; or never, if this call fails or
 * the process exits first. Callbacks run one at a time, each stream's in order, on a thread of ours
 * with the stream's context current. They may call CUDA and wait for futures, but not for other
 * callbacks. The caller keeps `argument`. */
reprieve_status reprieve_cuda_add_callback(int device, void *stream,
                                           reprieve_stream_callback *callback, void *argument);

/* Its first result is final. Any number of threads may use one at once, until it is freed. */
typedef struct reprieve_future reprieve_future;

/* Gives a future for the work that is on the stream now, or NULL on failure. The caller frees it,
 * and keeps the context alive until it has ended. */
reprieve_status reprieve_cuda_done(int device, void *stream, reprieve_future **future);

/* Asks the driver, and gives REPRIEVE_OK, _WAITING, _CANCELLED, or _ERR_GPU if the work failed. */
reprieve_status reprieve_future_poll(reprieve_future *future);

/* The same, but gives REPRIEVE_WAITING only after `timeout_ms`. It leaves the asking to our thread,
 * so a driver that is stuck cannot make it late. */
reprieve_status reprieve_future_wait(reprieve_future *future, int64_t timeout_ms);

/* Drops the result, not the work, and wakes those who wait. False if a result came first. */
bool reprieve_future_cancel(reprieve_future *future);

/* Gives a descriptor that is readable once the future has ended, in whatever way. The future keeps
 * it: do not read or close it, and take it out of the event loop before the free. */
reprieve_status reprieve_future_fd(reprieve_future *future, int *fd);

/* The stream that was given, which the future does not keep alive. */
void *reprieve_future_stream(const reprieve_future *future);

/* Never waits, even if the work is pending. No other thread may be using it. Takes NULL. */
void reprieve_future_free(reprieve_future *future);

/* Queues a copy between host and device memory, in any direction. The caller keeps both sides valid
 * until the stream has passed it. With host memory that is not pinned, the driver may wait. */
reprieve_status reprieve_cuda_copy(int device, void *stream, void *to, const void *from,
                                   size_t size);

/* State in device memory. */

/* From now on, the calls that register, and reprieve_want() within the run's restore, also take
 * pointers into that device's memory. A save takes them as they are after the work queued on
 * `stream` so far, and later work there may change them. A restore has filled them when it returns.
 * The caller keeps the stream until the close, or until it gives another of the same context. For
 * the training thread, also within its hooks. The first call takes 22 MiB of device memory. */
reprieve_status reprieve_use_stream(reprieve_run *run, int device, void *stream);

/* Says that the program may soon need so much of the device's free memory, which snapshots then
 * leave alone. With UINT64_MAX they take none. For the training thread. */
void reprieve_spare_device_memory(reprieve_run *run, uint64_t bytes);

/* Agreement over NCCL. */

/* Has the ranks agree on saves and stops by a vote, which each step queues on `stream`. All ranks
 * call it alike, before reprieve_restore(). They act on the vote of `lag` steps ago (1 to 8, or 0
 * for 2), so a stop comes within lag + 1 steps, and the host never gets further ahead than that.
 *
 * `comm` is an ncclComm_t that joins all ranks, or NULL for Reprieve to make a small one. It and
 * the stream must stay valid until the close. End steps outside NCCL groups and graph captures.
 *
 * If NCCL reports an error, or the stream is stuck for as long as the hang setting, the run fails
 * on all ranks and the communicator is aborted. After a failure, neither use nor destroy it. */
reprieve_status reprieve_attach_nccl(reprieve_run *run, void *comm, int device, void *stream,
                                     uint32_t lag);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
