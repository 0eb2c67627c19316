/* Tensors that are spread over the ranks of a made-up world, all within one process. */
#ifndef TESTS_TILING_H
#define TESTS_TILING_H

#include "sample.h"
#include "store/box.h"

#define WORLD_MAX 8
#define AXES_MAX 4

/* Each of its bytes follows from its name and its place in the whole. */
typedef struct {
    char name[32];
    reprieve_dtype dtype;
    size_t ndim;
    uint64_t shape[AXES_MAX];
} model_tensor;

typedef struct {
    uint32_t ranks;
    rp_state *states[WORLD_MAX];
    bool blank; /* the tensors start as zeros, to be loaded into */
} world;

world world_new(uint32_t ranks, bool blank);
void world_free(world *all);

/* `box` is NULL for all of the tensor. */
void hold_part(world *all, uint32_t rank, const model_tensor *tensor, const rp_box *box,
               uint32_t copy, uint32_t copies);
void hold_everywhere(world *all, const model_tensor *tensor);
/* Cuts along one axis into nearly equal parts. */
void hold_in_slices(world *all, const model_tensor *tensor, size_t axis);
/* Cuts anywhere, into parts that some ranks have copies of and that may be empty. */
void hold_at_random(world *all, const model_tensor *tensor, uint64_t *seed);
model_tensor random_tensor(size_t number, uint64_t *seed);

uint64_t balance_of(const world *all);
/* Commits in the working directory. */
void commit_world(const world *all, uint64_t step);
/* As a restore does it. */
reprieve_status load_rank(const world *all, uint32_t rank, const char *folder);
/* Whether `spec` has the bytes that its name and place call for. */
bool has_right_bytes(const rp_spec *spec);
void assert_world_is_right(const world *all);

#endif
