/* Making an older commit the one that the next run resumes from. Nothing is deleted, and after a
 * kill at any point a run resumes either where it would have, or where it was asked to. */
#ifndef RP_ROLLBACK_H
#define RP_ROLLBACK_H

#include "base/job.h"
#include "store/choice.h"
#include "store/progress.h"

typedef struct {
    bool repeated;                 /* an earlier restart of this job has done it */
    char name[RP_COMMIT_NAME_MAX]; /* of the point to resume from, as is the step */
    uint64_t step;
    json_t *set_aside; /* the names that those commits had. The caller releases it */
} rp_rollback;

/* An open choice is the point to resume from before the newest. A tag makes an untagged twin of
 * that commit. Checks every byte of the target first, and fails if a run owns the directory. */
reprieve_status rp_roll_back(const char *directory, rp_choice choice, const rp_job *job,
                             rp_progress progress, rp_rollback *result);

#endif
