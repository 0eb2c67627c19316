/* The two ends of a vote, each run by one thread. As kernels, they keep it off the copy engines,
 * where a snapshot would hold it up. */
#ifndef RP_VOTE_H
#define RP_VOTE_H

#include "kernel.h"

/* Words of a ballot. The all-reduce sums each over the ranks. */
enum {
    RP_BALLOT_VOTERS,
    RP_BALLOT_STEP,
    RP_BALLOT_REASONS, /* one counter for each reason's bit */
    RP_VOTE_REASONS = 9,
    RP_BALLOT_WORDS = RP_BALLOT_REASONS + RP_VOTE_REASONS,
    RP_VOTE_SLOTS = 16,
};

/* In host memory that the device has mapped. */
typedef struct {
    uint64_t wishes[RP_VOTE_REASONS]; /* they only rise, so nothing has to clear them */
    uint64_t tallied;                 /* votes, whose sums are in their slots */
    uint64_t sums[RP_VOTE_SLOTS][RP_BALLOT_WORDS];
} rp_vote_board;

typedef struct {
    uint64_t board;
    uint64_t ballot; /* in device memory */
    uint64_t number; /* of votes before this one */
    uint64_t step;
} rp_vote_job;

RP_KERNEL_CODE uint64_t rp_vote_load(const uint64_t *word)
{
#ifdef __CUDACC__
    return *(const volatile uint64_t *)word;
#else
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
}

/* Whoever sees the value also sees what was written before it. */
RP_KERNEL_CODE void rp_vote_publish(uint64_t *word, uint64_t value) /* NOLINT: it is written */
{
#ifdef __CUDA_ARCH__
    __threadfence_system();
    *(volatile uint64_t *)word = value;
#else
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

RP_KERNEL_CODE void rp_vote_cast_thread(const rp_vote_job *job)
{
    const rp_vote_board *board = RP_AT(const rp_vote_board, job->board);
    uint64_t *ballot = RP_AT(uint64_t, job->ballot);
    ballot[RP_BALLOT_VOTERS] = 1;
    ballot[RP_BALLOT_STEP] = job->step;
    for (int bit = 0; bit < RP_VOTE_REASONS; bit++)
        ballot[RP_BALLOT_REASONS + bit] = rp_vote_load(&board->wishes[bit]);
}

RP_KERNEL_CODE void rp_vote_tally_thread(const rp_vote_job *job)
{
    rp_vote_board *board = RP_AT(rp_vote_board, job->board);
    const uint64_t *ballot = RP_AT(const uint64_t, job->ballot);
    for (int word = 0; word < RP_BALLOT_WORDS; word++)
        board->sums[job->number % RP_VOTE_SLOTS][word] = ballot[word];
    rp_vote_publish(&board->tallied, job->number + 1);
}

#endif
