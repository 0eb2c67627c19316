#ifndef RP_PROCESS_H
#define RP_PROCESS_H

#include <sys/types.h>

typedef struct {
    pid_t parent; /* 0 if the process is gone or hidden */
    char name[16];
} rp_process;

rp_process rp_process_of(pid_t pid);

#endif
