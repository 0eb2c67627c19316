/* Opening the driver and loading the kernels, from any thread or process. */
#include <isa-l/crc.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"
#include "pack.h"
#include "reprieve_cuda.h"

#define THREADS 4
#define ROLE "FIRST_USE_ROLE"

static pthread_barrier_t together;

/* Like a thread of the program's own, it starts with no context. */
static void *pack_own_bytes(void *argument)
{
    CUcontext context;
    rp_cuda_visit visit;
    assert_ok(rp_cuda_context_of(0, NULL, &context));
    assert_ok(rp_cuda_enter(context, &visit));
    uint8_t *bytes = calloc(1, RP_PACK_CHUNK);
    rp_pack_extent extent = {gpu_alloc(1000), 0, 1000};
    memset(bytes, *(int *)argument, extent.size);
    rp_pack_tables tables;
    rp_pack_fill_tables(&tables);
    uint32_t remainder = 0;
    rp_pack_job job = {
        .extents = gpu_alloc(sizeof extent),
        .extent_count = 1,
        .tables = gpu_alloc(sizeof tables),
        .window = gpu_alloc(RP_PACK_CHUNK),
        .remainders = gpu_alloc(sizeof remainder),
    };
    gpu_upload(extent.address, bytes, extent.size);
    gpu_upload(job.extents, &extent, sizeof extent);
    gpu_upload(job.tables, &tables, sizeof tables);
    gpu_upload(job.remainders, &remainder, sizeof remainder);
    CUstream stream = gpu_stream();

    pthread_barrier_wait(&together);
    assert_ok(rp_cuda_launch("rp_pack", RP_PACK_TILES, RP_PACK_THREADS, &job, stream));
    assert_cuda(gpu.StreamSynchronize(stream));
    gpu_download(&remainder, job.remainders, sizeof remainder);
    ck_assert_uint_eq(rp_pack_crc(remainder), ~crc32_iscsi(bytes, RP_PACK_CHUNK, UINT32_MAX));
    free(bytes);

    rp_cuda_leave(&visit);
    assert_cuda(rp_cuda.CtxGetCurrent(&context));
    ck_assert_ptr_null(context);
    return NULL;
}

static void first_use_at_once(void)
{
    gpu_start();
    pthread_t threads[THREADS];
    int values[THREADS];
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        values[i] = i + 1;
        ck_assert(!pthread_create(&threads[i], NULL, pack_own_bytes, &values[i]));
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    if (gpu_is_double())
        ck_assert_uint_eq(GPU_DOUBLE(double_library_loads)(), 1);
}

static void assert_succeeds(pid_t child)
{
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

/* Runs this program again; add_tests() sees the role. */
static void spawn_as(const char *role)
{
    char program[4096] = {0};
    ck_assert(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    setenv(ROLE, role, 1);
    pid_t child;
    ck_assert(!posix_spawn(&child, program, NULL, NULL, (char *[]){program, NULL}, environ));
    assert_succeeds(child);
}

START_TEST(four_threads_load_the_kernels_once)
{
    first_use_at_once();
}
END_TEST

START_TEST(a_spawned_child_loads_its_own)
{
    first_use_at_once();
    spawn_as("child");
}
END_TEST

static void assert_a_forked_child_is_refused(void)
{
    pid_t child = fork();
    if (!child)
        _exit(reprieve_cuda_check() != REPRIEVE_ERR_GPU || !strstr(rp_error(), "forked child") ||
              !strstr(rp_error(), "spawn"));
    assert_succeeds(child);
}

START_TEST(a_forked_child_is_told_to_spawn)
{
    gpu_start();
    assert_a_forked_child_is_refused();
    assert_ok(reprieve_cuda_check());
}
END_TEST

START_TEST(also_when_the_parent_started_cuda_without_us)
{
    assert_cuda(((PFN_cuInit_v2000)gpu_symbol("cuInit"))(0));
    assert_a_forked_child_is_refused();
}
END_TEST

START_TEST(a_missing_gpu_is_named)
{
    CUcontext context;
    assert_fails(rp_cuda_context_of(1000, NULL, &context), REPRIEVE_ERR_USAGE, "no GPU 1000");
    assert_fails(rp_cuda_context_of(-1, NULL, &context), REPRIEVE_ERR_USAGE, "no GPU -1");
}
END_TEST

/* An unusable file stands for none, since this machine may have a driver of its own. */
START_TEST(a_node_may_lack_the_driver)
{
    fclose(fopen("libcuda.so.1", "w"));
    char *folder = get_current_dir_name();
    setenv("LD_LIBRARY_PATH", folder, 1);
    free(folder);
    spawn_as("driverless");
}
END_TEST

START_TEST(a_missing_driver_is_named)
{
    for (int i = 0; i < 2; i++)
        assert_fails(reprieve_cuda_check(), REPRIEVE_ERR_GPU, "no NVIDIA driver");
    assert_contains(rp_error(), "libcuda.so.1");
}
END_TEST

START_TEST(an_old_driver_is_named)
{
    setenv("DOUBLE_CUDA_VERSION", "11080", 1);
    assert_fails(reprieve_cuda_check(), REPRIEVE_ERR_GPU, "too old: it lacks cu");
    assert_contains(rp_error(), "CUDA 12");
}
END_TEST

START_TEST(a_driver_for_cuda_12_0_will_do)
{
    setenv("DOUBLE_CUDA_VERSION", "12000", 1);
    first_use_at_once();
}
END_TEST

START_TEST(a_driver_with_no_gpu_says_so)
{
    setenv("DOUBLE_CUDA_DEVICES", "0", 1);
    assert_fails(reprieve_cuda_check(), REPRIEVE_ERR_GPU, "no CUDA-capable device");
}
END_TEST

START_TEST(kernels_too_new_for_the_driver_are_explained)
{
    setenv("DOUBLE_CUDA_LOAD_ERROR", "209", 1);
    gpu_start();
    for (int i = 0; i < 2; i++)
        assert_fails(rp_cuda_launch("rp_pack", 1, 1, &(rp_pack_job){0}, NULL), REPRIEVE_ERR_GPU,
                     "a driver as new as the nvcc");
}
END_TEST

void add_tests(TCase *tests)
{
    const char *role = getenv(ROLE);
    if (role && strcmp(role, "driverless") == 0) {
        tcase_add_test(tests, a_missing_driver_is_named);
        return;
    }
    tcase_add_test(tests, four_threads_load_the_kernels_once);
    if (role)
        return;
    tcase_add_test(tests, a_spawned_child_loads_its_own);
    tcase_add_test(tests, a_forked_child_is_told_to_spawn);
    tcase_add_test(tests, also_when_the_parent_started_cuda_without_us);
    tcase_add_test(tests, a_missing_gpu_is_named);
    tcase_add_test(tests, a_node_may_lack_the_driver);
    if (!gpu_is_double())
        return;
    tcase_add_test(tests, an_old_driver_is_named);
    tcase_add_test(tests, a_driver_for_cuda_12_0_will_do);
    tcase_add_test(tests, a_driver_with_no_gpu_says_so);
    tcase_add_test(tests, kernels_too_new_for_the_driver_are_explained);
}
