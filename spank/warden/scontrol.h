/* Calls to the controller, through one `scontrol` child at a time. None of them blocks. */
#ifndef RP_SCONTROL_H
#define RP_SCONTROL_H

#include <sys/types.h>

#include "base/job.h"
#include "warden/facts.h"

typedef struct {
    const char *program;
    char job[48]; /* as scontrol must be told */
    bool asking;  /* the call is a query */
    pid_t child;  /* or 0 */
    int output;
    int64_t deadline_ms;
    char mark[16];
    char problem[256]; /* why the latest call that failed did */
} rp_scontrol;

void rp_scontrol_init(rp_scontrol *scontrol, const char *program, const rp_job *job);

/* Each is false if the child could not be started. */
bool rp_scontrol_query(rp_scontrol *scontrol);
bool rp_scontrol_requeue(rp_scontrol *scontrol);

/* Kills a child that has taken too long. Gives the time to call again. */
int64_t rp_scontrol_expire(rp_scontrol *scontrol, int64_t now_ms);

/* Takes the child's wait status. False if the call failed; a query that did not fills `facts`. */
bool rp_scontrol_finish(rp_scontrol *scontrol, int status, rp_facts *facts);

#endif
