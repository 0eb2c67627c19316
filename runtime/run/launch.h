/* What a run is, from its arguments, its launcher and its warden. Fixed once the run is open. */
#ifndef RP_LAUNCH_H
#define RP_LAUNCH_H

#include <limits.h>

#include "base/job.h"
#include "settings/settings.h"

#define RP_RANKS_MAX (1 << 20)

typedef struct {
    char directory[PATH_MAX]; /* absolute */
    rp_settings settings;
    rp_job job;
    uint32_t rank;
    uint32_t ranks;
    char identity[256]; /* the same for the ranks of one launch, and unlike other launches' */
    char place[160];    /* the same for ranks that can share a local socket */
} rp_launch;

/* Also creates the directory. Gives the socket to the warden, or -1, whatever the result. */
reprieve_status rp_launch_discover(rp_launch *launch, const char *directory,
                                   const char *const *settings, int *warden);

#endif
