/* What the rest of the store sees of a state. */
#ifndef RP_TENSOR_H
#define RP_TENSOR_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "store/state.h"

/* Elements are 8, 4, 2 or 1 bytes wide. A file holds them in that order, so that every tensor is
 * aligned with no gap before it. */
#define RP_WIDTHS 4

typedef struct {
    rp_spec spec; /* here `whole` and `offsets` are never NULL */
    uint64_t size;
    uint64_t offset; /* among the tensors of its width */
    uint8_t width;   /* 0 for the widest */
    uint32_t index;  /* in the order added */
    /* Its two texts in the file's header, one after the other. */
    const char *texts;
    uint32_t placement_length;
    uint32_t entry_length;
    UT_hash_handle hh;
} rp_tensor;

typedef struct rp_block rp_block;

struct rp_state {
    rp_tensor *tensors; /* by name, and in the order added */
    uint64_t size;
    size_t texts_length;
    struct {
        uint64_t size;
        size_t count;
    } widths[RP_WIDTHS];
    rp_gpu *gpu; /* NULL unless some bytes are on it */
    uint64_t size_on_gpu;
    bool is_index;
    bool has_copies;
    rp_block *blocks; /* the tensors' memory */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration takes none */
#define RP_EACH_TENSOR(tensor, state) \
    for (const rp_tensor *tensor = (state)->tensors; tensor; (tensor) = (tensor)->hh.next)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool rp_is_part(const rp_spec *spec)
{
    return spec->whole && spec->whole != spec->shape;
}

/* Whether two are, or are parts of, tensors of one type and shape. */
static inline bool rp_is_same_tensor(const rp_spec *one, const rp_spec *other)
{
    return one->dtype == other->dtype && one->ndim == other->ndim &&
           !memcmp(one->whole, other->whole, one->ndim * sizeof *one->whole);
}

/* The one added last, to a state that is not empty. */
static inline const rp_tensor *rp_state_newest(const rp_state *state)
{
    return ELMT_FROM_HH(state->tensors->hh.tbl, state->tensors->hh.tbl->tail);
}

/* NULL for a number that is no type. */
const char *rp_dtype_name(reprieve_dtype dtype);
size_t rp_dtype_size(reprieve_dtype dtype);

const rp_tensor *rp_state_find(const rp_state *state, const char *name);
/* The one with the same name as a tensor of another state. */
const rp_tensor *rp_state_find_namesake(const rp_state *state, const rp_tensor *other);
/* Where the tensor starts within the file's data. */
uint64_t rp_state_offset(const rp_state *state, const rp_tensor *tensor);

#endif
