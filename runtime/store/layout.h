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

/* The extents are in the file's order. For a load they may leave gaps in the `size` bytes. */
typedef struct {
    rp_extent *extents;
    size_t count;
    size_t capacity;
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

/* Adds an extent to a layout that started zeroed. Sort it before use. False if memory is short. */
bool rp_layout_add(rp_layout *layout, rp_extent extent);
void rp_layout_sort(rp_layout *layout);
bool rp_layout_touches(const rp_layout *layout, uint64_t chunk);

/* Copy a chunk from the tensors to `bytes`, and back. Each gives the chunk's checksum. */
uint32_t rp_layout_gather(const rp_layout *layout, uint64_t chunk, char *bytes);
uint32_t rp_layout_scatter(const rp_layout *layout, uint64_t chunk, char *bytes);

#endif
