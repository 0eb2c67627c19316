#include "link/message.h"

#include <endian.h>
#include <string.h>

#include "base/text.h"

/* Ranks that disagree on it run different releases, and must not guess at each other's meaning. */
#define LINK_VERSION 3

rp_message rp_report(rp_kind kind, reprieve_status status)
{
    rp_message message = {.kind = kind, .status = status};
    if (status < 0)
        RP_COPY(message.text, rp_error());
    return message;
}

reprieve_status rp_adopt(const rp_message *message)
{
    if (message->status < 0)
        rp_set_error("%s", message->text);
    return message->status;
}

size_t rp_message_encode(const rp_message *message, uint8_t bytes[RP_MESSAGE_MAX])
{
    uint64_t numbers[RP_MESSAGE_NUMBERS] = {
        LINK_VERSION,   message->kind,    message->status, message->reasons, message->rank,
        message->count, message->serial,  message->step,   message->ms,      message->size,
        message->crc,   message->balance, message->heard,
    };
    for (size_t i = 0; i < RP_COUNT(numbers); i++)
        numbers[i] = htole64(numbers[i]);
    size_t length = strnlen(message->text, sizeof message->text - 1);
    memcpy(mempcpy(bytes, numbers, sizeof numbers), message->text, length);
    return sizeof numbers + length;
}

bool rp_message_decode(const uint8_t *bytes, size_t size, rp_message *message)
{
    uint64_t numbers[RP_MESSAGE_NUMBERS];
    if (size < sizeof numbers || size > RP_MESSAGE_MAX)
        return false;
    memcpy(numbers, bytes, sizeof numbers);
    for (size_t i = 0; i < RP_COUNT(numbers); i++)
        numbers[i] = le64toh(numbers[i]);
    if (numbers[0] != LINK_VERSION || numbers[1] == RP_NO_MESSAGE || numbers[1] >= RP_KIND_COUNT)
        return false;
    *message = (rp_message){
        .kind = (rp_kind)numbers[1],
        .status = (reprieve_status)numbers[2],
        .reasons = (uint32_t)numbers[3],
        .rank = (uint32_t)numbers[4],
        .count = (uint32_t)numbers[5],
        .serial = (uint32_t)numbers[6],
        .step = numbers[7],
        .ms = (int64_t)numbers[8],
        .size = numbers[9],
        .crc = (uint32_t)numbers[10],
        .balance = numbers[11],
        .heard = numbers[12],
    };
    memcpy(message->text, bytes + sizeof numbers, size - sizeof numbers);
    return true;
}
