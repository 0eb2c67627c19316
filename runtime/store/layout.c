#include "store/layout.h"

#include <stdlib.h>

#include "store/copy.h"
#include "store/files.h"

reprieve_status rp_layout_of(rp_layout *layout, const rp_state *state, bool on_gpu)
{
    *layout = (rp_layout){.size = state->size};
    for (int width = 0; width < RP_WIDTHS; width++) {
        if (!state->widths[width].size)
            continue;
        RP_EACH_TENSOR(tensor, state)
            if (tensor->width == width && tensor->size && !!tensor->spec.gpu == on_gpu &&
                !rp_layout_add(layout, (rp_extent){tensor->spec.data,
                                                   rp_state_offset(state, tensor), tensor->size}))
                return rp_fail_memory();
    }
    return REPRIEVE_OK;
}

bool rp_layout_add(rp_layout *layout, rp_extent extent)
{
    if (layout->count == layout->capacity) {
        size_t capacity = 2 * layout->capacity + 16;
        rp_extent *extents = reallocarray(layout->extents, capacity, sizeof *extents);
        if (!extents)
            return false;
        layout->extents = extents;
        layout->capacity = capacity;
    }
    layout->extents[layout->count++] = extent;
    return true;
}

static int by_offset(const void *left, const void *right)
{
    return RP_COMPARE(((const rp_extent *)left)->offset, ((const rp_extent *)right)->offset);
}

void rp_layout_sort(rp_layout *layout)
{
    if (layout->count)
        qsort(layout->extents, layout->count, sizeof(rp_extent), by_offset);
}

static size_t first_ending_after(const rp_layout *layout, uint64_t offset)
{
    size_t low = 0;
    size_t high = layout->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (layout->extents[middle].offset + layout->extents[middle].size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool rp_layout_touches(const rp_layout *layout, uint64_t chunk)
{
    size_t i = first_ending_after(layout, chunk * RP_CHUNK);
    return i < layout->count && layout->extents[i].offset < (chunk + 1) * RP_CHUNK;
}

rp_chunks rp_layout_narrow(const rp_layout *layout, rp_chunks chunks)
{
    while (chunks.first < chunks.end && !rp_layout_touches(layout, chunks.first))
        chunks.first++;
    while (chunks.first < chunks.end && !rp_layout_touches(layout, chunks.end - 1))
        chunks.end--;
    return chunks;
}

static uint32_t move_chunk(const rp_layout *layout, uint64_t chunk, char *bytes, bool to_tensors)
{
    uint64_t at = chunk * RP_CHUNK;
    uint64_t end = MIN(at + RP_CHUNK, layout->size);
    uint32_t crc = 0;
    size_t i = first_ending_after(layout, at);
    for (size_t size; at < end; bytes += size, at += size) {
        uint64_t next = i < layout->count ? MIN(layout->extents[i].offset, end) : end;
        if (at < next) {
            size = next - at;
            crc = rp_crc(crc, bytes, size);
            continue;
        }
        const rp_extent *extent = &layout->extents[i++];
        size = MIN(extent->offset + extent->size, end) - at;
        char *data = extent->data + (at - extent->offset);
        crc = to_tensors ? rp_copy_with_crc(crc, data, bytes, size)
                         : rp_copy_with_crc(crc, bytes, data, size);
    }
    rp_copy_fence();
    return crc;
}

uint32_t rp_layout_gather(const rp_layout *layout, uint64_t chunk, char *bytes)
{
    return move_chunk(layout, chunk, bytes, false);
}

uint32_t rp_layout_scatter(const rp_layout *layout, uint64_t chunk, char *bytes)
{
    return move_chunk(layout, chunk, bytes, true);
}
