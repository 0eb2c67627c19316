/* Who owns an epoch: enough to name the run, and to tell on its own machine that it has died. */
#ifndef RP_IDENTITY_H
#define RP_IDENTITY_H

#include <jansson.h>

#include "base/error.h"
#include "base/job.h"

typedef struct {
    json_int_t token; /* drawn afresh for each claim */
    json_int_t job;
    json_int_t restarts;
    json_int_t pid;
    json_int_t started; /* in ticks since boot */
    char node[64];
    char pid_space[96]; /* the boot and the pid namespace; empty if unknown */
} rp_identity;

rp_identity rp_identity_of_self(const rp_job *job);
bool rp_identity_is_dead(const rp_identity *who);

json_t *rp_identity_encode(const rp_identity *who);
bool rp_identity_decode(json_t *content, rp_identity *who);

#endif
