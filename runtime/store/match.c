/* Pairs the tensors in a stored header with the program's, by name. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/text.h"
#include "store/files.h"
#include "store/header.h"
#include "store/layout.h"

#define SHAPE_TEXT_MAX 64

typedef struct {
    size_t count;
    size_t shown;
    char text[400];
} differences;

typedef struct {
    const char *dtype;
    json_t *shape;
    json_int_t begin;
    json_int_t end;
} stored_tensor;

static void note(differences *found, const char *name, const char *how)
{
    char line[sizeof found->text];
    RP_FORMAT(line, "%s\"%.120s\" %s", found->shown ? "; " : "", name, how);
    found->count++;
    if (strlen(found->text) + strlen(line) < sizeof found->text) {
        RP_APPEND(found->text, "%s", line);
        found->shown++;
    }
}

static uint64_t stored_dimension(const stored_tensor *stored, size_t index)
{
    return json_integer_value(json_array_get(stored->shape, index));
}

static bool same_shape(const stored_tensor *stored, const rp_tensor *tensor)
{
    bool same = json_array_size(stored->shape) == tensor->ndim;
    for (size_t i = 0; same && i < tensor->ndim; i++)
        same = stored_dimension(stored, i) == tensor->shape[i];
    return same;
}

static void append_dimension(char text[SHAPE_TEXT_MAX], uint64_t dimension)
{
    rp_append(text, SHAPE_TEXT_MAX, "%s%" PRIu64, *text ? ", " : "", dimension);
}

static bool compare(const stored_tensor *stored, const rp_tensor *tensor, differences *found)
{
    char how[200];
    if (strcmp(stored->dtype, rp_dtype_name(tensor->dtype)) != 0) {
        RP_FORMAT(how, "has type %.16s in the checkpoint and %s in the program", stored->dtype,
                  rp_dtype_name(tensor->dtype));
    } else if (!same_shape(stored, tensor)) {
        char theirs[SHAPE_TEXT_MAX] = "";
        char ours[SHAPE_TEXT_MAX] = "";
        for (size_t i = 0; i < json_array_size(stored->shape); i++)
            append_dimension(theirs, stored_dimension(stored, i));
        for (size_t i = 0; i < tensor->ndim; i++)
            append_dimension(ours, tensor->shape[i]);
        RP_FORMAT(how, "has shape [%s] in the checkpoint and [%s] in the program", theirs, ours);
    } else {
        return true;
    }
    note(found, tensor->name, how);
    return false;
}

/* False if an entry makes no sense. */
static bool pair_up(rp_layout *layout, const rp_state *state, json_t *entries, differences *found)
{
    for (const rp_tensor *tensor = state->tensors; tensor; tensor = tensor->hh.next) {
        json_t *entry = json_object_get(entries, tensor->name);
        stored_tensor stored;
        if (!entry) {
            note(found, tensor->name, "is missing from the checkpoint");
        } else if (json_unpack(entry, "{sssos[II!]}", "dtype", &stored.dtype, "shape",
                               &stored.shape, "data_offsets", &stored.begin, &stored.end)) {
            return false;
        } else if (compare(&stored, tensor, found)) {
            if ((uint64_t)stored.end - (uint64_t)stored.begin != tensor->size)
                return false;
            if (tensor->size)
                layout->extents[layout->count++] =
                    (rp_extent){tensor->data, stored.begin, tensor->size};
        }
    }
    const char *name;
    json_t *entry;
    json_object_foreach(entries, name, entry)
        if (strcmp(name, RP_METADATA_KEY) != 0 && !rp_state_find(state, name))
            note(found, name, "is extra: only the checkpoint has it");
    return true;
}

static int by_offset(const void *left, const void *right)
{
    const rp_extent *a = left;
    const rp_extent *b = right;
    return RP_COMPARE(a->offset, b->offset);
}

static bool arrange(rp_layout *layout)
{
    qsort(layout->extents, layout->count, sizeof(rp_extent), by_offset);
    uint64_t covered = 0;
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->extents[i].offset != covered)
            return false;
        covered += layout->extents[i].size;
    }
    return covered == layout->size;
}

static reprieve_status report(const differences *found, const char *path)
{
    char more[48] = "";
    if (found->count > found->shown)
        RP_FORMAT(more, "; and %zu more", found->count - found->shown);
    /* The path goes last, where a long one can cut off nothing else. */
    return rp_fail(REPRIEVE_ERR_MISMATCH,
                   "the checkpoint holds other state than the program: %s%s; register the state "
                   "that was saved, or start afresh in another directory (%s)",
                   found->text, more, path);
}

reprieve_status rp_layout_match(rp_layout *layout, const rp_state *state, const char *header,
                                size_t header_size, uint64_t data_size, const char *path)
{
    *layout = (rp_layout){calloc(HASH_COUNT(state->tensors) + 1, sizeof(rp_extent)), 0, data_size};
    if (!layout->extents)
        return rp_fail_memory();
    json_t *entries;
    reprieve_status status =
        rp_parse_object(header + RP_LENGTH_WORD, header_size - RP_LENGTH_WORD, path, &entries);
    if (status)
        return status;

    differences found = {0};
    bool sound = pair_up(layout, state, entries, &found);
    json_decref(entries);
    if (sound && found.count)
        return report(&found, path);
    if (!sound || !arrange(layout))
        return rp_fail(REPRIEVE_ERR_DAMAGED, "%s has a header that does not fit its data", path);
    return REPRIEVE_OK;
}
