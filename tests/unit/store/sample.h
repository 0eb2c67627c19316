/* States, saves and files for the store's suites. */
#ifndef TESTS_SAMPLE_H
#define TESTS_SAMPLE_H

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "store/checkpoint.h"
#include "store/commit.h"
#include "store/files.h"
#include "store/writer.h"
#include "suite.h"

#define SNAPSHOT UINT64_MAX
#define STREAM 0
#define MIB (UINT64_C(1) << 20)
#define STEP_STATE_SIZE 5000

/* A state, and the memory behind it. */
typedef struct {
    rp_state *state;
    char *bytes;
    size_t size;
    size_t used;
} sample;

uint64_t next_random(uint64_t *seed);

/* Seed 0 gives zeros. Tensors take their memory from the front. */
sample sample_new(size_t size, uint64_t seed);
void sample_add(sample *owner, const char *name, reprieve_dtype dtype, size_t element_size,
                uint64_t count);
/* With one tensor of bytes. */
sample sample_of_bytes(size_t size, uint64_t seed);
void sample_free(sample *owner);

typedef struct {
    int calls;
    reprieve_status status;
    rp_shard shard;
    char error[RP_ERROR_MAX];
} outcome;

void note_outcome(void *result, reprieve_status status, const rp_shard *shard);
outcome try_save(const rp_state *state, const char *folder, uint32_t rank, uint64_t memory);
rp_shard save(const rp_state *state, const char *folder, uint32_t rank, uint64_t memory);
/* Fills the state from rank 0's file, which must hold just that. */
reprieve_status load(const char *folder, const rp_shard *shard, const rp_state *state);
/* That rank 0's file holds what sample_of_bytes() gives. */
void assert_holds(const char *folder, const rp_shard *shard, size_t size, uint64_t seed);

/* The test's working directory, which serves as the run directory. */
const char *here(void);
rp_job job_numbered(int64_t id, int64_t restarts);
rp_owner *claim_here(void);
void stage(rp_owner *owner, uint64_t step, rp_shard *shard);
reprieve_status commit_staged(rp_owner *owner, uint64_t step, rp_shard *shard, const char *tag);
/* Stages and commits. The state's seed is the step. */
void commit_step(rp_owner *owner, uint64_t step, const char *tag);
/* That every commit in the catalog loads. Gives the newest one's step, or 0. */
uint64_t assert_all_whole(void);
reprieve_status prune_to(rp_owner *owner, int64_t count);

/* The names that match, in order and separated by spaces. */
const char *names(const char *pattern);
const char *catalog_names(void);
const char *latest(void);
/* Valid until the next call. */
char *read_file(const char *path);
void write_file(const char *path, const char *text);
void flip_bit(const char *path, uint64_t offset, int bit);
void drop_from_cache(const char *path);
void shell(const char *command);

/* Sets a variable of tests/programs/faults.c, for the working directory. */
void inject(const char *variable, const char *value);
void stop_injecting(void);

/* Has the operation with this number fail, or kill the process. */
typedef struct {
    const char *variable;
    int point;
} fault;

/* Calls `life` in a child that meets the fault, and exits with its result. Gives the wait status.
 */
int live_with(fault planned, int (*life)(int variant), int variant);
/* Calls `survive` for one point after another, each in a fresh folder, until the fault no longer
 * fires. Each must leave only a released epoch behind. Gives the number of calls. */
int at_every_point(bool kills, void (*survive)(fault planned, int variant), int variant);

#endif
