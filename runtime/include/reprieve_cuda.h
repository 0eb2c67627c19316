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

/* Agreement over NCCL. */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
