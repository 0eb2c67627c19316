/* Runs with one world size divide their state alike, so each rank's file is set beside its twin. */
#include "drill/compare.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "store/checkpoint.h"
#include "store/header.h"

#define TREE "reprieve.tree"
/* Transformers' Trainer keeps its model in a folder of its own, whose name counts the saves. */
#define TRAINER_FOLDER "trainer.checkpoint"
#define TRAINER_SAVES "trainer.saves"

typedef struct {
    char *bytes;
    size_t size;
} mapping;

typedef struct {
    const char *dtype;
    const char *data; /* NULL if the tensor is absent */
    uint64_t size;
} view;

typedef struct {
    reprieve_checkpoint *checkpoint;
    mapping file;
    const rp_state *index;
    const char *data;
    json_t *values;
} side;

void rp_note_difference(rp_differences *result, const char *name, const char *format, ...)
{
    char phrase[256] = "another state";
    va_list arguments;
    va_start(arguments, format);
    if (rp_after(name, RP_GENERATORS))
        name = RP_GENERATORS;
    else
        vsnprintf(phrase, sizeof phrase, format, arguments);
    va_end(arguments);
    if (!json_object_get(result->found, name))
        json_object_set_new(result->found, name, json_string(phrase));
}

static reprieve_status map_file(const char *path, mapping *file)
{
    int fd;
    struct stat info;
    reprieve_status status = rp_open_stored(path, &fd, &info);
    if (status)
        return status;
    char *bytes = mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        status = rp_fail_errno("cannot read %s", path);
    else
        *file = (mapping){bytes, info.st_size};
    close(fd);
    return status;
}

static void unmap_file(mapping *file)
{
    if (file->bytes)
        munmap(file->bytes, file->size);
    *file = (mapping){0};
}

/* NaN for a type whose distances mean nothing, or that is rare. */
static double number_at(const char *dtype, const char *element)
{
    union {
        double wide;
        float narrow;
        uint32_t bits;
    } number = {.wide = NAN};
    if (!strcmp(dtype, "F32")) {
        memcpy(&number, element, sizeof(float));
        return number.narrow;
    }
    if (!strcmp(dtype, "BF16")) {
        number.bits = (uint32_t)(uint8_t)element[1] << 24 | (uint32_t)(uint8_t)element[0] << 16;
        return number.narrow;
    }
    if (!strcmp(dtype, "F64"))
        memcpy(&number, element, sizeof(double));
    return number.wide;
}

static size_t width_of(const char *dtype)
{
    return strstr(dtype, "64") ? 8 : strstr(dtype, "32") ? 4 : strstr(dtype, "16") ? 2 : 1;
}

static void compare_elements(rp_differences *result, const char *name, view one, view other,
                             const char *where)
{
    size_t width = width_of(one.dtype);
    uint64_t differing = 0;
    double farthest = 0;
    for (uint64_t at = 0; at + width <= one.size; at += width) {
        if (!memcmp(one.data + at, other.data + at, width))
            continue;
        differing++;
        double distance =
            fabs(number_at(one.dtype, one.data + at) - number_at(one.dtype, other.data + at));
        farthest = distance > farthest ? distance : farthest;
    }
    char extent[48] = "";
    if (farthest > 0)
        RP_FORMAT(extent, ", by up to %.3g", farthest);
    rp_note_difference(result, name, "%" PRIu64 " of %" PRIu64 " elements%s%s", differing,
                       one.size / width, extent, where);
}

static void compare_views(rp_differences *result, const char *name, view one, view other,
                          const char *where)
{
    result->tensors++;
    if (!one.data || !other.data)
        rp_note_difference(result, name, "%s%s", one.data ? "absent" : "not expected", where);
    else if (one.size != other.size || strcmp(one.dtype, other.dtype) != 0)
        rp_note_difference(result, name, "another type or shape%s", where);
    else if (memcmp(one.data, other.data, one.size) != 0 && !json_object_get(result->found, name))
        compare_elements(result, name, one, other, where);
}

static view view_stored(const side *from, const rp_tensor *tensor)
{
    if (!tensor)
        return (view){0};
    return (view){rp_dtype_name(tensor->spec.dtype),
                  from->data + rp_state_offset(from->index, tensor), tensor->size};
}

static reprieve_status open_rank(side *from, uint32_t rank)
{
    reprieve_checkpoint *checkpoint = from->checkpoint;
    rp_shard_file *file;
    reprieve_status status = rp_checkpoint_file(checkpoint, rank, &file);
    if (status ||
        (status = rp_shard_check(file, 0, rp_shard_data_size(file), &checkpoint->scratch)) ||
        (status = map_file(rp_join(checkpoint->folder.text, rp_shard_name(rank).text).text,
                           &from->file)))
        return status;
    rp_shard_rest(file);
    from->index = rp_shard_index(file);
    from->data = from->file.bytes + from->file.size - rp_shard_data_size(file);
    view tree = view_stored(from, rp_state_find(from->index, TREE));
    from->values = tree.data ? rp_flatten_tree(tree.data, tree.size) : NULL;
    return REPRIEVE_OK;
}

static void compare_tensors(const side sides[2], const char *where, rp_differences *result)
{
    bool has_trees = sides[0].values && sides[1].values;
    RP_EACH_TENSOR(tensor, sides[0].index) {
        const rp_tensor *twin = rp_state_find_namesake(sides[1].index, tensor);
        if (has_trees && !strcmp(tensor->spec.name, TREE))
            continue;
        if (twin && !rp_is_same_tensor(&tensor->spec, &twin->spec))
            rp_note_difference(result, tensor->spec.name, "another type or shape%s", where);
        compare_views(result, tensor->spec.name, view_stored(&sides[0], tensor),
                      view_stored(&sides[1], twin), where);
    }
    RP_EACH_TENSOR(tensor, sides[1].index)
        if (!rp_state_find_namesake(sides[0].index, tensor))
            compare_views(result, tensor->spec.name, (view){0}, view_stored(&sides[1], tensor),
                          where);
}

