/* A failure is a status plus a message that is kept per thread. The caller decides what to print.
 */
#ifndef RP_ERROR_H
#define RP_ERROR_H

#include <errno.h>

#include "reprieve.h"

#define RP_ERROR_MAX 768
#define RP_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))
#define RP_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Both keep errno, and accept rp_error() itself among the arguments. */
void rp_set_error(const char *format, ...) RP_PRINTF(1);
/* Adds errno's text and, where there is a usual one, the remedy. */
void rp_set_system_error(const char *format, ...) RP_PRINTF(1);

const char *rp_error(void);

/* Macros, so that the compiler and the analyser see which status comes back. */
#define rp_fail(status, ...) (rp_set_error(__VA_ARGS__), (status))
#define rp_fail_errno(...) (rp_set_system_error(__VA_ARGS__), REPRIEVE_ERR_SYSTEM)
#define rp_fail_memory() rp_fail(REPRIEVE_ERR_SYSTEM, "out of memory")

#endif
