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
    void *data;
    uint64_t size;
    uint64_t offset; /* among the tensors of its width */
    uint8_t width;   /* 0 for the widest */
    reprieve_dtype dtype;
    const char *name;
    const char *entry; /* its text in the file's header, up to the offsets */
    size_t entry_length;
    UT_hash_handle hh;
    size_t ndim;
    uint64_t shape[];
} rp_tensor;

struct rp_state {
    rp_tensor *tensors; /* by name, and in the order added */
    uint64_t size;
    size_t entries_length;
    struct {
        uint64_t size;
        size_t count;
    } widths[RP_WIDTHS];
};

const char *rp_dtype_name(reprieve_dtype dtype);
const rp_tensor *rp_state_find(const rp_state *state, const char *name);
/* Where the tensor starts within the file's data. */
uint64_t rp_state_offset(const rp_state *state, const rp_tensor *tensor);

#endif
