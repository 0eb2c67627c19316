#include "store/header.h"

#include <endian.h>
#include <stdlib.h>

#include "store/files.h"
#include "store/layout.h"

static const char opening[] =
    "{\"" RP_METADATA_KEY "\":{\"reprieve.chunk_bytes\":\"1048576\",\"reprieve.crc32c\":\"";
_Static_assert(RP_CHUNK == 1048576, "the header states the chunk size");

#define CRC_DIGITS 8
#define DECIMAL_MAX 20

static size_t crc_position(uint64_t chunk)
{
    return RP_LENGTH_WORD + sizeof opening - 1 + chunk * CRC_DIGITS;
}

static size_t end_of_crcs(uint64_t data_size)
{
    return crc_position(rp_pieces(data_size, RP_CHUNK));
}

char *rp_put_decimal(char *at, uint64_t number)
{
    char *end = at + 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > at; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

/* Allows each offset the digits of the largest, so that no pass over the tensors is needed. */
size_t rp_header_size_for(size_t tensors, size_t entries_length, uint64_t data_size)
{
    char digits[DECIMAL_MAX];
    size_t offsets_length = 2 * (rp_put_decimal(digits, data_size) - digits) + strlen(",]}");
    return rp_round_up(end_of_crcs(data_size) + strlen("\"}") + entries_length +
                           tensors * offsets_length + strlen("}"),
                       RP_BLOCK);
}

size_t rp_header_size(const rp_state *state)
{
    return rp_header_size_for(HASH_COUNT(state->tensors), state->entries_length, state->size);
}

void rp_header_render(char *header, const rp_state *state)
{
    size_t size = rp_header_size(state);
    uint64_t length = htole64(size - RP_LENGTH_WORD);
    memcpy(mempcpy(header, &length, sizeof length), opening, sizeof opening - 1);

    char *at = mempcpy(header + end_of_crcs(state->size), "\"}", 2);
    for (const rp_tensor *tensor = state->tensors; tensor; tensor = tensor->hh.next) {
        uint64_t offset = rp_state_offset(state, tensor);
        at = rp_put_decimal(mempcpy(at, tensor->entry, tensor->entry_length), offset);
        *at++ = ',';
        at = mempcpy(rp_put_decimal(at, offset + tensor->size), "]}", 2);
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
    size_t end = end_of_crcs(data_size);
    return end < size && header[end] == '"' &&
           !memcmp(header + RP_LENGTH_WORD, opening, sizeof opening - 1);
}

bool rp_header_is_of(const char *header, size_t size, uint64_t data_size, const rp_state *state)
{
    char *ours = data_size == state->size && size == rp_header_size(state) ? malloc(size) : NULL;
    if (!ours)
        return false;
    rp_header_render(ours, state);
    size_t from = end_of_crcs(data_size);
    bool same = !memcmp(header + from, ours + from, size - from);
    free(ours);
    return same;
}
