/* The pack kernel against ISA-L. SEED=N starts the random layouts at another seed. */
#include <isa-l/crc.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"
#include "device.h"
#include "pack.h"

#define CHUNK RP_PACK_CHUNK
#define CHUNKS_MAX 3
#define EXTENTS_MAX 4096
#define MARGIN 64 /* around the window, and at most between tensors */
#define ARENA_SIZE ((CHUNKS_MAX + 2) * CHUNK + EXTENTS_MAX * MARGIN)

/* Tensors lie in one arena, with bytes between them that must stay as they are. */
typedef struct {
    rp_pack_extent extents[EXTENTS_MAX]; /* their addresses count from the arena's start */
    size_t count, arena_size;
    uint64_t first_chunk, chunks;
} layout;

static uint64_t seed;

static uint64_t below(uint64_t limit)
{
    seed = seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (seed >> 32) % limit;
}

static uint8_t *random_bytes(size_t size)
{
    uint32_t *words = calloc(1, size + sizeof *words);
    for (size_t i = 0; i <= size / sizeof *words; i++)
        words[i] = (uint32_t)below(UINT64_C(1) << 32);
    return (uint8_t *)words;
}

static CUdeviceptr on_device(const void *bytes, size_t size)
{
    CUdeviceptr address = gpu_alloc(size);
    gpu_upload(address, bytes, size);
    return address;
}

static void assert_holds(CUdeviceptr address, const uint8_t *expected, size_t size,
                         const char *what)
{
    uint8_t *found = malloc(size);
    gpu_download(found, address, size);
    if (memcmp(found, expected, size) != 0)
        for (size_t i = 0; i < size; i++)
            if (found[i] != expected[i])
                ck_abort_msg("byte %zu of the %s is %d, not %d", i, what, found[i], expected[i]);
    free(found);
}

static void add(layout *plan, uint64_t offset, uint64_t size, uint64_t misalignment)
{
    uint64_t address = roundup(plan->arena_size + 1, RP_PACK_WORD) + misalignment;
    ck_assert(plan->count < EXTENTS_MAX && address + size < ARENA_SIZE);
    plan->extents[plan->count++] = (rp_pack_extent){address, offset, size};
    plan->arena_size = address + size;
}

static void launch(const layout *plan, CUdeviceptr arena, CUdeviceptr window, bool into_tensors,
                   uint32_t *remainders)
{
    static rp_pack_extent extents[EXTENTS_MAX];
    for (size_t i = 0; i < plan->count; i++) {
        extents[i] = plan->extents[i];
        extents[i].address += arena;
    }
    rp_pack_tables tables;
    rp_pack_fill_tables(&tables);
    rp_pack_job job = {
        .extents = on_device(extents, MAX(plan->count, 1) * sizeof *extents),
        .extent_count = plan->count,
        .tables = on_device(&tables, sizeof tables),
        .window = window,
        .first_chunk = plan->first_chunk,
        .remainders = on_device(remainders, plan->chunks * sizeof *remainders),
        .into_tensors = into_tensors,
    };
    assert_ok(rp_cuda_launch("rp_pack", plan->chunks * RP_PACK_TILES, RP_PACK_THREADS, &job, NULL));
    assert_cuda(gpu.StreamSynchronize(NULL));
    gpu_download(remainders, job.remainders, plan->chunks * sizeof *remainders);
}

