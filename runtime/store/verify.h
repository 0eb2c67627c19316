/* Checking every stored byte. It changes nothing, and works beside a live run. */
#ifndef RP_VERIFY_H
#define RP_VERIFY_H

#include "store/choice.h"
#include "store/progress.h"

typedef enum {
    RP_WHOLE,
    RP_DAMAGED,
    RP_UNREADABLE, /* just now, which says nothing about its bytes */
    RP_PRUNED,     /* by a live run, during the check */
} rp_verdict;

/* For _DAMAGED and _UNREADABLE, rp_error() has the cause. */
typedef void rp_verdict_fn(void *context, const char *name, rp_verdict verdict);

reprieve_status rp_verify_folder(const char *folder, rp_progress progress);

/* Gives a verdict on each commit that `choice` allows, or on all if it is open. `path` may also be
 * one commit's folder. Fails only if there is none to give a verdict on. */
reprieve_status rp_verify(const char *path, rp_choice choice, rp_progress progress,
                          rp_verdict_fn *on_verdict, void *context);

#endif
