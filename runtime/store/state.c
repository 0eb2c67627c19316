#include "store/state.h"

#include <jansson.h>
#include <stdlib.h>

#include "store/header.h"

#define DIMENSIONS_MAX 64
#define NAME_LENGTH_MAX 4096
/* Room for a name with every byte escaped, and the longest shape. */
#define ENTRY_MAX (6 * NAME_LENGTH_MAX + 21 * DIMENSIONS_MAX + 64)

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
    return dtypes[dtype].name;
}

rp_state *rp_state_new(void)
{
    return calloc(1, sizeof(rp_state));
}

void rp_state_free(rp_state *state)
{
    if (!state)
        return;
    rp_tensor *tensor = state->tensors;
    HASH_CLEAR(hh, state->tensors);
    while (tensor) {
        rp_tensor *next = tensor->hh.next;
        free(tensor);
        tensor = next;
    }
    free(state);
}

const rp_tensor *rp_state_find(const rp_state *state, const char *name)
{
    rp_tensor *tensor;
    HASH_FIND_STR(state->tensors, name, tensor);
    return tensor;
}

uint64_t rp_state_offset(const rp_state *state, const rp_tensor *tensor)
{
    uint64_t offset = tensor->offset;
    for (int width = 0; width < tensor->width; width++)
        offset += state->widths[width].size;
    return offset;
}

static reprieve_status check_name(const rp_state *state, const char *name)
{
    if (!name)
        return rp_fail(REPRIEVE_ERR_USAGE, "a tensor's name is NULL; give each tensor a name");
    if (strlen(name) > NAME_LENGTH_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "the name \"%.60s...\" is too long; use up to %d bytes",
                       name, NAME_LENGTH_MAX);
    if (!strcmp(name, RP_METADATA_KEY))
        return rp_fail(REPRIEVE_ERR_USAGE, "the name \"%s\" is reserved; choose another", name);
    if (rp_state_find(state, name))
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "\"%.200s\" is already registered; give each tensor its own name", name);
    return REPRIEVE_OK;
}

/* Readers multiply the dimensions in any order, so a zero does not excuse an overflow. */
static bool measure(reprieve_dtype dtype, size_t ndim, const uint64_t *shape, uint64_t *size)
{
    int64_t product = dtypes[dtype].size;
    bool empty = false;
    for (size_t i = 0; i < ndim; i++) {
        empty |= !shape[i];
        if (shape[i] && __builtin_mul_overflow(product, shape[i], &product))
            return false;
    }
    *size = empty ? 0 : product;
    return true;
}

/* Gives the end of the text, or NULL if the name is not UTF-8. */
static char *put_name(char *at, const char *name)
{
    const unsigned char *end = (const unsigned char *)name;
    while (*end >= ' ' && *end <= '~' && *end != '"' && *end != '\\')
        end++;
    if (!*end)
        return stpcpy(stpcpy(stpcpy(at, "\""), name), "\"");
    json_t *string = json_string(name);
    size_t length = string ? json_dumpb(string, at, ENTRY_MAX, JSON_ENCODE_ANY) : 0;
    json_decref(string);
    return length ? at + length : NULL;
}

static size_t render_entry(char entry[ENTRY_MAX], const char *name, reprieve_dtype dtype,
                           size_t ndim, const uint64_t *shape)
{
    char *at = put_name(stpcpy(entry, ","), name);
    if (!at)
        return 0;
    at = stpcpy(stpcpy(stpcpy(at, ":{\"dtype\":\""), dtypes[dtype].name), "\",\"shape\":[");
    for (size_t i = 0; i < ndim; i++) {
        if (i)
            *at++ = ',';
        at = rp_put_decimal(at, shape[i]);
    }
    return stpcpy(at, "],\"data_offsets\":[") - entry;
}

/* Copies `draft`, with the shape, name and entry behind it in the same block. */
static reprieve_status insert(rp_state *state, const rp_tensor *draft, const uint64_t *shape)
{
    size_t name_length = strlen(draft->name);
    rp_tensor *tensor = malloc(sizeof *tensor + draft->ndim * sizeof *shape + name_length + 1 +
                               draft->entry_length);
    if (!tensor)
        return rp_fail_memory();
    *tensor = *draft;
    for (size_t i = 0; i < draft->ndim; i++)
        tensor->shape[i] = shape[i];
    char *text = (char *)(tensor->shape + draft->ndim);
    tensor->name = memcpy(text, draft->name, name_length + 1);
    tensor->entry = memcpy(text + name_length + 1, draft->entry, draft->entry_length);
    tensor->width = RP_WIDTHS - 1 - __builtin_ctz(dtypes[tensor->dtype].size);
    tensor->offset = state->widths[tensor->width].size;

    HASH_ADD_KEYPTR(hh, state->tensors, tensor->name, name_length, tensor);
    if (!tensor->hh.tbl) {
        free(tensor);
        return rp_fail_memory();
    }
    state->size += tensor->size;
    state->entries_length += tensor->entry_length;
    state->widths[tensor->width].size += tensor->size;
    state->widths[tensor->width].count++;
    return REPRIEVE_OK;
}

static reprieve_status refuse(const char *name, const char *why)
{
    return rp_fail(REPRIEVE_ERR_USAGE, "cannot register \"%.200s\": %s", name, why);
}

reprieve_status rp_state_add(rp_state *state, const char *name, void *data, reprieve_dtype dtype,
                             size_t ndim, const uint64_t *shape)
{
    reprieve_status status = check_name(state, name);
    if (status)
        return status;
    if ((size_t)dtype >= RP_COUNT(dtypes))
        return refuse(name, "unknown type; use a reprieve_dtype");
    if (ndim > DIMENSIONS_MAX || (ndim && !shape))
        return refuse(name, "bad shape; give an array of up to 64 dimensions");

    char entry[ENTRY_MAX];
    rp_tensor draft = {.data = data, .dtype = dtype, .name = name, .entry = entry, .ndim = ndim};
    if (!measure(dtype, ndim, shape, &draft.size) || draft.size > INT64_MAX - state->size)
        return refuse(name, "its size overflows; check the shape");
    if (!data && draft.size)
        return refuse(name, "its data is NULL; allocate it first");
    draft.entry_length = render_entry(entry, name, dtype, ndim, shape);
    if (!draft.entry_length)
        return refuse(name, "the name is not UTF-8; choose another");
    if (rp_header_size_for(HASH_COUNT(state->tensors) + 1,
                           state->entries_length + draft.entry_length,
                           state->size + draft.size) > RP_HEADER_MAX)
        return refuse(name, "the state is too large for one safetensors file; check the shape, "
                            "or use fewer tensors or more ranks");
    return insert(state, &draft, shape);
}
