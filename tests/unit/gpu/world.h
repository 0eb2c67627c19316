/* Two ranks in real processes, each with a stream. On a real GPU they share it. */
#ifndef TESTS_WORLD_H
#define TESTS_WORLD_H

#include <stdatomic.h>

#include "device.h"
#include "gpu/collectives.h"
#include "gpu/voter.h"
#include "reprieve_cuda.h"

#define RANKS 2

/* Whose communicator carries the vote. */
enum {
    REPRIEVES,
    PROGRAMS,
    PROGRAMS_NOT_BLOCKING,
    COMM_KINDS
};

/* All ranks see it. */
extern struct world {
    _Atomic pid_t pids[RANKS];
    atomic_uint marks; /* how far the test has got */
    _Atomic uint64_t steps[RANKS];
    atomic_bool has_id;
    rp_nccl_id id;
    char id_text[512];
} * world;

extern uint32_t rank;
extern CUstream stream;
extern void *comm; /* the program's, if it has one */
extern reprieve_run *run;

/* Calls `body` on each rank. Each must pass, or be killed by SIGKILL. */
void on_gpu_ranks(void (*body)(int variant), int variant);

void await_mark(unsigned mark);
/* The marks count the ranks that have come. */
void meet_others(void);

void make_comm(int kind);
/* In the directory "run". `setting` may be NULL. */
void open_run(const char *setting);
/* Makes a communicator, opens the run, attaches and restores. */
void start_run(int kind, uint32_t lag, const char *setting);
/* Queues a collective of the program's own. Gives NCCL's result. */
int reduce_something(void);
/* Gives the first result that is not REPRIEVE_OK. */
reprieve_status step_to_the_end(void);
/* With no run. Rank 0 leaves the id to start with in `world->id_text`. */
rp_voter *new_voter(uint32_t lag, int64_t patience_ms, void (*on_broken)(void *context));
size_t count_commits(void);

#endif
