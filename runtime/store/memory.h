#ifndef RP_MEMORY_H
#define RP_MEMORY_H

#include <stdint.h>

/* rp_memory_headroom(), with /proc and /sys taken to be under `root`. */
uint64_t rp_memory_headroom_under(const char *root);

#endif
