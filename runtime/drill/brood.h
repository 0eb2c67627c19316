/* The drill's descendants. It is their subreaper, so none gets away by detaching. */
#ifndef RP_BROOD_H
#define RP_BROOD_H

#include <sys/types.h>

#include "base/error.h"

/* Also holds back the signals that would end this process before it has cleaned up. */
void rp_brood_prepare(void);

/* Lets them through again, and so dies of one that has come meanwhile. */
void rp_brood_give_way(void);

/* Runs `command` out of the terminal's reach, with its output in the file. */
reprieve_status rp_brood_start(char **command, const char *output, pid_t *child);

/* Waits a moment. Gives the signal that has asked this process to end, if any ever has. */
int rp_brood_pause(void);

/* Reaps what has ended. True if `child` was among them. */
bool rp_brood_reap(pid_t child, int *wait_status);

/* Passes over a process that is no descendant, as an id from another pid namespace would name. */
bool rp_brood_signal(pid_t pid, int signal);

/* Kills them all, parents first, so that no script goes on to its next line. */
reprieve_status rp_brood_kill(void);

#endif
