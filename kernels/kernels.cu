/* What only a GPU has: the grid, shared memory and warps. The logic is in the headers. */
#include "pack.h"
#include "vote.h"

extern "C" __global__ void __launch_bounds__(RP_PACK_THREADS) rp_pack(const rp_pack_job job)
{
    __shared__ uint32_t next_row[4][256];
    const rp_pack_tables *tables = RP_AT(const rp_pack_tables, job.tables);
    static_assert(RP_PACK_THREADS == 256, "each thread copies one column");
    for (int byte = 0; byte < 4; byte++)
        next_row[byte][threadIdx.x] = tables->next_row[byte][threadIdx.x];
    __syncthreads();

    uint32_t remainder = rp_pack_thread(&job, next_row, blockIdx.x, threadIdx.x);
    for (int distance = warpSize / 2; distance; distance /= 2)
        remainder ^= __shfl_xor_sync(0xffffffff, remainder, distance);
    if (threadIdx.x % warpSize == 0)
        atomicXor(RP_AT(uint32_t, job.remainders) + blockIdx.x / RP_PACK_TILES, remainder);
}

extern "C" __global__ void rp_vote_cast(const rp_vote_job job)
{
    rp_vote_cast_thread(&job);
}

extern "C" __global__ void rp_vote_tally(const rp_vote_job job)
{
    rp_vote_tally_thread(&job);
}
