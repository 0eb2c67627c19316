/* The processes below the warden, as /proc shows them. */
#ifndef RP_FAMILY_H
#define RP_FAMILY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Every warden's process name. */
#define RP_WARDEN_NAME "reprieve-warden"

/* Whether `pid` is `ancestor` or lies below it, with no warden in between. */
bool rp_descends_from(pid_t pid, pid_t ancestor);

bool rp_is_in_debugger(pid_t pid);
bool rp_is_dumping_core(pid_t pid);

/* Whether the process maps a file whose path holds `library`. */
bool rp_has_loaded(pid_t pid, const char *library);

/* Whether any of our descendants has the runtime library loaded. */
bool rp_family_is_linked(void);

typedef struct {
    int signalled;
    bool has_steps; /* an srun is among them, and its tasks have wardens of their own */
} rp_catchers;

/* Sends the signal to the topmost descendants that catch it, passing over shells and launchers. */
rp_catchers rp_signal_catchers(int signal);

#endif
