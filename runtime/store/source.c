#include "store/source.h"

#include <stdlib.h>

#include "store/header.h"

/* More is copied faster by the threads of an ordinary snapshot. */
#define HOST_COPY_MAX (UINT64_C(64) << 20)

bool rp_source_could_detach(const rp_state *state, uint64_t memory)
{
    return state->gpu && memory && state->size - state->size_on_gpu <= MIN(memory, HOST_COPY_MAX) &&
           rp_gpu_has_room(state->gpu, state->size);
}

static void copy_host_part(rp_source *source)
{
    char *at = source->host_copy;
    for (size_t i = 0; i < source->host.count; i++) {
        rp_extent *extent = &source->host.extents[i];
        extent->data = memcpy(at, extent->data, extent->size);
        at += extent->size;
    }
}

reprieve_status rp_source_open(rp_source *source, const rp_state *state, bool detach)
{
    *source = (rp_source){0};
    reprieve_status status = rp_layout_of(&source->host, state, false);
    if (status || !state->gpu || (status = rp_layout_of(&source->device, state, true)))
        return status;
    if (detach)
        source->host_copy = malloc(state->size - state->size_on_gpu + 1);
    status = rp_image_new(&source->image, state->gpu, source->device.extents, source->device.count,
                          source->host_copy);
    if (rp_source_is_detached(source))
        copy_host_part(source);
    return status;
}

bool rp_source_is_detached(const rp_source *source)
{
    return rp_image_is_snapshot(source->image);
}

/* The device's bytes come first, with zeros for the host's, which are then laid over them. */
reprieve_status rp_source_copy(rp_source *source, uint64_t span, char *bytes, char *header)
{
    uint64_t size = source->host.size;
    uint64_t first = span * (RP_SPAN / RP_CHUNK);
    rp_chunks all = {first, MIN(first + RP_SPAN / RP_CHUNK, rp_pieces(size, RP_CHUNK))};
    rp_chunks fetched = rp_layout_narrow(&source->device, all);
    uint32_t crcs[RP_TRANSFER_CHUNKS_MAX];
    if (fetched.first < fetched.end) {
        reprieve_status status =
            rp_image_fetch(source->image, fetched.first, rp_chunks_size(fetched, size),
                           bytes + (fetched.first - first) * RP_CHUNK, crcs);
        if (status)
            return status;
    }
    for (uint64_t chunk = first; chunk < all.end; chunk++, bytes += RP_CHUNK) {
        bool only_device = chunk >= fetched.first && chunk < fetched.end &&
                           (chunk + 1) * RP_CHUNK <= size &&
                           !rp_layout_touches(&source->host, chunk);
        rp_header_set_crc(header, chunk,
                          only_device ? crcs[chunk - fetched.first]
                                      : rp_layout_gather(&source->host, chunk, bytes));
    }
    return REPRIEVE_OK;
}

void rp_source_close(rp_source *source)
{
    rp_image_free(source->image);
    free(source->host_copy);
    free(source->host.extents);
    free(source->device.extents);
    *source = (rp_source){0};
}
