/* Where each byte of a file's data lives in the program's memory. */
#ifndef RP_LAYOUT_H
#define RP_LAYOUT_H

#include <sys/param.h>

#include "store/tensor.h"

/* The data has a checksum for each chunk, and goes to and from the disk a span at a time. */
#define RP_CHUNK RP_TRANSFER_CHUNK
#define RP_SPAN (RP_TRANSFER_CHUNKS_MAX * RP_CHUNK)

/* The extents are in the file's order. They may leave gaps in the `size` bytes. */
typedef struct rp_layout {
    rp_extent *extents;
    size_t count;
    size_t capacity;
    uint64_t size;
    rp_gpu *gpu;                    /* for a load: if not NULL, ... */
    const struct rp_layout *on_gpu; /* ... these further extents are in its memory */
} rp_layout;

typedef struct {
    uint64_t first;
    uint64_t end;
} rp_chunks;

static inline uint64_t rp_pieces(uint64_t size, uint64_t piece)
{
    return size / piece + (size % piece != 0);
}

static inline uint64_t rp_round_up(uint64_t size, uint64_t piece)
{
    return rp_pieces(size, piece) * piece;
}

static inline size_t rp_chunks_size(rp_chunks chunks, uint64_t data_size)
{
    return MIN(chunks.end * RP_CHUNK, data_size) - chunks.first * RP_CHUNK;
}

/* The layout that a save gives, of the device's tensors or the host's. The caller frees the
 * extents. */
reprieve_status rp_layout_of(rp_layout *layout, const rp_state *state, bool on_gpu);

/* Adds an extent to a layout that started zeroed. Sort it before use. False if memory is short. */
bool rp_layout_add(rp_layout *layout, rp_extent extent);
void rp_layout_sort(rp_layout *layout);
bool rp_layout_touches(const rp_layout *layout, uint64_t chunk);
/* Leaves out the chunks at either end that it does not touch. */
rp_chunks rp_layout_narrow(const rp_layout *layout, rp_chunks chunks);

/* Copy a chunk from the tensors to `bytes`, and back. Each gives the chunk's checksum. */
uint32_t rp_layout_gather(const rp_layout *layout, uint64_t chunk, char *bytes);
uint32_t rp_layout_scatter(const rp_layout *layout, uint64_t chunk, char *bytes);

#endif
