/* Memory for direct I/O: on huge pages where it is large, and hidden from forked children, whose
 * copy-on-write would slow the next save. */
#ifndef RP_BUFFER_H
#define RP_BUFFER_H

#include "gpu/transfer.h"

typedef struct {
    char *bytes;
    size_t size;
    const rp_gpu *pinned_for;
} rp_buffer;

/* Makes it at least this large. It loses its contents if it grows, and is empty after a failure. */
reprieve_status rp_buffer_ensure(rp_buffer *buffer, size_t size);
/* Takes NULL for no device, which must otherwise outlive the buffer. */
void rp_buffer_pin(rp_buffer *buffer, const rp_gpu *gpu);
void rp_buffer_release(rp_buffer *buffer);

#endif
