/* The start of a shard: its length word, the safetensors header, and spaces up to a block's edge.
 * docs/format.md describes it. */
#ifndef RP_HEADER_H
#define RP_HEADER_H

#include "store/tensor.h"

#define RP_METADATA_KEY "__metadata__"
#define RP_HEADER_MAX 100000000 /* what the safetensors library will open */
#define RP_LENGTH_WORD 8

/* Room for a name with every byte escaped, and the longest shapes. */
#define RP_TEXTS_MAX (6 * RP_NAME_MAX + 3 * 21 * RP_DIMENSIONS_MAX + 64)

/* The fixed texts, which the parser expects byte for byte. */
#define RP_PLACEMENTS_OPENING "\",\"reprieve.placement\":\""
#define RP_METADATA_CLOSING "\"}"
#define RP_BEFORE_DTYPE ":{\"dtype\":\""
#define RP_BEFORE_SHAPE "\",\"shape\":["
#define RP_BEFORE_OFFSETS "],\"data_offsets\":["
#define RP_ENTRY_CLOSING "]}"

/* Renders the tensor's texts, and points it at them. False if its name is not UTF-8. */
bool rp_header_describe(rp_tensor *tensor, char texts[RP_TEXTS_MAX]);

size_t rp_header_size_for(size_t tensors, size_t texts_length, uint64_t data_size);
size_t rp_header_size(const rp_state *state);

/* Writes all of the header but the chunks' checksums, which other threads may set meanwhile. */
void rp_header_render(char *header, const rp_state *state);
void rp_header_set_crc(char *header, uint64_t chunk, uint32_t crc);

/* The size that a header's length word claims. */
uint64_t rp_header_claimed_size(const char *header);
/* Whether it has a checksum for each chunk of `data_size` bytes. The two calls below need that. */
bool rp_header_covers(const char *header, size_t size, uint64_t data_size);
bool rp_header_has_crc(const char *header, uint64_t chunk, uint32_t crc);
size_t rp_header_end_of_crcs(uint64_t data_size);

/* parse.c: adds a header's tensors to an empty index. _DAMAGED unless they cover the data. */
reprieve_status rp_header_parse(const char *header, size_t size, uint64_t data_size,
                                rp_state *index);

#endif
