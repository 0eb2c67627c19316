/* State in device memory, through the public calls. */
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "device.h"
#include "reprieve_cuda.h"
#include "store/owner.h"

#define MIB ((size_t)1 << 20)
#define TENSORS 60
#define ARENA (12 * MIB)

typedef struct {
    const char *setting;
    size_t ballast; /* more than a little on the host rules out a snapshot on the device */
} way;

static const way ways[] = {{"memory=1G", 8}, {"memory=1G", 65 * MIB}, {"memory=0", 8}};

static reprieve_run *run;
static CUstream stream;
static CUdeviceptr arena;
static char host_arena[ARENA];
static char *ballast;

static void *pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static char *pattern(unsigned seed)
{
    uint64_t *words = calloc(1, ARENA), state = seed;
    for (size_t i = 0; seed && i < ARENA / sizeof *words; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        words[i] = state ^ state >> 32;
    }
    return (char *)words;
}

static void fill(unsigned seed)
{
    char *bytes = pattern(seed);
    gpu_upload(arena, bytes, ARENA);
    memcpy(host_arena, bytes, ARENA);
    free(bytes);
}

typedef struct {
    size_t at;
    size_t size;
    size_t width;
    bool on_host;
} place;

/* Every width, sizes from nothing to several chunks, and every fifth on the host. */
static place place_of(size_t index)
{
    place found = {0};
    for (size_t i = 0; i <= index; i++) {
        found.width = (size_t)1 << i % 4;
        found.at = (found.at + found.size + found.width) / found.width * found.width;
        found.size = (i % 23 == 3 ? 2 * MIB + 24 : i * i * 37 % 5000 * (i % 7 ? 1 : 80)) /
                     found.width * found.width;
        found.on_host = i % 5 == 4;
    }
    ck_assert_uint_le(found.at + found.size, ARENA);
    return found;
}

static void open_run(way how, bool use_gpu)
{
    static const reprieve_dtype dtypes[] = {REPRIEVE_U8, REPRIEVE_BF16, REPRIEVE_F32, REPRIEVE_I64};
    assert_ok(reprieve_open(&run, "run", (const char *[]){how.setting, NULL}));
    if (use_gpu)
        assert_ok(reprieve_use_stream(run, 0, stream));
    for (size_t i = 0; i < TENSORS; i++) {
        place tensor = place_of(i);
        char name[16];
        RP_FORMAT(name, "t%zu", i);
        void *data =
            tensor.on_host || !use_gpu ? host_arena + tensor.at : pointer(arena + tensor.at);
        assert_ok(reprieve_register(run, name, data, dtypes[i % 4], 1,
                                    &(uint64_t){tensor.size / tensor.width}));
    }
    free(ballast);
    ballast = calloc(1, how.ballast);
    assert_ok(reprieve_register_bytes(run, "ballast", ballast, how.ballast));
    assert_ok(reprieve_restore(run));
}

static void start(way how)
{
    gpu_start();
    stream = gpu_stream();
    arena = gpu_alloc(ARENA);
    open_run(how, true);
    fill(1);
    assert_ok(reprieve_step(run));
}

/* Into the host's memory, which checks the kernel's checksums with ISA-L, or back to the device. */
static void assert_restores(way how, bool use_gpu, unsigned seed)
{
    fill(0);
    open_run(how, use_gpu);
    ck_assert(reprieve_resumed(run));
    assert_ok(reprieve_close(run));
    char *saved = pattern(seed);
    char *expected[] = {pattern(0), pattern(0)};
    for (size_t i = 0; i < TENSORS; i++) {
        place tensor = place_of(i);
        memcpy(expected[tensor.on_host || !use_gpu] + tensor.at, saved + tensor.at, tensor.size);
    }
    ck_assert(!memcmp(host_arena, expected[1], ARENA));
    gpu_download(saved, arena, ARENA);
    ck_assert(!memcmp(saved, expected[0], ARENA));
    free(saved);
    free(expected[0]);
    free(expected[1]);
}

static void overwrite(void)
{
    assert_cuda(rp_cuda.MemsetD32Async(arena, 0xdeadbeef, ARENA / 4, stream));
    memset(host_arena, 0xee, ARENA);
}

START_TEST(a_save_holds_the_values_from_before_training_went_on)
{
    start(ways[_i]);
    assert_ok(reprieve_save(run, NULL));
    overwrite();
    assert_ok(reprieve_wait(run));
    assert_ok(reprieve_close(run));
    assert_cuda(rp_cuda.StreamSynchronize(stream));
    assert_restores(ways[_i], false, 1);
    assert_restores(ways[_i], true, 1);
}
END_TEST

