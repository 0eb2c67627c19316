/* CRC32C, alone and fused with a copy. Each call continues from `crc`, which starts as 0. */
#ifndef RP_COPY_H
#define RP_COPY_H

#include <stddef.h>
#include <stdint.h>

/* For less than 2 GiB at a time. */
uint32_t rp_crc(uint32_t crc, const void *data, size_t size);

/* Other threads, and the disk, may see the copy only after this thread has called the fence. */
uint32_t rp_copy_with_crc(uint32_t crc, char *to, const char *from, size_t size);
void rp_copy_fence(void);

#endif
