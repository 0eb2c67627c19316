/* MPI_Abort under PMI is a request to kill the whole step, wardens included, and is the very one
 * that `scancel JOB.STEP` makes. Only here, on its way to Slurm, can it be known for what it is. So
 * the warden relays its task's PMI socket, and holds an abort back until the job's fate is settled.
 */
#ifndef RP_PMI_H
#define RP_PMI_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>

#define RP_PMI_SOCKETS 2

typedef struct {
    int from;
    int to;
    size_t sent;
    size_t length;
    char bytes[16384];
} rp_pmi_lane;

typedef struct {
    rp_pmi_lane requests;
    rp_pmi_lane answers;
    bool holds_abort;
} rp_pmi;

/* Takes over the sockets, which are -1 for a task with no PMI. */
void rp_pmi_init(rp_pmi *pmi, int task, int slurm);

void rp_pmi_watch(const rp_pmi *pmi, struct pollfd watched[RP_PMI_SOCKETS]);

/* Never blocks. True if the task has just asked for an abort, which is now held. */
bool rp_pmi_serve(rp_pmi *pmi);

void rp_pmi_release(rp_pmi *pmi);

#endif
