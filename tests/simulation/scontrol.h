/* A warden's call to the controller. */
#ifndef SIMULATION_SCONTROL_H
#define SIMULATION_SCONTROL_H

#include "warden/facts.h"
#include "world.h"

typedef struct {
    run *from;
    actor *caller;
    bool is_requeue;
    bool only_if_running; /* "Incomplete" */
    bool is_late;         /* it, or the answer on which it rests, has been held up */

    bool has_returned;
    bool is_answered;
    rp_facts facts;
} scontrol_call;

void slurm_call(scontrol_call *call);

#endif
