/* The kernels' logic is plain C that nvcc and the host compiler both take, so that tests run the
 * real arithmetic with no GPU. */
#ifndef RP_KERNEL_H
#define RP_KERNEL_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define RP_KERNEL_CODE static __host__ __device__ __forceinline__
#else
#define RP_KERNEL_CODE static inline
#endif

/* Every device address is used through this, which a double of the driver defines for itself. */
#ifndef RP_AT
#define RP_AT(type, address) ((type *)(uintptr_t)(address)) /* NOLINT */
#endif

#endif