START_TEST(a_snapshot_on_the_device_waits_for_nothing_and_keeps_stream_order)
{
    start(*ways);
    CUdeviceptr next = gpu_alloc(ARENA);
    char *bytes = pattern(2);
    gpu_upload(next, bytes, ARENA);
    memcpy(host_arena, bytes, ARENA);
    free(bytes);
    assert_ok(reprieve_save(run, NULL)); /* the first one pins its buffer, which may wait */
    assert_ok(reprieve_wait(run));
    size_t syncs = gpu_is_double() ? GPU_DOUBLE(double_device_syncs)() : 0;

    gpu_gate *gate = gpu_hold(stream);
    assert_cuda(rp_cuda.MemcpyAsync(arena, next, ARENA, stream));
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_save(run, NULL));
    overwrite();
    ck_assert_int_ne(access("run/step-000000002", F_OK), 0);
    gpu_release(gate);
    assert_ok(reprieve_wait(run));
    if (gpu_is_double())
        ck_assert_uint_eq(GPU_DOUBLE(double_device_syncs)(), syncs);
    assert_ok(reprieve_close(run));
    assert_cuda(rp_cuda.StreamSynchronize(stream));
    assert_restores(*ways, true, 2);
}
END_TEST

START_TEST(nothing_is_committed_from_a_context_that_has_failed)
{
    start(ways[_i]);
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    gpu_trap(stream);
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_save(run, NULL));
    assert_fails(reprieve_wait(run), REPRIEVE_ERR_GPU, "CUDA error");
    assert_fails(reprieve_close(run), REPRIEVE_ERR_GPU, "CUDA error");
    open_run(ways[_i], false);
    ck_assert_uint_eq(reprieve_completed(run), 1);
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(nothing_computed_after_an_abort_is_committed)
{
    start(*ways);
    gpu_gate *gate = gpu_hold(stream);
    assert_ok(reprieve_save(run, NULL));
    rp_cuda_taint(true);
    gpu_release(gate);
    assert_fails(reprieve_wait(run), REPRIEVE_ERR_GPU, "aborted");
    reprieve_abandon(run);
    ck_assert_int_ne(access("run/latest", F_OK), 0);
}
END_TEST

static size_t spare_memory(void)
{
    size_t spare;
    assert_cuda(rp_cuda.MemGetInfo(&spare, &(size_t){0}));
    return spare;
}

START_TEST(a_snapshot_gives_its_memory_back_and_a_full_device_needs_none)
{
    if (gpu_is_double())
        setenv("DOUBLE_CUDA_MEMORY", "400000000", true);
    gpu_start();
    size_t pinned = gpu_is_double() ? GPU_DOUBLE(double_bytes_pinned)() : 0;
    start(*ways);
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    size_t before = spare_memory();
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    ck_assert_uint_eq(spare_memory(), before);

    CUdeviceptr rest = gpu_alloc(before - 200 * MIB);
    before = spare_memory();
    fill(2);
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_save(run, NULL));
    ck_assert_uint_lt(before - spare_memory(), 6 * MIB);
    overwrite();
    assert_ok(reprieve_close(run));
    assert_cuda(rp_cuda.MemFree(rest));
    if (gpu_is_double()) {
        ck_assert_uint_eq(GPU_DOUBLE(double_bytes_allocated)(), ARENA);
        ck_assert_uint_eq(GPU_DOUBLE(double_bytes_pinned)(), pinned);
    }
    assert_restores(*ways, true, 2);
}
END_TEST

START_TEST(a_device_with_no_memory_left_still_saves)
{
    if (gpu_is_double())
        setenv("DOUBLE_CUDA_MEMORY", "100000000", true);
    start(*ways);
    CUdeviceptr taken[256];
    size_t count = 0;
    for (size_t size = spare_memory(); size >= 256 && count < RP_COUNT(taken);)
        if (rp_cuda.MemAlloc(&taken[count], size))
            size /= 2;
        else
            count++;
    assert_ok(reprieve_close(run));
    while (count--)
        assert_cuda(rp_cuda.MemFree(taken[count]));
    assert_restores(*ways, true, 1);
}
END_TEST

