/* One save of one rank's file. The caller copies, while a background thread writes.
 *
 * For a snapshot the buffer is the file's image, and spans are written as soon as they are copied.
 * For a stream it holds the header, the first span, and a slot for each writing thread, which does
 * its own copying. Either way the first span is written last, together with the header. */
#ifndef RP_SAVE_H
#define RP_SAVE_H

#include "store/shard.h"

typedef struct rp_save rp_save;

typedef enum {
    RP_SNAPSHOT,
    RP_STREAM,
    RP_DETACHED_STREAM, /* from a copy in spare device memory, so that the caller need not wait */
} rp_save_way;

size_t rp_save_buffer_size(const rp_state *state, rp_save_way way);

reprieve_status rp_save_new(rp_save **save, const rp_state *state, char *buffer, rp_save_way way,
                            const char *folder, uint32_t rank);
void rp_save_free(rp_save *save);

/* The caller's part. Returns when nothing needs the state any more. */
void rp_save_copy(rp_save *save, const rp_state *state);

/* The background's part, which runs beside that. Leaves no file if it fails. */
reprieve_status rp_save_write(rp_save *save, rp_shard *shard);

#endif
