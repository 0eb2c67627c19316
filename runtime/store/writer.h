/* Writes one rank's state to its file, in the background where memory allows. For use by one
 * thread at a time. */
#ifndef RP_WRITER_H
#define RP_WRITER_H

#include "store/shard.h"

typedef struct rp_writer rp_writer;

/* Called exactly once for each save, on any thread, when the file is synced or the save has
 * failed. After a failure, rp_error() on that thread has the cause and the file is gone. */
typedef void rp_written_fn(void *context, reprieve_status status, const rp_shard *shard);

rp_writer *rp_writer_new(void); /* NULL if memory is short */
/* Both wait for the save in progress. The second takes NULL. */
void rp_writer_settle(rp_writer *writer);
void rp_writer_free(rp_writer *writer);

/* Starts to fault in the snapshot buffer, if the state fits in `memory` bytes, and returns. */
void rp_writer_reserve(rp_writer *writer, const rp_state *state, uint64_t memory);

/* Waits for this writer's previous save, then starts one into `folder`, which is created if its
 * parent exists. Returns once the state may change. State larger than `memory` streams through a
 * small ring, so 0 suits a last save. */
void rp_writer_save(rp_writer *writer, const rp_state *state, const char *folder, uint32_t rank,
                    uint64_t memory, rp_written_fn *written, void *context);

/* The bytes that this process could still take, within its control group and its node. */
uint64_t rp_memory_headroom(void);

#endif
