#include "store/state.h"

#include <stdalign.h>
#include <stdlib.h>

#include "store/header.h"
#include "store/layout.h"

#define BLOCK_MIN (64 << 10)

/* Programs that rebuild their state for each save would spend most of that time in malloc. */
struct rp_block {
    rp_block *next;
    size_t room;
    alignas(rp_tensor) char bytes[];
};

static const struct {
    const char *name;
    uint8_t size;
} dtypes[] = {
    [REPRIEVE_BOOL] = {"BOOL", 1},       [REPRIEVE_U8] = {"U8", 1},
    [REPRIEVE_I8] = {"I8", 1},           [REPRIEVE_U16] = {"U16", 2},
    [REPRIEVE_I16] = {"I16", 2},         [REPRIEVE_U32] = {"U32", 4},
    [REPRIEVE_I32] = {"I32", 4},         [REPRIEVE_U64] = {"U64", 8},
    [REPRIEVE_I64] = {"I64", 8},         [REPRIEVE_F8_E4M3] = {"F8_E4M3", 1},
    [REPRIEVE_F8_E5M2] = {"F8_E5M2", 1}, [REPRIEVE_F16] = {"F16", 2},
    [REPRIEVE_BF16] = {"BF16", 2},       [REPRIEVE_F32] = {"F32", 4},
    [REPRIEVE_F64] = {"F64", 8},
};

const char *rp_dtype_name(reprieve_dtype dtype)
{
    return (size_t)dtype < RP_COUNT(dtypes) ? dtypes[dtype].name : NULL;
}

size_t rp_dtype_size(reprieve_dtype dtype)
{
    return dtypes[dtype].size;
}

rp_state *rp_state_new(void)
{
    return calloc(1, sizeof(rp_state));
}

rp_state *rp_state_new_index(void)
{
    rp_state *state = rp_state_new();
    if (state)
        state->is_index = true;
    return state;
}

void rp_state_free(rp_state *state)
{
    if (!state)
        return;
    HASH_CLEAR(hh, state->tensors);
    while (state->blocks) {
        rp_block *next = state->blocks->next;
        free(state->blocks);
        state->blocks = next;
    }
    free(state);
}

const rp_tensor *rp_state_find(const rp_state *state, const char *name)
{
    rp_tensor *tensor;
    HASH_FIND_STR(state->tensors, name, tensor);
    return tensor;
}

const rp_tensor *rp_state_find_namesake(const rp_state *state, const rp_tensor *other)
{
    rp_tensor *tensor;
    HASH_FIND_BYHASHVALUE(hh, state->tensors, other->hh.key, other->hh.keylen, other->hh.hashv,
                          tensor);
    return tensor;
}

uint64_t rp_state_offset(const rp_state *state, const rp_tensor *tensor)
{
    uint64_t offset = tensor->offset;
    for (int width = 0; width < tensor->width; width++)
        offset += state->widths[width].size;
    return offset;
}

static reprieve_status check_name(const rp_state *state, const char *name, rp_tensor *draft)
{
    if (!name)
        return rp_fail(REPRIEVE_ERR_USAGE, "a tensor's name is NULL; give each tensor a name");
    size_t length = strlen(name);
    if (length > RP_NAME_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "the name \"%.60s...\" is too long; use up to %d bytes",
                       name, RP_NAME_MAX);
    if (!strcmp(name, RP_METADATA_KEY))
        return rp_fail(REPRIEVE_ERR_USAGE, "the name \"%s\" is reserved; choose another", name);
    draft->hh.key = name;
    draft->hh.keylen = length;
    HASH_VALUE(name, length, draft->hh.hashv);
    if (rp_state_find_namesake(state, draft))
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "\"%.200s\" is already registered; give each tensor its own name", name);
    return REPRIEVE_OK;
}

/* Readers multiply the dimensions in any order, so a zero does not excuse an overflow. */
static bool measure(const rp_spec *spec, const uint64_t *shape, uint64_t *size)
{
    int64_t product = dtypes[spec->dtype].size;
    bool empty = false;
    for (size_t i = 0; i < spec->ndim; i++) {
        empty |= !shape[i];
        if (shape[i] && __builtin_mul_overflow(product, shape[i], &product))
            return false;
    }
    *size = empty ? 0 : product;
    return true;
}

static bool lies_within_whole(const rp_spec *spec)
{
    uint64_t size;
    if (!spec->offsets || !measure(spec, spec->whole, &size))
        return false;
    for (size_t i = 0; i < spec->ndim; i++)
        if (spec->shape[i] > spec->whole[i] || spec->offsets[i] > spec->whole[i] - spec->shape[i])
            return false;
    return true;
}

/* NULL, or what is wrong. Sets the size, and forgets a whole that is no larger than its part. */
static const char *check_shape(const rp_state *state, rp_tensor *draft)
{
    rp_spec *spec = &draft->spec;
    if (!rp_dtype_name(spec->dtype))
        return "unknown type; use a reprieve_dtype";
    if (spec->ndim > RP_DIMENSIONS_MAX || (spec->ndim && !spec->shape))
        return "bad shape; give an array of up to 64 dimensions";
    if (!measure(spec, spec->shape, &draft->size) || draft->size > INT64_MAX - state->size)
        return "its size overflows; check the shape";
    if (!spec->data && draft->size && !state->is_index)
        return "its data is NULL; allocate it first";
    if (spec->ndim && spec->whole && !lies_within_whole(spec))
        return "it does not lie within the whole tensor; check the offsets and both shapes";
    if (!spec->ndim || !spec->whole ||
        !memcmp(spec->whole, spec->shape, spec->ndim * sizeof *spec->shape))
        spec->whole = NULL;
    return NULL;
}

