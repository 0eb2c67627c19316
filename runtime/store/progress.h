#ifndef RP_PROGRESS_H
#define RP_PROGRESS_H

#include <stdint.h>

/* Hears from long work, on the caller's thread, how many of its bytes are done. */
typedef struct {
    void (*report)(void *context, uint64_t done, uint64_t total); /* may be NULL */
    void *context;
} rp_progress;

static inline void rp_progress_report(rp_progress progress, uint64_t done, uint64_t total)
{
    if (progress.report)
        progress.report(progress.context, done, total);
}

#endif
