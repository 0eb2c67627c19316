/* What the double of CUDA's driver exports beyond the driver's own calls.
 *
 * It reads these variables:
 *   DOUBLE_CUDA_DEVICES     how many GPUs there are; 1 by default
 *   DOUBLE_CUDA_MEMORY      bytes on each; 4 GiB by default
 *   DOUBLE_CUDA_VERSION     the driver's version, such as 11080; the header's by default
 *   DOUBLE_CUDA_LOAD_ERROR  a CUresult with which cuLibraryLoadData() fails */
#ifndef TESTS_DOUBLE_H
#define TESTS_DOUBLE_H

#include <stddef.h>

#pragma GCC visibility push(default)
#include <cuda.h>

/* Where the host can reach these bytes, or NULL unless one device or pinned block holds them. */
void *double_translate(CUdeviceptr address, size_t size);

/* Queues a function that stands for a kernel: it may block, and may call the driver. Like any work,
 * it is dropped once the context has failed. */
CUresult double_enqueue(CUstream stream, CUhostFn function, void *data);

void double_set_memory(size_t bytes_on_each_device);

size_t double_library_loads(void);
/* Calls that waited for a whole device, such as cuCtxSynchronize() and cuMemFree(). */
size_t double_device_syncs(void);
/* Held now, on all devices. */
size_t double_bytes_allocated(void);
size_t double_bytes_pinned(void);
#pragma GCC visibility pop

#endif
