/* Processes, as /proc shows them. */
#ifndef RP_PROCESS_H
#define RP_PROCESS_H

#include <dirent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* As shells have them. */
#define RP_EXIT_USAGE 2
#define RP_EXIT_CANNOT_RUN 126
#define RP_EXIT_NOT_FOUND 127

/* All zeros if the process is gone or hidden. */
typedef struct {
    pid_t pid;
    pid_t parent;
    char name[16];
    char state;
    int64_t threads;
    int64_t birth;   /* in ticks since boot; tells it from a later one with its id */
    int wait_status; /* while it is exiting or has not been reaped; otherwise 0 */
} rp_process;

rp_process rp_process_of(pid_t pid);
/* Its `pid` is not getpid() if /proc belongs to another namespace. */
rp_process rp_own_process(void);

/* Visits this process's ancestors, the parent first. True as soon as `visit` is. */
bool rp_search_ancestors(bool (*visit)(const rp_process *ancestor, void *context), void *context);

/* The next id in a listing of /proc, which may be NULL. After the last it closes that, and gives 0.
 */
pid_t rp_next_pid(DIR *all);

typedef struct {
    char text[37];
} rp_boot;

/* Differs between machines, and after a reboot. Empty if unknown. */
rp_boot rp_boot_id(void);

/* Those of these signals that this process does not ignore, as it would under nohup. */
sigset_t rp_heeded_signals(const int *numbers, size_t count);

#endif
