/* Reads a header in the one form that the format allows. A JSON library takes ten times as long,
 * which for many small tensors is most of a load. */
#include "store/files.h"
#include "store/header.h"

typedef struct {
    const char *at;
    const char *end;
} cursor;

typedef struct {
    rp_spec spec;
    char name[RP_NAME_MAX + 1];
    uint64_t shape[RP_DIMENSIONS_MAX];
    uint64_t whole[RP_DIMENSIONS_MAX];
    uint64_t offsets[RP_DIMENSIONS_MAX];
    uint64_t bounds[RP_DIMENSIONS_MAX];
} entry;

static inline bool take(cursor *text, const char *expected)
{
    size_t length = strlen(expected);
    bool found = (size_t)(text->end - text->at) >= length && !memcmp(text->at, expected, length);
    text->at += found ? length : 0;
    return found;
}

static bool take_number(cursor *text, uint64_t *number)
{
    const char *first = text->at;
    for (*number = 0; text->at < text->end && *text->at >= '0' && *text->at <= '9'; text->at++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *text->at - '0', number))
            return false;
    return text->at > first;
}

/* Gives how many there are, or -1. */
static int take_list(cursor *text, uint64_t numbers[RP_DIMENSIONS_MAX])
{
    if (text->at < text->end && *text->at == ']')
        return 0;
    int count = 0;
    do {
        if (count == RP_DIMENSIONS_MAX || !take_number(text, &numbers[count++]))
            return -1;
    } while (take(text, ","));
    return count;
}

static bool keep_name(char name[RP_NAME_MAX + 1], const char *bytes, size_t length)
{
    if (!bytes || length > RP_NAME_MAX || memchr(bytes, '\0', length))
        return false;
    *(char *)mempcpy(name, bytes, length) = '\0';
    return true;
}

static bool take_name(cursor *text, char name[RP_NAME_MAX + 1])
{
    const char *first = text->at;
    if (!take(text, "\""))
        return false;
    bool escaped = false;
    for (; text->at < text->end && *text->at != '"'; text->at++)
        if (*text->at == '\\' && text->at + 1 < text->end) {
            escaped = true;
            text->at++;
        }
    if (!take(text, "\""))
        return false;
    if (!escaped)
        return keep_name(name, first + 1, text->at - first - 2);
    json_t *string = json_loadb(first, text->at - first, JSON_DECODE_ANY, NULL);
    bool kept = keep_name(name, json_string_value(string), json_string_length(string));
    json_decref(string);
    return kept;
}

/* Tries the previous tensor's type first. */
static bool take_dtype(cursor *text, reprieve_dtype *dtype)
{
    reprieve_dtype first = *dtype;
    do {
        cursor after = *text;
        if (take(&after, rp_dtype_name(*dtype)) && take(&after, RP_BEFORE_SHAPE)) {
            *text = after;
            return true;
        }
        *dtype = rp_dtype_name(*dtype + 1) ? *dtype + 1 : 0;
    } while (*dtype != first);
    return false;
}

static bool take_placement(cursor *text, entry *next)
{
    rp_spec *spec = &next->spec;
    spec->whole = NULL;
    spec->shared = !take(text, "-");
    if (spec->shared && !take(text, "=")) {
        spec->whole = next->whole;
        if (!spec->ndim || take_list(text, next->offsets) != (int)spec->ndim || !take(text, "/") ||
            take_list(text, next->whole) != (int)spec->ndim)
            return false;
    }
    return take(text, ";");
}

static bool take_entry(cursor *text, entry *next)
{
    if (!take_name(text, next->name) || !take(text, RP_BEFORE_DTYPE) ||
        !take_dtype(text, &next->spec.dtype))
        return false;
    int ndim = take_list(text, next->shape);
    next->spec.ndim = ndim;
    return ndim >= 0 && take(text, RP_BEFORE_OFFSETS) && take_list(text, next->bounds) == 2 &&
           take(text, RP_ENTRY_CLOSING);
}

/* Where each width's tensors start is known only at the end, so it is learnt from the first one. */
static bool lies_in_turn(const rp_state *index, const entry *next, uint64_t starts[RP_WIDTHS])
{
    const rp_tensor *added = rp_state_newest(index);
    if (index->widths[added->width].count == 1)
        starts[added->width] = next->bounds[0];
    return next->bounds[0] == starts[added->width] + added->offset &&
           next->bounds[1] == next->bounds[0] + added->size;
}

static bool covers_data(const rp_state *index, const uint64_t starts[RP_WIDTHS], uint64_t size)
{
    uint64_t covered = 0;
    for (int width = 0; width < RP_WIDTHS; covered += index->widths[width++].size)
        if (index->widths[width].count && starts[width] != covered)
            return false;
    return covered == size;
}

static bool is_padding(cursor text)
{
    while (take(&text, " "))
        continue;
    return text.at == text.end;
}

reprieve_status rp_header_parse(const char *header, size_t size, uint64_t data_size,
                                rp_state *index)
{
    if (!rp_header_covers(header, size, data_size))
        return REPRIEVE_ERR_DAMAGED;
    cursor placements = {header + rp_header_end_of_crcs(data_size), header + size};
    if (!take(&placements, RP_PLACEMENTS_OPENING))
        return REPRIEVE_ERR_DAMAGED;
    cursor entries = {memchr(placements.at, '"', placements.end - placements.at), placements.end};
    placements.end = entries.at;
    if (!entries.at || !take(&entries, RP_METADATA_CLOSING))
        return REPRIEVE_ERR_DAMAGED;

    entry next = {.spec = {.name = next.name, .shape = next.shape, .offsets = next.offsets}};
    uint64_t starts[RP_WIDTHS] = {0};
    while (take(&entries, ",")) {
        if (!take_entry(&entries, &next) || !take_placement(&placements, &next))
            return REPRIEVE_ERR_DAMAGED;
        reprieve_status status = rp_state_put(index, &next.spec);
        if (status == REPRIEVE_ERR_SYSTEM)
            return status;
        if (status || !lies_in_turn(index, &next, starts))
            return REPRIEVE_ERR_DAMAGED;
    }
    bool sound = placements.at == placements.end && take(&entries, "}") && is_padding(entries) &&
                 covers_data(index, starts, data_size);
    return sound ? REPRIEVE_OK : REPRIEVE_ERR_DAMAGED;
}