/* Trainer's files are safetensors of any form, which the store's own parser does not take. */
static json_t *parse_plain_header(const mapping *file)
{
    uint64_t size = file->size < RP_LENGTH_WORD ? 0 : rp_header_claimed_size(file->bytes);
    return size < RP_LENGTH_WORD || size > file->size
               ? NULL
               : json_loadb(file->bytes + RP_LENGTH_WORD, size - RP_LENGTH_WORD, 0, NULL);
}

static view view_plain(const mapping *file, json_t *entry)
{
    const char *dtype;
    json_int_t first, end;
    if (json_unpack(entry, "{ss s[II]}", "dtype", &dtype, "data_offsets", &first, &end))
        return (view){0};
    uint64_t header = rp_header_claimed_size(file->bytes);
    bool fits = first >= 0 && first <= end && (uint64_t)end <= file->size - header;
    return fits ? (view){dtype, file->bytes + header + first, end - first} : (view){0};
}

static reprieve_status compare_plain_files(const rp_path folders[2], const char *name,
                                           rp_differences *result)
{
    mapping files[2] = {0};
    json_t *headers[2] = {0}, *entry;
    reprieve_status status = REPRIEVE_OK;
    for (int i = 0; !status && i < 2; i++)
        if (!(status = map_file(rp_join(folders[i].text, name).text, &files[i])) &&
            !(headers[i] = parse_plain_header(&files[i])))
            status = rp_fail(REPRIEVE_ERR_DAMAGED, "cannot read %s in %s", name, folders[i].text);
    const char *key;
    if (!status)
        json_object_foreach(headers[0], key, entry) {
            char shown[RP_NAME_MAX];
            RP_FORMAT(shown, "model.%s", key);
            if (strcmp(key, RP_METADATA_KEY) != 0)
                compare_views(result, shown, view_plain(&files[0], entry),
                              view_plain(&files[1], json_object_get(headers[1], key)), "");
        }
    for (int i = 0; i < 2; i++) {
        json_decref(headers[i]);
        unmap_file(&files[i]);
    }
    return status;
}

static reprieve_status compare_trainers(side sides[2], uint32_t rank, rp_differences *result)
{
    rp_path folders[2];
    for (int i = 0; i < 2; i++) {
        const char *name = json_string_value(json_object_get(sides[i].values, TRAINER_FOLDER));
        if (!name || !rp_after(name, "trainer/"))
            return REPRIEVE_OK;
        RP_FORMAT(folders[i].text, "%s/../%s", sides[i].checkpoint->folder.text, name);
        json_object_del(sides[i].values, TRAINER_FOLDER);
        json_object_del(sides[i].values, TRAINER_SAVES);
    }
    DIR *folder = rank ? NULL : opendir(folders[0].text);
    reprieve_status status = REPRIEVE_OK;
    bool compared = rank;
    for (const char *name; !status && (name = rp_next_name(folder));)
        if (!fnmatch("*.safetensors", name, 0)) {
            compared = true;
            status = compare_plain_files(folders, name, result);
        }
    rp_close_folder(folder);
    return compared
               ? status
               : rp_fail(
                     REPRIEVE_ERR_MISMATCH,
                     "Trainer has not saved its model as safetensors, so it cannot be compared");
}

static reprieve_status compare_rank(side sides[2], uint32_t rank, rp_differences *result)
{
    char where[32] = "";
    if (sides[0].checkpoint->manifest.ranks > 1)
        RP_FORMAT(where, " (rank %u)", rank);
    reprieve_status status = open_rank(&sides[0], rank);
    if (!status && !(status = open_rank(&sides[1], rank)) &&
        !(status = compare_trainers(sides, rank, result))) {
        compare_tensors(sides, where, result);
        if (sides[0].values && sides[1].values)
            rp_compare_values(sides[0].values, sides[1].values, where, result);
    }
    for (int i = 0; i < 2; i++) {
        unmap_file(&sides[i].file);
        json_decref(sides[i].values);
        sides[i].values = NULL;
    }
    return status;
}

static reprieve_status compare_sides(side sides[2], rp_differences *result)
{
    const rp_manifest *one = &sides[0].checkpoint->manifest,
                      *other = &sides[1].checkpoint->manifest;
    if (one->ranks != other->ranks)
        return rp_fail(REPRIEVE_ERR_MISMATCH, "the program ran with %u ranks, and then with %u",
                       one->ranks, other->ranks);
    if (one->step != other->step)
        rp_note_difference(result, "reprieve.step", "%" PRIu64 ", not %" PRIu64, other->step,
                           one->step);
    reprieve_status status = REPRIEVE_OK;
    for (uint32_t rank = 0; !status && rank < one->ranks; rank++)
        status = compare_rank(sides, rank, result);
    return status;
}

reprieve_status rp_compare(const char *one_folder, const char *other_folder, rp_differences *result)
{
    *result = (rp_differences){.found = json_object()};
    side sides[2] = {0};
    reprieve_status status =
        result->found ? rp_checkpoint_open(&sides[0].checkpoint, one_folder) : rp_fail_memory();
    if (!status && !(status = rp_checkpoint_open(&sides[1].checkpoint, other_folder)))
        status = compare_sides(sides, result);
    rp_checkpoint_close(sides[0].checkpoint);
    rp_checkpoint_close(sides[1].checkpoint);
    return status;
}
