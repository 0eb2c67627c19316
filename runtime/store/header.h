/* The start of a shard: its length word, the safetensors header, and spaces up to a block's edge.
 * docs/format.md describes it. */
#ifndef RP_HEADER_H
#define RP_HEADER_H

#include "store/tensor.h"

#define RP_METADATA_KEY "__metadata__"
#define RP_HEADER_MAX 100000000 /* what the safetensors library will open */
#define RP_LENGTH_WORD 8

size_t rp_header_size_for(size_t tensors, size_t entries_length, uint64_t data_size);
size_t rp_header_size(const rp_state *state);

/* Writes all of the header but the chunks' checksums, which other threads may set meanwhile. */
void rp_header_render(char *header, const rp_state *state);
void rp_header_set_crc(char *header, uint64_t chunk, uint32_t crc);

/* The size that a header's length word claims. */
uint64_t rp_header_claimed_size(const char *header);
/* Whether it has a checksum for each chunk of `data_size` bytes. The two calls below need that. */
bool rp_header_covers(const char *header, size_t size, uint64_t data_size);
bool rp_header_has_crc(const char *header, uint64_t chunk, uint32_t crc);
/* Whether saving `state` would give this header, checksums apart. It spares most loads a parse. */
bool rp_header_is_of(const char *header, size_t size, uint64_t data_size, const rp_state *state);

/* Gives the end of the digits. printf would be most of the cost of saving many small tensors. */
char *rp_put_decimal(char *at, uint64_t number);

#endif
