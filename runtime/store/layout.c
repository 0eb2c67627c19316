#include "store/layout.h"

#include <stdlib.h>

#include "store/copy.h"

reprieve_status rp_layout_of(rp_layout *layout, const rp_state *state)
{
    size_t next[RP_WIDTHS];
    size_t count = 0;
    for (int width = 0; width < RP_WIDTHS; width++) {
        next[width] = count;
        count += state->widths[width].count;
    }
    *layout = (rp_layout){malloc((count + 1) * sizeof(rp_extent)), count, state->size};
    if (!layout->extents)
        return rp_fail_memory();
    for (const rp_tensor *tensor = state->tensors; tensor; tensor = tensor->hh.next)
        layout->extents[next[tensor->width]++] =
            (rp_extent){tensor->data, rp_state_offset(state, tensor), tensor->size};
    return REPRIEVE_OK;
}

static const rp_extent *extent_holding(const rp_layout *layout, uint64_t offset)
{
    size_t low = 0;
    size_t high = layout->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (layout->extents[middle].offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return &layout->extents[low];
}

static uint32_t move_chunk(const rp_layout *layout, uint64_t chunk, char *bytes, bool to_tensors)
{
    uint64_t at = chunk * RP_CHUNK;
    uint64_t end = MIN(at + RP_CHUNK, layout->size);
    uint32_t crc = 0;
    for (const rp_extent *extent = extent_holding(layout, at); at < end; extent++) {
        size_t size = MIN(extent->offset + extent->size, end) - at;
        if (!size)
            continue;
        char *data = extent->data + (at - extent->offset);
        crc = to_tensors ? rp_copy_with_crc(crc, data, bytes, size)
                         : rp_copy_with_crc(crc, bytes, data, size);
        bytes += size;
        at += size;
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
