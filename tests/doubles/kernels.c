/* The kernels that the double can launch. Reprieve's run their real code, one thread at a time. */
#include <unistd.h>

#include "model.h"

#define RP_AT(type, address) ((type *)model_at(address, sizeof(type), _Alignof(type)))
#include "../../contrib/examples/cuda/fit.h"
#include "pack.h"
#include "vote.h"

static void pack(const void *argument, uint32_t blocks, uint32_t threads)
{
    const rp_pack_job *job = argument;
    const rp_pack_tables *tables = RP_AT(const rp_pack_tables, job->tables);
    /* The kernel indexes these, so RP_AT sees only the first. */
    model_at(job->extents, job->extent_count * sizeof(rp_pack_extent), 1);
    for (uint32_t block = 0; block < blocks; block++) {
        uint32_t sum = 0;
        for (uint32_t thread = 0; thread < threads; thread++)
            sum ^= rp_pack_thread(job, tables->next_row, block, thread);
        *RP_AT(uint32_t, job->remainders + block / RP_PACK_TILES * sizeof sum) ^= sum;
    }
}

static void vote_cast(const void *argument, uint32_t blocks, uint32_t threads)
{
    (void)blocks, (void)threads;
    rp_vote_cast_thread(argument);
}

static void vote_tally(const void *argument, uint32_t blocks, uint32_t threads)
{
    (void)blocks, (void)threads;
    rp_vote_tally_thread(argument);
}

static void run_example(void (*work)(const struct fit *, uint32_t), const struct fit *given,
                        uint32_t threads)
{
    struct fit fit = *given;
    float **arrays[] = {&fit.weights, &fit.velocities, &fit.gradients};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        *arrays[i] = model_at((uintptr_t)*arrays[i], FIT_WEIGHTS * sizeof(float), sizeof(float));
    for (uint32_t thread = 0; thread < threads; thread++)
        work(&fit, thread);
}

static void fit_gradient(const void *argument, uint32_t blocks, uint32_t threads)
{
    run_example(fit_gradient_of, argument, blocks * threads);
}

static void fit_update(const void *argument, uint32_t blocks, uint32_t threads)
{
    run_example(fit_update_of, argument, blocks * threads);
}

static void hold(const void *argument, uint32_t blocks, uint32_t threads)
{
    (void)blocks, (void)threads;
    while (!*RP_AT(atomic_uint, *(const uint64_t *)argument) && !model_has_failed())
        usleep(200);
}

static void trap(const void *argument, uint32_t blocks, uint32_t threads)
{
    (void)argument, (void)blocks, (void)threads;
    model_trap(CUDA_ERROR_LAUNCH_FAILED);
}

const model_kernel model_kernels[] = {
    {"rp_pack", sizeof(rp_pack_job), pack},
    {"rp_vote_cast", sizeof(rp_vote_job), vote_cast},
    {"rp_vote_tally", sizeof(rp_vote_job), vote_tally},
    {"fit_gradient", sizeof(struct fit), fit_gradient},
    {"fit_update", sizeof(struct fit), fit_update},
    {"test_hold", sizeof(uint64_t), hold},
    {"test_trap", 0, trap},
    {0},
};
