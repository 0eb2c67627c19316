/* Moves tensors into, or out of, the image of a stretch of a file, and takes each chunk's CRC32C.
 *
 * A block has one tile of the image, and its threads take 16-byte words in turn. A CRC is linear,
 * so each thread can take that of its own words, with zeros for the others', and the results are
 * xored. Bytes that belong to no tensor count as zeros. */
#ifndef RP_PACK_H
#define RP_PACK_H

#include <stdalign.h>

#include "kernel.h"

#define RP_PACK_CHUNK (UINT64_C(1) << 20)
#define RP_PACK_THREADS 256
#define RP_PACK_WORD 16
#define RP_PACK_ROW (RP_PACK_THREADS * RP_PACK_WORD)
#define RP_PACK_TILES 4 /* in a chunk */
#define RP_PACK_TILE (RP_PACK_CHUNK / RP_PACK_TILES)
#define RP_CRC_POLYNOMIAL UINT32_C(0x82f63b78)

typedef struct {
    uint64_t address;
    uint64_t offset; /* in the image */
    uint64_t size;   /* never 0 */
} rp_pack_extent;

/* Remainders are in the CRC's own bit order, in which the highest bit is x to the 0. */
typedef struct {
    uint32_t next_row[4][256]; /* each byte of a remainder, times x to the bits in a row */
    uint32_t to_row_end[RP_PACK_THREADS];
    uint32_t to_chunk_end[RP_PACK_TILES];
    uint32_t next_lane; /* x to the 32 */
} rp_pack_tables;

/* The kernel's one argument. Its grid has RP_PACK_TILES blocks for each chunk. */
typedef struct {
    uint64_t extents; /* in the order of their offsets */
    uint64_t extent_count;
    uint64_t tables;
    uint64_t window;       /* where the first chunk lies in device memory */
    uint64_t first_chunk;  /* and which of the image's it is */
    uint64_t remainders;   /* one for each chunk, zeroed before the launch */
    uint32_t into_tensors; /* else out of them */
} rp_pack_job;

typedef struct {
    alignas(RP_PACK_WORD) uint32_t lanes[4];
} rp_pack_word;

RP_KERNEL_CODE uint32_t rp_crc_multiply(uint32_t one, uint32_t other)
{
    uint32_t product = 0;
    for (int bit = 31; bit >= 0; bit--) {
        product ^= other & (0 - (one >> bit & 1));
        other = other >> 1 ^ (RP_CRC_POLYNOMIAL & (0 - (other & 1)));
    }
    return product;
}

