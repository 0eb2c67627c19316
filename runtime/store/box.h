/* The geometry of parts of a tensor. */
#ifndef RP_BOX_H
#define RP_BOX_H

#include "store/layout.h"

typedef struct {
    uint64_t offsets[RP_DIMENSIONS_MAX];
    uint64_t shape[RP_DIMENSIONS_MAX];
} rp_box;

uint64_t rp_scramble(uint64_t number);

/* A number for a box of `tensor`. Those of boxes that tile a larger box add up to that box's own,
 * and with a gap or an overlap they almost surely do not. An empty box has 0. */
uint64_t rp_box_weight(const rp_tensor *tensor, const uint64_t *offsets, const uint64_t *shape);

/* What two parts of one tensor have in common. False if that is nothing. */
bool rp_box_intersect(const rp_spec *one, const rp_spec *other, rp_box *common);

/* Adds the extents that take `box` from a part stored at `file_offset` to the part in memory.
 * False if memory is short. */
bool rp_box_map(const rp_box *box, const rp_spec *stored, uint64_t file_offset,
                const rp_spec *wanted, rp_layout *layout);

#endif
