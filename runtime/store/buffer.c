#include "store/buffer.h"

#include <sys/mman.h>

#include "store/layout.h"

#define HUGE_PAGE (2 << 20)

reprieve_status rp_buffer_ensure(rp_buffer *buffer, size_t size)
{
    if (size <= buffer->size)
        return REPRIEVE_OK;
    rp_buffer_release(buffer);
    if (size > HUGE_PAGE)
        size = rp_round_up(size, HUGE_PAGE);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return rp_fail(REPRIEVE_ERR_SYSTEM,
                       "out of memory for a buffer of %zu bytes; give the job more memory", size);
    madvise(bytes, size, MADV_HUGEPAGE);
    madvise(bytes, size, MADV_DONTFORK);
    madvise(bytes, size, MADV_DONTDUMP);
    *buffer = (rp_buffer){bytes, size, NULL};
    return REPRIEVE_OK;
}

void rp_buffer_pin(rp_buffer *buffer, const rp_gpu *gpu)
{
    if (gpu && !buffer->pinned_for && rp_gpu_pin(gpu, buffer->bytes, buffer->size))
        buffer->pinned_for = gpu;
}

void rp_buffer_release(rp_buffer *buffer)
{
    if (buffer->bytes && (!buffer->pinned_for || rp_gpu_unpin(buffer->pinned_for, buffer->bytes)))
        munmap(buffer->bytes, buffer->size);
    *buffer = (rp_buffer){0};
}