START_TEST(memory_that_the_program_has_claimed_is_left_alone)
{
    start(*ways);
    size_t before = spare_memory();
    reprieve_spare_device_memory(run, before);
    assert_ok(reprieve_save(run, NULL));
    ck_assert_uint_lt(before - spare_memory(), 4 * MIB);
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(a_save_that_cannot_create_its_file_gives_its_snapshot_back)
{
    start(*ways);
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    size_t before = spare_memory();
    assert_ok(reprieve_step(run));
    char staging[PATH_MAX];
    rp_staging_path(staging, reprieve_directory(run), 1, 2, 0);
    ck_assert(!symlink("nowhere", staging));
    gpu_gate *gate = gpu_hold(stream);
    assert_ok(reprieve_save(run, NULL));
    gpu_release(gate);
    assert_fails(reprieve_wait(run), REPRIEVE_ERR_SYSTEM, "cannot create");
    ck_assert_uint_eq(spare_memory(), before);
    reprieve_abandon(run);
}
END_TEST

START_TEST(pinned_state_is_saved_after_the_copies_into_it)
{
    gpu_start();
    stream = gpu_stream();
    arena = gpu_alloc(ARENA);
    fill(1);
    char *pinned;
    assert_cuda(rp_cuda.MemHostAlloc((void **)&pinned, ARENA, 0));
    for (int pass = 0; pass < 2; pass++) {
        memset(pinned, 0, ARENA);
        assert_ok(reprieve_open(&run, "run", NULL));
        assert_ok(reprieve_use_stream(run, 0, stream));
        assert_ok(reprieve_register_bytes(run, "pinned", pinned, ARENA));
        assert_ok(reprieve_restore(run));
        for (int i = 0; !pass && i < 20; i++) /* work for the last copy to queue behind */
            assert_cuda(rp_cuda.MemcpyDtoHAsync(pinned, arena, ARENA / 2, stream));
        if (!pass) {
            assert_cuda(rp_cuda.MemcpyDtoHAsync(pinned, arena, ARENA, stream));
            assert_ok(reprieve_step(run));
        }
        assert_ok(reprieve_close(run));
    }
    ck_assert(!memcmp(pinned, host_arena, ARENA));
}
END_TEST

static reprieve_status read_columns(void *data, reprieve_checkpoint *checkpoint)
{
    assert_ok(reprieve_want(checkpoint, "grid", data, REPRIEVE_U8, 2, (uint64_t[]){3000, 333},
                            (uint64_t[]){3000, 1001}, (uint64_t[]){0, 5}));
    return reprieve_read(checkpoint, 0);
}

START_TEST(a_part_of_a_stored_tensor_is_restored_to_the_device)
{
    gpu_start();
    arena = gpu_alloc(ARENA);
    fill(1);
    assert_ok(reprieve_open(&run, "run", NULL));
    assert_ok(reprieve_use_stream(run, 0, NULL));
    assert_ok(reprieve_register_replicated(run, "grid", pointer(arena), REPRIEVE_U8, 2,
                                           (uint64_t[]){3000, 1001}));
    assert_ok(reprieve_restore(run));
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));

    assert_ok(reprieve_open(&run, "run", NULL));
    assert_ok(reprieve_use_stream(run, 0, NULL));
    assert_ok(reprieve_on_restore(run, read_columns, pointer(arena)));
    assert_ok(reprieve_restore(run));
    assert_ok(reprieve_close(run));
    static char columns[3000][333];
    gpu_download(columns, arena, sizeof columns);
    for (size_t row = 0; row < 3000; row++)
        ck_assert(!memcmp(columns[row], host_arena + row * 1001 + 5, 333));
}
END_TEST

START_TEST(a_save_during_a_capture_is_refused_and_the_capture_survives)
{
    start(*ways);
    assert_ok(reprieve_save(run, NULL));
    assert_ok(reprieve_wait(run));
    assert_cuda(gpu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(reprieve_save(run, NULL));
    assert_fails(reprieve_wait(run), REPRIEVE_ERR_USAGE, "being captured");
    CUgraph graph;
    assert_cuda(gpu.StreamEndCapture(stream, &graph));
    assert_cuda(gpu.GraphDestroy(graph));
    reprieve_abandon(run);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_save_holds_the_values_from_before_training_went_on, 0,
                        RP_COUNT(ways));
    tcase_add_test(tests, a_snapshot_on_the_device_waits_for_nothing_and_keeps_stream_order);
    tcase_add_loop_test(tests, nothing_is_committed_from_a_context_that_has_failed, 0,
                        RP_COUNT(ways));
    tcase_add_test(tests, nothing_computed_after_an_abort_is_committed);
    tcase_add_test(tests, a_snapshot_gives_its_memory_back_and_a_full_device_needs_none);
    tcase_add_test(tests, a_device_with_no_memory_left_still_saves);
    tcase_add_test(tests, memory_that_the_program_has_claimed_is_left_alone);
    tcase_add_test(tests, a_save_that_cannot_create_its_file_gives_its_snapshot_back);
    tcase_add_test(tests, pinned_state_is_saved_after_the_copies_into_it);
    tcase_add_test(tests, a_part_of_a_stored_tensor_is_restored_to_the_device);
    tcase_add_test(tests, a_save_during_a_capture_is_refused_and_the_capture_survives);
}
