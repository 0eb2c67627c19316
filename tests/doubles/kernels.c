/* The kernels that the double can launch. Reprieve's run their real code, one thread at a time. */
#include <unistd.h>

#include "model.h"

#define RP_AT(type, address) ((type *)model_at(address, sizeof(type), _Alignof(type)))
#include "pack.h"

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
    {"test_hold", sizeof(uint64_t), hold},
    {"test_trap", 0, trap},
    {0},
};
