#include "store/copy.h"

#include <isa-l/crc.h>
#include <string.h>

#define PIECE (64 << 10)

uint32_t rp_crc(uint32_t crc, const void *data, size_t size)
{
    return ~crc32_iscsi((unsigned char *)data, (int)size, ~crc);
}

uint32_t rp_copy_with_crc(uint32_t crc, void *to, const void *from, size_t size)
{
    for (size_t done = 0; done < size; done += PIECE) {
        size_t piece = size - done < PIECE ? size - done : PIECE;
        crc = rp_crc(crc, memcpy((char *)to + done, (const char *)from + done, piece), piece);
    }
    return crc;
}