/* The first extent from `low` on that ends after `offset`, or the count. */
RP_KERNEL_CODE uint64_t rp_pack_seek(const rp_pack_extent *extents, uint64_t low, uint64_t high,
                                     uint64_t offset)
{
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (extents[middle].offset + extents[middle].size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A word within one tensor, in the widest accesses that its address allows. */
RP_KERNEL_CODE void rp_pack_move(rp_pack_word *word, uint64_t address, bool into_tensor)
{
    if (address % RP_PACK_WORD == 0) {
        if (into_tensor)
            *RP_AT(rp_pack_word, address) = *word;
        else
            *word = *RP_AT(rp_pack_word, address);
        return;
    }
    for (int lane = 0; lane < 4; lane++, address += 4) {
        uint32_t value = word->lanes[lane];
        if (address % 4 == 0 && into_tensor) {
            *RP_AT(uint32_t, address) = value;
        } else if (address % 4 == 0) {
            value = *RP_AT(uint32_t, address);
        } else if (address % 2 == 0 && !into_tensor) {
            value = *RP_AT(uint16_t, address) | (uint32_t)*RP_AT(uint16_t, address + 2) << 16;
        } else {
            for (int byte = 0; byte < 4; byte++)
                if (into_tensor)
                    *RP_AT(uint8_t, address + byte) = (uint8_t)(value >> 8 * byte);
                else
                    value |= (uint32_t)*RP_AT(uint8_t, address + byte) << 8 * byte;
        }
        word->lanes[lane] = value;
    }
}

/* A word that crosses the edge of a tensor. */
RP_KERNEL_CODE void rp_pack_move_bytes(rp_pack_word *word, const rp_pack_extent *extent,
                                       const rp_pack_extent *end, uint64_t offset,
                                       bool into_tensors)
{
    for (int lane = 0; lane < 4; lane++)
        for (int byte = 0; byte < 4; byte++, offset++) {
            while (extent < end && extent->offset + extent->size <= offset)
                extent++;
            if (extent == end || offset < extent->offset)
                continue;
            uint8_t *place = RP_AT(uint8_t, extent->address + (offset - extent->offset));
            if (into_tensors)
                *place = (uint8_t)(word->lanes[lane] >> 8 * byte);
            else
                word->lanes[lane] |= (uint32_t)*place << 8 * byte;
        }
}

RP_KERNEL_CODE uint32_t rp_pack_advance(const uint32_t next_row[4][256], uint32_t remainder)
{
    return next_row[0][remainder & 255] ^ next_row[1][remainder >> 8 & 255] ^
           next_row[2][remainder >> 16 & 255] ^ next_row[3][remainder >> 24];
}

/* One thread's work. Gives what it adds to the remainder of chunk `block / RP_PACK_TILES`.
 * `next_row` is the table's, in faster memory. */
RP_KERNEL_CODE uint32_t rp_pack_thread(const rp_pack_job *job, const uint32_t next_row[4][256],
                                       uint32_t block, uint32_t thread)
{
    const rp_pack_extent *extents = RP_AT(const rp_pack_extent, job->extents);
    uint64_t start = job->first_chunk * RP_PACK_CHUNK;
    uint64_t tile = start + block * RP_PACK_TILE;
    uint64_t index = rp_pack_seek(extents, 0, job->extent_count, tile);
    uint64_t last = rp_pack_seek(extents, index, job->extent_count, tile + RP_PACK_TILE);
    rp_pack_extent extent = {0, 0, 0};
    rp_pack_word remainders = {{0, 0, 0, 0}};

    for (uint64_t at = tile + thread * RP_PACK_WORD; at < tile + RP_PACK_TILE; at += RP_PACK_ROW) {
        if (extent.offset + extent.size <= at &&
            (index = rp_pack_seek(extents, index, last, at)) < job->extent_count)
            extent = extents[index];
        rp_pack_word *slot = RP_AT(rp_pack_word, job->window + (at - start));
        rp_pack_word word = {{0, 0, 0, 0}};
        if (job->into_tensors)
            word = *slot;
        if (extent.offset <= at && at + RP_PACK_WORD <= extent.offset + extent.size)
            rp_pack_move(&word, extent.address + (at - extent.offset), job->into_tensors);
        else
            rp_pack_move_bytes(&word, extents + index, extents + job->extent_count, at,
                               job->into_tensors);
        if (!job->into_tensors)
            *slot = word;
        for (int lane = 0; lane < 4; lane++)
            remainders.lanes[lane] =
                rp_pack_advance(next_row, remainders.lanes[lane]) ^ word.lanes[lane];
    }

    const rp_pack_tables *tables = RP_AT(const rp_pack_tables, job->tables);
    uint32_t sum = remainders.lanes[0];
    for (int lane = 1; lane < 4; lane++)
        sum = rp_crc_multiply(sum, tables->next_lane) ^ remainders.lanes[lane];
    return rp_crc_multiply(rp_crc_multiply(sum, tables->to_row_end[thread]),
                           tables->to_chunk_end[block % RP_PACK_TILES]);
}

/* The rest runs on the host. */

static inline uint32_t rp_crc_power(uint64_t bytes)
{
    uint32_t power = UINT32_C(1) << 31;
    for (uint32_t square = power >> 8; bytes; bytes /= 2, square = rp_crc_multiply(square, square))
        if (bytes % 2)
            power = rp_crc_multiply(power, square);
    return power;
}

static inline void rp_pack_fill_tables(rp_pack_tables *tables)
{
    uint32_t row = rp_crc_power(RP_PACK_ROW);
    for (int byte = 0; byte < 4; byte++)
        for (uint32_t value = 0; value < 256; value++)
            tables->next_row[byte][value] = rp_crc_multiply(value << 8 * byte, row);
    /* The 4 are the CRC's own shift by its width. */
    for (int thread = 0; thread < RP_PACK_THREADS; thread++)
        tables->to_row_end[thread] =
            rp_crc_power((RP_PACK_THREADS - 1 - thread) * RP_PACK_WORD + 4);
    for (int tile = 0; tile < RP_PACK_TILES; tile++)
        tables->to_chunk_end[tile] = rp_crc_power((RP_PACK_TILES - 1 - tile) * RP_PACK_TILE);
    tables->next_lane = rp_crc_power(4);
}

/* The CRC32C of a whole chunk, which starts from all ones and is inverted. */
static inline uint32_t rp_pack_crc(uint32_t remainder)
{
    return ~(remainder ^ rp_crc_multiply(UINT32_MAX, rp_crc_power(RP_PACK_CHUNK)));
}

#endif
