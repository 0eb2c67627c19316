/* Threads that share one job with the caller. They last only as long as the job, so nothing idles
 * in the host program or is missed by a forked child. */
#ifndef RP_CREW_H
#define RP_CREW_H

#include <stdatomic.h>

#include "base/thread.h"

#define RP_CREW_MAX 16

typedef struct {
    pthread_t threads[RP_CREW_MAX];
    size_t count;
} rp_crew;

/* How many threads, the caller included, should share `pieces` of work: one for each processor
 * that we may use, yet `at_least` that many where they mostly wait for the disk. */
size_t rp_crew_size(uint64_t pieces, size_t at_least);

/* Starts up to `size` - 1 threads. The caller runs `body` too, so the job needs none of them. */
void rp_crew_start(rp_crew *crew, size_t size, void *(*body)(void *), void *job);
void rp_crew_join(rp_crew *crew);

/* The first error among a crew's threads. Starts as all zeros. */
typedef struct {
    atomic_bool is_taken;
    char text[RP_ERROR_MAX];
} rp_first_error;

/* Keeps this thread's error, unless it has one already. */
void rp_keep_first_error(rp_first_error *first);

#endif
