/* A checkpoint's tensors, each as one whole, with the stored parts that make it up. */
#ifndef RP_MERGE_H
#define RP_MERGE_H

#include "store/checkpoint.h"

typedef struct {
    const char *only; /* NULL, or the dotted name of what to take. Keys then lose that prefix */
    uint32_t rank;    /* whose own tensors */
    bool all;         /* also Reprieve's own */
} rp_selection;

typedef struct rp_part {
    const rp_tensor *stored;
    uint64_t offset; /* in its file's data */
    uint32_t rank;
    struct rp_part *next;
} rp_part;

typedef struct {
    rp_part *parts;
    uint64_t missing; /* the weight of what they leave uncovered */
} rp_sources;

typedef struct {
    rp_state *wholes;
    rp_sources *sources; /* by a whole's index */
    size_t left_out;     /* tensors of their own that only other ranks have */
    rp_part *parts;
    size_t part_count;
} rp_merge;

/* It points into the checkpoint. Release it whatever the result. */
reprieve_status rp_merge_of(rp_merge *merge, reprieve_checkpoint *checkpoint,
                            const rp_selection *selection);
void rp_merge_release(rp_merge *merge);

#endif
