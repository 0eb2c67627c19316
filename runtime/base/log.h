#ifndef RP_LOG_H
#define RP_LOG_H

#include "base/error.h"

#define RP_LOG_MAX 1024

/* Writes "reprieve: ..." to stderr as one line, in one write. Keeps errno. */
void rp_log(const char *format, ...) RP_PRINTF(1);

#endif
