/* Moves a file's data between device memory and the host. This header needs none of CUDA's. */
#ifndef RP_TRANSFER_H
#define RP_TRANSFER_H

#include "base/error.h"

#define RP_TRANSFER_CHUNK UINT64_C(1048576)
#define RP_TRANSFER_CHUNKS_MAX 4 /* in one call */

typedef struct {
    char *data;
    uint64_t offset; /* in the file's data */
    uint64_t size;
} rp_extent;

/* lanes.c: what a run keeps on its device. Only the training thread makes these calls, except that
 * any may pin. */
typedef struct rp_gpu rp_gpu;

/* Makes `*gpu` if it is NULL, and proves it with a small transfer. Transfers come after the work
 * that is queued on `stream`. */
reprieve_status rp_gpu_use(rp_gpu **gpu, int device, void *stream);
void rp_gpu_free(rp_gpu *gpu);

/* Fails for memory on another device. */
reprieve_status rp_gpu_holds(rp_gpu *gpu, const void *data, bool *on_device);
/* Before a save. The stream may be copying into state in pinned memory, so if there is any, this
 * waits for it. A snapshot will count `spared` bytes of the device as taken. */
reprieve_status rp_gpu_prepare(rp_gpu *gpu, uint64_t spared);
/* Whether a snapshot of that size leaves the job as much again. */
bool rp_gpu_has_room(const rp_gpu *gpu, uint64_t size);

/* Memory that cannot be pinned still works, more slowly. What cannot be unpinned must stay mapped.
 */
bool rp_gpu_pin(const rp_gpu *gpu, void *bytes, size_t size);
bool rp_gpu_unpin(const rp_gpu *gpu, void *bytes);

/* image.c: the device's part of one file. */
typedef struct rp_image rp_image;

/* On the training thread. The extents are in the file's order, and not empty. With `snapshot`, it
 * tries to queue a copy of them all into spare device memory. */
reprieve_status rp_image_new(rp_image **image, rp_gpu *gpu, const rp_extent *extents, size_t count,
                             bool snapshot);
/* If not, the tensors must stay as they are until the last fetch. */
bool rp_image_is_snapshot(const rp_image *image);

/* From here on, any thread. Each moves `size` bytes from the start of `chunk`, of which the first
 * and the last chunk must have extents, and gives the checksums of the whole chunks among them. A
 * fetch gives zeros where there is no extent. */
reprieve_status rp_image_fetch(rp_image *image, uint64_t chunk, size_t size, char *bytes,
                               uint32_t crcs[RP_TRANSFER_CHUNKS_MAX]);
reprieve_status rp_image_deliver(rp_image *image, uint64_t chunk, size_t size, const char *bytes,
                                 uint32_t crcs[RP_TRANSFER_CHUNKS_MAX]);
void rp_image_free(rp_image *image);

#endif