static void *allocate(rp_state *state, size_t size)
{
    size = rp_round_up(size, alignof(rp_tensor));
    if (!state->blocks || state->blocks->room < size) {
        size_t room = MAX(size, BLOCK_MIN);
        rp_block *block = malloc(sizeof *block + room);
        if (!block)
            return NULL;
        block->next = state->blocks;
        block->room = room;
        state->blocks = block;
    }
    return state->blocks->bytes + (state->blocks->room -= size);
}

static const void *place(char **at, const void *bytes, size_t size)
{
    *at += size;
    return size ? memcpy(*at - size, bytes, size) : *at;
}

/* uthash waits for chains of ten, and each link costs a cache miss. Without memory they stay. */
static void keep_chains_short(UT_hash_table *table)
{
    int short_of_memory = 0;
    if (table->num_items > table->num_buckets)
        HASH_EXPAND_BUCKETS(hh, table, short_of_memory);
    (void)short_of_memory;
}

/* Copies `draft`, with all that it points to behind it. */
static reprieve_status insert(rp_state *state, const rp_tensor *draft)
{
    static const uint64_t origin[RP_DIMENSIONS_MAX];
    const rp_spec *given = &draft->spec;
    size_t shape_size = given->ndim * sizeof *given->shape;
    size_t texts_length = draft->placement_length + draft->entry_length;
    rp_tensor *tensor = allocate(state, sizeof *tensor + (given->whole ? 3 : 1) * shape_size +
                                            draft->hh.keylen + 1 + texts_length);
    if (!tensor)
        return rp_fail_memory();
    *tensor = *draft;
    rp_spec *spec = &tensor->spec;
    char *at = (char *)(tensor + 1);
    spec->shape = place(&at, given->shape, shape_size);
    spec->whole = given->whole ? place(&at, given->whole, shape_size) : spec->shape;
    spec->offsets = given->whole ? place(&at, given->offsets, shape_size) : origin;
    spec->name = place(&at, given->name, draft->hh.keylen + 1);
    tensor->texts = place(&at, draft->texts, texts_length);
    tensor->width = RP_WIDTHS - 1 - __builtin_ctz(dtypes[spec->dtype].size);
    tensor->offset = state->widths[tensor->width].size;
    tensor->index = HASH_COUNT(state->tensors);

    HASH_ADD_KEYPTR_BYHASHVALUE(hh, state->tensors, spec->name, draft->hh.keylen, draft->hh.hashv,
                                tensor);
    if (!tensor->hh.tbl)
        return rp_fail_memory();
    keep_chains_short(tensor->hh.tbl);
    state->size += tensor->size;
    state->texts_length += texts_length;
    state->widths[tensor->width].size += tensor->size;
    state->widths[tensor->width].count++;
    if (spec->gpu && tensor->size) {
        state->gpu = spec->gpu;
        state->size_on_gpu += tensor->size;
    }
    state->has_copies |= spec->copies > 1;
    return REPRIEVE_OK;
}

static const char *describe(const rp_state *state, rp_tensor *draft, char texts[RP_TEXTS_MAX])
{
    if (!rp_header_describe(draft, texts))
        return "the name is not UTF-8; choose another";
    if (rp_header_size_for(draft->index + 1,
                           state->texts_length + draft->placement_length + draft->entry_length,
                           state->size + draft->size) > RP_HEADER_MAX)
        return "the state is too large for one safetensors file; check the shape, or use fewer "
               "tensors or more ranks";
    return NULL;
}

reprieve_status rp_state_put(rp_state *state, const rp_spec *spec)
{
    rp_tensor draft = {.spec = *spec, .index = HASH_COUNT(state->tensors)};
    reprieve_status status = check_name(state, spec->name, &draft);
    if (status)
        return status;
    char texts[RP_TEXTS_MAX];
    const char *fault = check_shape(state, &draft);
    if (!fault && !state->is_index)
        fault = describe(state, &draft, texts);
    if (fault)
        return rp_fail(REPRIEVE_ERR_USAGE, "cannot register \"%.200s\": %s", spec->name, fault);
    return insert(state, &draft);
}

reprieve_status rp_state_put_from(rp_state *state, rp_spec spec, rp_gpu *gpu)
{
    bool on_device = false;
    reprieve_status status =
        gpu && spec.data ? rp_gpu_holds(gpu, spec.data, &on_device) : REPRIEVE_OK;
    if (status)
        return rp_fail(status, "cannot register \"%.200s\": %s", spec.name ? spec.name : "",
                       rp_error());
    spec.gpu = on_device ? gpu : NULL;
    return rp_state_put(state, &spec);
}

reprieve_status rp_state_add(rp_state *state, const char *name, void *data, reprieve_dtype dtype,
                             size_t ndim, const uint64_t *shape)
{
    return rp_state_put(
        state,
        &(rp_spec){.name = name, .data = data, .dtype = dtype, .ndim = ndim, .shape = shape});
}
