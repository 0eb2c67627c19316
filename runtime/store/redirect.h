/* Under `reprieve drill`, each run directory is replaced by a twin in the drill's scratch folder.
 * A process knows of the drill from its environment or, if that was cleared, from its ancestors. */
#ifndef RP_REDIRECT_H
#define RP_REDIRECT_H

#include "settings/settings.h"
#include "store/files.h"

#define RP_DRILL_VARIABLE "REPRIEVE_DRILL"
/* The drill has this name, and its scratch folder open under this number. */
#define RP_DRILL_NAME "reprieve-drill"
#define RP_DRILL_FD 63

/* In the scratch folder. A twin is the real, absolute path below the first. */
#define RP_DRILL_TWINS "run"
#define RP_DRILL_ORDERS "orders.json" /* settings, which overrule all others */
#define RP_DRILL_OPENED "opened"      /* each rank appends "PID TWIN" and a NUL */

/* The scratch folder of the drill above this process; empty if there is none. */
rp_path rp_drill_scratch(void);

/* The twin of `directory` under a drill, and otherwise `directory` itself. */
rp_path rp_redirect(const char *directory);

/* For a rank that opens a run: also takes the drill's orders, and tells it of the run. */
reprieve_status rp_redirect_run(char *directory, size_t size, rp_settings *settings);

#endif
