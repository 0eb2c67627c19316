/* An idle process beside the task. Slurm sends a signal to the warden alone, to its process group
 * or to every process, and does not say which. What the witness got, the task got too. */
#ifndef RP_WITNESS_H
#define RP_WITNESS_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t pid; /* 0 for none */
    int socket;
} rp_witness;

/* Starts one in that process group. All signals must be blocked. */
bool rp_witness_start(rp_witness *witness, pid_t group);

/* Whether it has had this signal from this sender too. It vouches for each signal once. */
bool rp_witness_saw(const rp_witness *witness, int signal, pid_t sender);

/* Ends and reaps it. */
void rp_witness_stop(rp_witness *witness);

#endif
