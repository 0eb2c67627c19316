/* Where each byte of a file's data lives in the program's memory. */
#ifndef RP_LAYOUT_H
#define RP_LAYOUT_H

#include <sys/param.h>

#include "store/tensor.h"

/* The data has a checksum for each chunk, and goes to and from the disk a span at a time. */
#define RP_CHUNK (UINT64_C(1) << 20)
#define RP_SPAN (4 * RP_CHUNK)

typedef struct {
    char *data;
    uint64_t offset;
    uint64_t size;
} rp_extent;

/* The extents are in the file's order, and cover `size` bytes with no gap. */
typedef struct {
    rp_extent *extents;
    size_t count;
    uint64_t size;
} rp_layout;

static inline uint64_t rp_pieces(uint64_t size, uint64_t piece)
{
    return size / piece + (size % piece != 0);
}

static inline uint64_t rp_round_up(uint64_t size, uint64_t piece)
{
    return rp_pieces(size, piece) * piece;
}

/* The layout that a save gives. The caller frees the extents. */
reprieve_status rp_layout_of(rp_layout *layout, const rp_state *state);

/* The layout of a stored file, whose header this parses. _MISMATCH, naming the differences, if it
 * holds other tensors than `state`; _DAMAGED if it makes no sense. The caller frees the extents. */
reprieve_status rp_layout_match(rp_layout *layout, const rp_state *state, const char *header,
                                size_t header_size, uint64_t data_size, const char *path);

/* Copy a chunk from the tensors to `bytes`, and back. Each gives the chunk's checksum. */
uint32_t rp_layout_gather(const rp_layout *layout, uint64_t chunk, char *bytes);
uint32_t rp_layout_scatter(const rp_layout *layout, uint64_t chunk, char *bytes);

#endif
