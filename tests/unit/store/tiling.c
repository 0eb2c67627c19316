#include "tiling.h"

#include "store/copy.h"
#include "store/share.h"

world world_new(uint32_t ranks, bool blank)
{
    world all = {.ranks = ranks, .blank = blank};
    for (uint32_t rank = 0; rank < ranks; rank++)
        all.states[rank] = rp_state_new();
    return all;
}

void world_free(world *all)
{
    for (uint32_t rank = 0; rank < all->ranks; rank++) {
        RP_EACH_TENSOR(tensor, all->states[rank])
            free(tensor->spec.data);
        rp_state_free(all->states[rank]);
    }
}

/* Slow and plain, so that it shares nothing with the code under test. */
static bool visit_elements(const rp_spec *spec, bool write)
{
    uint64_t count = 1;
    for (size_t axis = 0; axis < spec->ndim; axis++)
        count *= spec->shape[axis];
    uint64_t salt = (uint64_t)rp_crc(0, spec->name, strlen(spec->name)) << 32;
    size_t width = rp_dtype_size(spec->dtype);
    for (uint64_t element = 0; element < count; element++) {
        uint64_t place = 0;
        for (uint64_t axis = spec->ndim, rest = element, stride = 1; axis--;) {
            place += (spec->offsets[axis] + rest % spec->shape[axis]) * stride;
            rest /= spec->shape[axis];
            stride *= spec->whole[axis];
        }
        uint64_t value = rp_scramble(salt + place) | 1;
        char *data = (char *)spec->data + element * width;
        if (write)
            memcpy(data, &value, width);
        else if (memcmp(data, &value, width) != 0)
            return false;
    }
    return true;
}

bool has_right_bytes(const rp_spec *spec)
{
    return visit_elements(spec, false);
}

static rp_box all_of(const model_tensor *tensor)
{
    rp_box box = {0};
    memcpy(box.shape, tensor->shape, sizeof tensor->shape);
    return box;
}

void hold_part(world *all, uint32_t rank, const model_tensor *tensor, const rp_box *box,
               uint32_t copy, uint32_t copies)
{
    rp_box part = box ? *box : all_of(tensor);
    size_t size = rp_dtype_size(tensor->dtype);
    for (size_t axis = 0; axis < tensor->ndim; axis++)
        size *= part.shape[axis];
    rp_spec spec = {tensor->name, calloc(size + !size, 1), tensor->dtype, tensor->ndim, part.shape,
                    true,         tensor->shape,           part.offsets,  copy,         copies,
                    NULL};
    if (!all->blank)
        visit_elements(&spec, true);
    assert_ok(rp_state_put(all->states[rank], &spec));
}

void hold_everywhere(world *all, const model_tensor *tensor)
{
    for (uint32_t rank = 0; rank < all->ranks; rank++)
        hold_part(all, rank, tensor, NULL, rank, all->ranks);
}

void hold_in_slices(world *all, const model_tensor *tensor, size_t axis)
{
    for (uint32_t rank = 0; rank < all->ranks; rank++) {
        rp_box box = all_of(tensor);
        box.offsets[axis] = tensor->shape[axis] * rank / all->ranks;
        box.shape[axis] = tensor->shape[axis] * (rank + 1) / all->ranks - box.offsets[axis];
        hold_part(all, rank, tensor, &box, 0, 1);
    }
}

void hold_at_random(world *all, const model_tensor *tensor, uint64_t *seed)
{
    uint32_t tiles = tensor->ndim ? 1 + next_random(seed) % all->ranks : 1;
    rp_box boxes[WORLD_MAX] = {all_of(tensor)};
    for (uint32_t made = 1; made < tiles; made++) {
        rp_box *cut = &boxes[next_random(seed) % made];
        size_t axis = next_random(seed) % tensor->ndim;
        uint64_t kept = next_random(seed) % (cut->shape[axis] + 1);
        boxes[made] = *cut;
        boxes[made].offsets[axis] += kept;
        boxes[made].shape[axis] -= kept;
        cut->shape[axis] = kept;
    }
    uint32_t tile_of[WORLD_MAX] = {0};
    uint32_t copies[WORLD_MAX] = {0};
    for (uint32_t i = 0; i < all->ranks; i++)
        copies[tile_of[i] = i < tiles ? i : tile_of[next_random(seed) % (i + 1)]]++;
    uint32_t given[WORLD_MAX] = {0};
    uint64_t turn = next_random(seed) % WORLD_MAX;
    for (uint32_t i = 0; i < all->ranks; i++) {
        uint32_t tile = tile_of[i];
        hold_part(all, (i + turn) % all->ranks, tensor, &boxes[tile], given[tile]++, copies[tile]);
    }
}

model_tensor random_tensor(size_t number, uint64_t *seed)
{
    model_tensor tensor = {.dtype = next_random(seed) % (REPRIEVE_F64 + 1),
                           .ndim = next_random(seed) % (AXES_MAX + 1)};
    RP_FORMAT(tensor.name, number % 3 ? "model.%zu" : "é\"\n%zu", number);
    for (size_t axis = 0; axis < tensor.ndim; axis++)
        tensor.shape[axis] = next_random(seed) % 30 ? 1 + next_random(seed) % 7 : 0;
    /* Now and then, one that spans chunks. */
    if (tensor.ndim && next_random(seed) % 40 == 0) {
        size_t axis = next_random(seed) % tensor.ndim;
        tensor.shape[axis] *= (300000 >> 2 * tensor.ndim) + next_random(seed) % 100;
    }
    return tensor;
}

uint64_t balance_of(const world *all)
{
    uint64_t balance = 0;
    rp_share share = {0};
    for (uint32_t rank = 0; rank < all->ranks; rank++) {
        assert_ok(rp_share_of(&share, all->states[rank], rank, all->ranks));
        balance += share.balance;
    }
    rp_share_release(&share);
    return balance;
}

void commit_world(const world *all, uint64_t step)
{
    rp_owner *owner = claim_here();
    char staging[PATH_MAX];
    rp_staging_path(staging, here(), rp_owner_epoch(owner), step, 0);
    rp_shard shards[WORLD_MAX];
    rp_share share = {0};
    for (uint32_t rank = 0; rank < all->ranks; rank++) {
        assert_ok(rp_share_of(&share, all->states[rank], rank, all->ranks));
        shards[rank] = save(share.state, staging, rank, rank % 2 ? STREAM : SNAPSHOT);
    }
    rp_share_release(&share);
    rp_manifest manifest = {.step = step, .ranks = all->ranks, .shards = shards};
    char name[RP_COMMIT_NAME_MAX];
    assert_ok(rp_commit_staged(owner, 0, &manifest, name));
    rp_owner_release(owner);
}

reprieve_status load_rank(const world *all, uint32_t rank, const char *folder)
{
    reprieve_checkpoint *checkpoint;
    assert_ok(rp_checkpoint_open(&checkpoint, folder));
    bool same_ranks = checkpoint->manifest.ranks == all->ranks;
    reprieve_status status =
        rp_checkpoint_fill(checkpoint, same_ranks ? rank : RP_NO_RANK, all->states[rank], true);
    rp_checkpoint_close(checkpoint);
    return status;
}

void assert_world_is_right(const world *all)
{
    for (uint32_t rank = 0; rank < all->ranks; rank++)
        RP_EACH_TENSOR(tensor, all->states[rank])
            if (!has_right_bytes(&tensor->spec))
                ck_abort_msg("rank %u has wrong bytes in \"%s\"", rank, tensor->spec.name);
}
