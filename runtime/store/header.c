#include "store/header.h"

#include <endian.h>

#include "store/files.h"
#include "store/layout.h"

static const char opening[] =
    "{\"" RP_METADATA_KEY "\":{\"reprieve.chunk_bytes\":\"1048576\",\"reprieve.crc32c\":\"";
_Static_assert(RP_CHUNK == 1 << 20, "the header states the chunk size");

#define CRC_DIGITS 8
#define DECIMAL_MAX 20

static size_t crc_position(uint64_t chunk)
{
    return RP_LENGTH_WORD + sizeof opening - 1 + chunk * CRC_DIGITS;
}

size_t rp_header_end_of_crcs(uint64_t data_size)
{
    return crc_position(rp_pieces(data_size, RP_CHUNK));
}

/* printf would be most of the cost of saving many small tensors. */
static char *put_decimal(char *at, uint64_t number)
{
    char *end = at + 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > at; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

static char *put_list(char *at, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i)
            *at++ = ',';
        at = put_decimal(at, numbers[i]);
    }
    return at;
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
    size_t length = string ? json_dumpb(string, at, 6 * RP_NAME_MAX + 2, JSON_ENCODE_ANY) : 0;
    json_decref(string);
    return length ? at + length : NULL;
}

static char *put_placement(char *at, const rp_spec *spec)
{
    if (rp_is_part(spec))
        at =
            put_list(stpcpy(put_list(at, spec->offsets, spec->ndim), "/"), spec->whole, spec->ndim);
    else
        *at++ = spec->shared ? '=' : '-';
    return stpcpy(at, ";");
}

bool rp_header_describe(rp_tensor *tensor, char texts[RP_TEXTS_MAX])
{
    const rp_spec *spec = &tensor->spec;
    char *entry = put_placement(texts, spec);
    char *at = put_name(stpcpy(entry, ","), spec->name);
    if (!at)
        return false;
    at = stpcpy(stpcpy(stpcpy(at, RP_BEFORE_DTYPE), rp_dtype_name(spec->dtype)), RP_BEFORE_SHAPE);
    at = stpcpy(put_list(at, spec->shape, spec->ndim), RP_BEFORE_OFFSETS);
    tensor->texts = texts;
    tensor->placement_length = entry - texts;
    tensor->entry_length = at - entry;
    return true;
}

/* Allows each offset the digits of the largest, so that no pass over the tensors is needed. */
size_t rp_header_size_for(size_t tensors, size_t texts_length, uint64_t data_size)
{
    char digits[DECIMAL_MAX];
    size_t offsets_length =
        2 * (put_decimal(digits, data_size) - digits) + strlen("," RP_ENTRY_CLOSING);
    return rp_round_up(rp_header_end_of_crcs(data_size) +
                           strlen(RP_PLACEMENTS_OPENING RP_METADATA_CLOSING) + texts_length +
                           tensors * offsets_length + strlen("}"),
                       RP_BLOCK);
}

size_t rp_header_size(const rp_state *state)
{
    return rp_header_size_for(HASH_COUNT(state->tensors), state->texts_length, state->size);
}

void rp_header_render(char *header, const rp_state *state)
{
    size_t size = rp_header_size(state);
    uint64_t length = htole64(size - RP_LENGTH_WORD);
    memcpy(mempcpy(header, &length, sizeof length), opening, sizeof opening - 1);

    char *at = stpcpy(header + rp_header_end_of_crcs(state->size), RP_PLACEMENTS_OPENING);
    RP_EACH_TENSOR(tensor, state)
        at = mempcpy(at, tensor->texts, tensor->placement_length);
    at = stpcpy(at, RP_METADATA_CLOSING);
    RP_EACH_TENSOR(tensor, state) {
        uint64_t offset = rp_state_offset(state, tensor);
        at = mempcpy(at, tensor->texts + tensor->placement_length, tensor->entry_length);
        at = stpcpy(put_list(at, (uint64_t[]){offset, offset + tensor->size}, 2), RP_ENTRY_CLOSING);
    }
    *at++ = '}';
    memset(at, ' ', header + size - at);
}

static void put_crc(char *at, uint32_t crc)
{
    for (int digit = CRC_DIGITS - 1; digit >= 0; digit--, crc >>= 4)
        at[digit] = "0123456789abcdef"[crc & 15];
}

void rp_header_set_crc(char *header, uint64_t chunk, uint32_t crc)
{
    put_crc(header + crc_position(chunk), crc);
}

bool rp_header_has_crc(const char *header, uint64_t chunk, uint32_t crc)
{
    char digits[CRC_DIGITS];
    put_crc(digits, crc);
    return !memcmp(header + crc_position(chunk), digits, sizeof digits);
}

uint64_t rp_header_claimed_size(const char *header)
{
    uint64_t length;
    memcpy(&length, header, sizeof length);
    return le64toh(length) + RP_LENGTH_WORD;
}

bool rp_header_covers(const char *header, size_t size, uint64_t data_size)
{
    size_t end = rp_header_end_of_crcs(data_size);
    return end < size && header[end] == '"' &&
           !memcmp(header + RP_LENGTH_WORD, opening, sizeof opening - 1);
}
