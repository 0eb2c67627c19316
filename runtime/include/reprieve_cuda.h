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

/* State in device memory. */

/* From now on, the calls that register, and reprieve_want() within the run's restore, also take
 * pointers into that device's memory. A save takes them as they are after the work queued on
 * `stream` so far, and later work there may change them. A restore has filled them when it returns.
 * The caller keeps the stream until the close, or until it gives another of the same context. For
 * the training thread, also within its hooks. The first call takes 16 MiB of device memory. */
reprieve_status reprieve_use_stream(reprieve_run *run, int device, void *stream);

/* Agreement over NCCL. */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
