/* Data passes through a small stage, and the checksum is taken there. So it is the checksum of the
 * very bytes that were stored, even if another thread was changing the source. A stage this small
 * lets the processor compute while it waits for memory, which makes the checksum all but free. */
#include "store/copy.h"

#include <isa-l/crc.h>
#include <string.h>
#include <sys/param.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

#define LINE 64
#define STAGE 2048

uint32_t rp_crc(uint32_t crc, const void *data, size_t size)
{
    return ~crc32_iscsi((unsigned char *)data, (int)size, ~crc);
}

/* These bypass the cache, which would first read each line that is about to be overwritten. */
#ifdef __SSE2__
#define COPY_LINES(vector, load, stream)                                          \
    for (size_t line = 0; line < size; line += LINE) {                            \
        __builtin_prefetch(from + line + STAGE);                                  \
        _Pragma("GCC unroll 4") for (size_t i = 0; i < LINE; i += sizeof(vector)) \
        {                                                                         \
            vector bytes = load((const vector *)(from + line + i));               \
            *(vector *)(stage + line + i) = bytes;                                \
            stream((vector *)(to + line + i), bytes);                             \
        }                                                                         \
    }

__attribute__((target("avx2"))) static void copy_wide_lines(char *to, char *stage, const char *from,
                                                            size_t size)
{
    COPY_LINES(__m256i, _mm256_loadu_si256, _mm256_stream_si256)
}

static void copy_lines(char *to, char *stage, const char *from, size_t size)
{
    if (__builtin_cpu_supports("avx2"))
        copy_wide_lines(to, stage, from, size);
    else
        COPY_LINES(__m128i, _mm_loadu_si128, _mm_stream_si128)
}
#else
static void copy_lines(char *to, char *stage, const char *from, size_t size)
{
    memcpy(to, memcpy(stage, from, size), size);
}
#endif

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
            copy_lines(to, stage, from, piece);
        }
        crc = rp_crc(crc, stage, piece);
    }
    return crc;
}
