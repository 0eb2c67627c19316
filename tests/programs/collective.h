/* A blocking sum over the ranks of one machine. MPI would do, but it spins while it waits, and many
 * of these run side by side. */
#ifndef TESTS_COLLECTIVE_H
#define TESTS_COLLECTIVE_H

#include <stdbool.h>
#include <stdint.h>

/* Each is false if a rank is missing. `group` is a number that no other test uses. */
bool collective_join(uint64_t group, uint32_t rank, uint32_t ranks);
bool collective_sum(uint64_t values[2]);

#endif
