/* One rank's file in a checkpoint. */
#ifndef RP_SHARD_H
#define RP_SHARD_H

#include "store/buffer.h"
#include "store/layout.h"

/* What the manifest says of the file. The data's checksums are in the file's header, so this stays
 * small enough for a message, and still vouches for every byte. */
typedef struct {
    uint64_t size;
    uint32_t header_crc;
} rp_shard;

typedef struct rp_shard_file rp_shard_file;

/* Memory for reads, which grows as needed. It keeps a chunk that was read alone, since a reader of
 * many small tensors, one by one, would otherwise read and check that again for each. */
typedef struct {
    rp_buffer buffer;
    const rp_shard_file *file; /* whose chunk it holds, or NULL */
    uint64_t chunk;
} rp_scratch;

/* Reads and checks the header. Here and below, REPRIEVE_ERR_DAMAGED says that the file is missing,
 * cut or altered, and _SYSTEM that it could not be read just now. */
reprieve_status rp_shard_open(rp_shard_file **file, const char *folder, uint32_t rank,
                              const rp_shard *shard);
void rp_shard_close(rp_shard_file *file);
/* Gives up its descriptor until the next read. */
void rp_shard_rest(rp_shard_file *file);

const rp_state *rp_shard_index(const rp_shard_file *file);
uint64_t rp_shard_data_size(const rp_shard_file *file);

/* Fills the layout's extents, and checks every chunk that they touch. The file must stay open
 * for as long as `scratch` serves reads. */
reprieve_status rp_shard_read(rp_shard_file *file, const rp_layout *layout, rp_scratch *scratch);
/* Only checks the chunks that a stretch of the data touches. */
reprieve_status rp_shard_check(rp_shard_file *file, uint64_t offset, uint64_t size,
                               rp_scratch *scratch);

#endif