static void check_one_way(const layout *plan, bool into_tensors)
{
    size_t size = plan->chunks * CHUNK, arena_size = plan->arena_size + MARGIN;
    uint8_t *arena = random_bytes(arena_size), *framed = random_bytes(size + 2 * MARGIN);
    CUdeviceptr device_arena = on_device(arena, arena_size);
    CUdeviceptr device_framed = on_device(framed, size + 2 * MARGIN);
    uint32_t remainders[CHUNKS_MAX] = {0};
    launch(plan, device_arena, device_framed + MARGIN, into_tensors, remainders);

    uint8_t *window = framed + MARGIN;
    if (!into_tensors)
        memset(window, 0, size);
    uint64_t start = plan->first_chunk * CHUNK;
    for (const rp_pack_extent *each = plan->extents; each < plan->extents + plan->count; each++) {
        uint64_t from = MAX(each->offset, start), to = MIN(each->offset + each->size, start + size);
        if (from >= to)
            continue;
        uint8_t *tensor = arena + each->address + (from - each->offset);
        uint8_t *image = window + (from - start);
        memcpy(into_tensors ? tensor : image, into_tensors ? image : tensor, to - from);
    }
    assert_holds(device_arena, arena, arena_size, "tensors");
    assert_holds(device_framed, framed, size + 2 * MARGIN, "window");
    for (uint64_t i = 0; i < plan->chunks; i++)
        ck_assert_uint_eq(rp_pack_crc(remainders[i]),
                          ~crc32_iscsi(window + i * CHUNK, CHUNK, UINT32_MAX));
    free(arena);
    free(framed);
}

static void check(const layout *plan)
{
    gpu_start();
    check_one_way(plan, false);
    check_one_way(plan, true);
}

static layout plan = {.chunks = 1};

START_TEST(no_tensors_give_zeros)
{
    check(&plan);
}
END_TEST

static const uint64_t sizes[] = {1,         15,    16,       17, RP_PACK_ROW + 1, RP_PACK_TILE,
                                 CHUNK - 1, CHUNK, CHUNK + 1};

START_TEST(one_tensor_of_any_size)
{
    add(&plan, 0, sizes[_i], 0);
    plan.chunks = howmany(sizes[_i], CHUNK);
    check(&plan);
}
END_TEST

START_TEST(every_alignment_of_address_offset_and_end)
{
    for (uint64_t i = 0; i < 16 * 16 * 16; i++)
        add(&plan, i * 128 + i % 16, 48 + i / 16 % 16, i / 256);
    check(&plan);
}
END_TEST

START_TEST(many_tiny_tensors_share_words_across_a_chunks_edge)
{
    plan.chunks = 2;
    for (uint64_t offset = CHUNK - EXTENTS_MAX; plan.count < EXTENTS_MAX;) {
        uint64_t size = 1 + below(3);
        add(&plan, offset, size, below(16));
        offset += size + below(2);
    }
    check(&plan);
}
END_TEST

START_TEST(a_window_past_4_gib_takes_only_its_own_part)
{
    plan.first_chunk = 5000;
    uint64_t start = plan.first_chunk * CHUNK;
    add(&plan, 7, 100, 0);
    add(&plan, start - 1001, 3000, 3);
    add(&plan, start + CHUNK - 9, 500, 2);
    add(&plan, start + 2 * CHUNK, 100, 0);
    check(&plan);
}
END_TEST

START_TEST(random_layouts)
{
    const char *first = getenv("SEED");
    seed = (first ? strtoull(first, NULL, 10) : 0) + _i;
    plan.first_chunk = below(3);
    plan.chunks = 1 + below(CHUNKS_MAX);
    uint64_t offset = plan.first_chunk ? plan.first_chunk * CHUNK - below(CHUNK / 2) : 0;
    uint64_t scale = 6 + below(15);
    while (offset < (plan.first_chunk + plan.chunks) * CHUNK && plan.count < EXTENTS_MAX) {
        uint64_t size = 1 + below(UINT64_C(1) << below(scale + 1));
        add(&plan, offset, size, below(2) ? offset % 16 : below(16));
        offset += size + (below(2) ? 0 : below(UINT64_C(1) << below(scale)));
    }
    check(&plan);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, no_tensors_give_zeros);
    tcase_add_loop_test(tests, one_tensor_of_any_size, 0, RP_COUNT(sizes));
    tcase_add_test(tests, every_alignment_of_address_offset_and_end);
    tcase_add_test(tests, many_tiny_tensors_share_words_across_a_chunks_edge);
    tcase_add_test(tests, a_window_past_4_gib_takes_only_its_own_part);
    tcase_add_loop_test(tests, random_layouts, 0, 16);
}
