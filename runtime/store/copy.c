/* Data passes through a small stage, and the checksum is taken there. So it is the checksum of the
 * very bytes that were stored, even if another thread was changing the source. A stage this small
 * lets the processor compute while it waits for memory, which makes the checksum all but free. */
#include "store/copy.h"

#include <isa-l/crc.h>
#include <string.h>
#include <sys/param.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define LINE 64
#define STAGE 2048

uint32_t rp_crc(uint32_t crc, const void *data, size_t size)
{
    return ~crc32_iscsi((unsigned char *)data, (int)size, ~crc);
}

/* Bypasses the cache, which would first read each line that is about to be overwritten. */
static void copy_line(char *to, char *stage, const char *from)
{
#ifdef __SSE2__
#pragma GCC unroll 4
    for (size_t i = 0; i < LINE / sizeof(__m128i); i++) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)from + i);
        _mm_store_si128((__m128i *)stage + i, bytes);
        _mm_stream_si128((__m128i *)to + i, bytes);
    }
#else
    memcpy(to, memcpy(stage, from, LINE), LINE);
#endif
}

void rp_copy_fence(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

uint32_t rp_copy_with_crc(uint32_t crc, char *to, const char *from, size_t size)
{
    _Alignas(LINE) char stage[STAGE];
    for (size_t piece; size; to += piece, from += piece, size -= piece) {
        size_t to_line_end = LINE - (uintptr_t)to % LINE;
        if (to_line_end < LINE || size < LINE) {
            piece = MIN(to_line_end, size);
            memcpy(to, memcpy(stage, from, piece), piece);
        } else {
            piece = MIN(size / LINE * LINE, STAGE);
            for (size_t at = 0; at < piece; at += LINE) {
                __builtin_prefetch(from + at + STAGE);
                copy_line(to + at, stage + at, from + at);
            }
        }
        crc = rp_crc(crc, stage, piece);
    }
    return crc;
}
