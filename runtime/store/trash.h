/* Deleting. A folder is first renamed into the owner's epoch, where no other run can reach it and
 * where the next claim finds whatever a kill leaves. */
#ifndef RP_TRASH_H
#define RP_TRASH_H

#include "store/epoch.h"

/* Takes a folder that holds only what Reprieve wrote. One that is already gone is no failure. */
reprieve_status rp_trash_add(rp_owner *owner, const char *path);
/* The same for those in `folder` whose names start with `prefix`. */
reprieve_status rp_trash_add_all(rp_owner *owner, const char *folder, const char *prefix);
/* Deletes what has been taken, as far as it can. */
void rp_trash_empty(rp_owner *owner);

/* The same two steps for a commit, in which the user may have put files. Those go back to the run
 * directory, in a folder named after the commit. */
reprieve_status rp_trash_add_commit(rp_owner *owner, const rp_commit *commit);
reprieve_status rp_trash_empty_commits(rp_owner *owner);

#define RP_ASIDE_DAMAGED "damaged"
#define RP_ASIDE_ROLLED_BACK "rolled-back"

/* Takes a commit in the same way, and puts all of it back with `mark` before its name. */
reprieve_status rp_trash_set_aside(rp_owner *owner, const char *name, const char *mark);

#endif
