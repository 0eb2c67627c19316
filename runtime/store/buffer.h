/* Memory for direct I/O: on huge pages where it is large, and hidden from forked children, whose
 * copy-on-write would slow the next save. */
#ifndef RP_BUFFER_H
#define RP_BUFFER_H

#include "base/error.h"

typedef struct {
    char *bytes;
    size_t size;
} rp_buffer;

/* Makes it at least this large. It loses its contents if it grows, and is empty after a failure. */
reprieve_status rp_buffer_ensure(rp_buffer *buffer, size_t size);
void rp_buffer_release(rp_buffer *buffer);

#endif
