#include "store/box.h"

uint64_t rp_scramble(uint64_t number)
{
    for (int round = 0; round < 2; round++) {
        number = (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
        number ^= number >> 29;
    }
    return number;
}

/* Along each axis the ends of neighbours cancel, so the product is additive over boxes. */
uint64_t rp_box_weight(const rp_tensor *tensor, const uint64_t *offsets, const uint64_t *shape)
{
    uint64_t seed = rp_scramble((uint64_t)tensor->hh.hashv << 8 | tensor->spec.dtype);
    uint64_t weight = seed | 1;
    for (size_t axis = 0; axis < tensor->spec.ndim; axis++) {
        seed = rp_scramble(seed + tensor->spec.whole[axis]);
        uint64_t end = offsets[axis] + shape[axis];
        /* Each even factor costs a bit, so an axis that is not cut gives an odd one. */
        bool at_edge = end == tensor->spec.whole[axis];
        uint64_t high = !end ? 0 : rp_scramble(seed + end) | at_edge;
        uint64_t low = !offsets[axis] ? 0 : !shape[axis] ? high : rp_scramble(seed + offsets[axis]);
        weight *= high - low;
    }
    return weight;
}

bool rp_box_intersect(const rp_spec *one, const rp_spec *other, rp_box *common)
{
    for (size_t axis = 0; axis < one->ndim; axis++) {
        uint64_t begin = MAX(one->offsets[axis], other->offsets[axis]);
        uint64_t end =
            MIN(one->offsets[axis] + one->shape[axis], other->offsets[axis] + other->shape[axis]);
        if (begin >= end)
            return false;
        common->offsets[axis] = begin;
        common->shape[axis] = end - begin;
    }
    return true;
}

static uint64_t byte_within(const rp_spec *part, const uint64_t *position)
{
    uint64_t element = 0;
    for (size_t axis = 0; axis < part->ndim; axis++)
        element = element * part->shape[axis] + position[axis] - part->offsets[axis];
    return element * rp_dtype_size(part->dtype);
}

/* Counts up over the first `axes` axes. False after the last position. */
static bool advance(uint64_t *position, const rp_box *box, size_t axes)
{
    while (axes--) {
        if (++position[axes] < box->offsets[axes] + box->shape[axes])
            return true;
        position[axes] = box->offsets[axes];
    }
    return false;
}

bool rp_box_map(const rp_box *box, const rp_spec *stored, uint64_t file_offset,
                const rp_spec *wanted, rp_layout *layout)
{
    uint64_t run = rp_dtype_size(stored->dtype);
    size_t outer_axes = stored->ndim;
    for (bool contiguous = true; outer_axes && contiguous;) {
        uint64_t length = box->shape[--outer_axes];
        run *= length;
        contiguous = length == stored->shape[outer_axes] && length == wanted->shape[outer_axes];
    }
    uint64_t position[RP_DIMENSIONS_MAX] = {0};
    memcpy(position, box->offsets, stored->ndim * sizeof *position);
    do {
        if (!rp_layout_add(layout, (rp_extent){(char *)wanted->data + byte_within(wanted, position),
                                               file_offset + byte_within(stored, position), run}))
            return false;
    } while (advance(position, box, outer_axes));
    return true;
}
