/* What the double assumes of the driver. On a real GPU this checks the assumptions. */
#include <pthread.h>
#include <stdatomic.h>

#include "device.h"
#include "pack.h"

static CUevent new_event(void)
{
    CUevent event;
    assert_cuda(rp_cuda.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

START_TEST(a_held_stream_defers_its_work)
{
    gpu_start();
    CUstream stream = gpu_stream();
    CUdeviceptr word = gpu_alloc(4);
    uint32_t value = 1;
    gpu_upload(word, &value, 4);
    gpu_gate *gate = gpu_hold(stream);
    assert_cuda(rp_cuda.MemcpyHtoDAsync(word, &(uint32_t){2}, 4, stream));
    gpu_download(&value, word, 4);
    ck_assert_uint_eq(value, 1);
    ck_assert_int_eq(rp_cuda.StreamQuery(stream), CUDA_ERROR_NOT_READY);
    gpu_release(gate);
    assert_cuda(gpu.StreamSynchronize(stream));
    gpu_download(&value, word, 4);
    ck_assert_uint_eq(value, 2);
}
END_TEST

START_TEST(a_trap_fails_the_whole_context)
{
    gpu_start();
    CUstream stream = gpu_stream(), other = gpu_stream();
    gpu_trap(stream);
    CUresult fault = gpu.StreamSynchronize(stream);
    ck_assert_int_ne(fault, CUDA_SUCCESS);
    ck_assert_int_eq(rp_cuda.StreamQuery(other), fault);
    ck_assert_int_eq(rp_cuda.MemAlloc(&(CUdeviceptr){0}, 1), fault);
}
END_TEST

START_TEST(the_legacy_stream_waits_for_blocking_streams_only)
{
    gpu_start();
    CUstream blocking, apart = gpu_stream();
    assert_cuda(rp_cuda.StreamCreate(&blocking, CU_STREAM_DEFAULT));
    CUevent event = new_event();
    gpu_gate *gate = gpu_hold(apart);
    assert_cuda(rp_cuda.EventRecord(event, NULL));
    assert_cuda(gpu.EventSynchronize(event));
    gpu_release(gate);

    CUstream pairs[][2] = {{blocking, NULL}, {NULL, blocking}};
    for (int i = 0; i < 2; i++) {
        gate = gpu_hold(pairs[i][0]);
        gpu_release(gpu_hold(pairs[i][1]));
        assert_cuda(rp_cuda.EventRecord(event, pairs[i][1]));
        assert_cuda(gpu.StreamSynchronize(apart));
        ck_assert_int_eq(rp_cuda.EventQuery(event), CUDA_ERROR_NOT_READY);
        gpu_release(gate);
        assert_cuda(gpu.EventSynchronize(event));
    }
    assert_cuda(rp_cuda.EventDestroy(event));
}
END_TEST

START_TEST(a_wait_keeps_the_record_that_it_saw)
{
    gpu_start();
    CUstream held = gpu_stream(), waiting = gpu_stream(), idle = gpu_stream();
    CUevent event = new_event();
    assert_cuda(rp_cuda.EventQuery(event));
    gpu_gate *gate = gpu_hold(held);
    assert_cuda(rp_cuda.EventRecord(event, held));
    assert_cuda(rp_cuda.StreamWaitEvent(waiting, event, 0));
    gpu_release(gpu_hold(waiting));
    assert_cuda(rp_cuda.EventRecord(event, idle));
    assert_cuda(gpu.EventSynchronize(event));
    assert_cuda(rp_cuda.EventDestroy(event));
    ck_assert_int_eq(rp_cuda.StreamQuery(waiting), CUDA_ERROR_NOT_READY);
    gpu_release(gate);
    assert_cuda(gpu.StreamSynchronize(waiting));
}
END_TEST

START_TEST(a_pinned_copy_reads_its_source_late)
{
    gpu_start();
    CUstream stream = gpu_stream();
    CUdeviceptr word = gpu_alloc(4);
    uint32_t *pinned, value;
    assert_cuda(rp_cuda.MemHostAlloc((void **)&pinned, 4, 0));
    *pinned = 1;
    gpu_gate *gate = gpu_hold(stream);
    assert_cuda(rp_cuda.MemcpyHtoDAsync(word, pinned, 4, stream));
    *pinned = 2;
    gpu_release(gate);
    /* Into pageable memory, it is done when it returns. */
    assert_cuda(rp_cuda.MemcpyDtoHAsync(&value, word, 4, stream));
    ck_assert_uint_eq(value, 2);
    assert_cuda(rp_cuda.MemFreeHost(pinned));
}
END_TEST

static unsigned memory_type(CUdeviceptr address)
{
    unsigned type = 99;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    assert_cuda(rp_cuda.PointerGetAttributes(1, &attribute, (void *[]){&type}, address));
    return type;
}

START_TEST(an_address_tells_its_kind)
{
    gpu_start();
    static _Alignas(4096) char page[4096];
    ck_assert_uint_eq(memory_type(gpu_alloc(100) + 99), CU_MEMORYTYPE_DEVICE);
    ck_assert_uint_eq(memory_type((uintptr_t)page), 0);
    assert_cuda(rp_cuda.MemHostRegister(page, sizeof page, 0));
    ck_assert_uint_eq(memory_type((uintptr_t)page), CU_MEMORYTYPE_HOST);
    ck_assert_int_eq(rp_cuda.MemHostRegister(page, sizeof page, 0),
                     CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    assert_cuda(rp_cuda.MemHostUnregister(page));
}
END_TEST

START_TEST(running_out_of_memory_does_not_stick)
{
    gpu_start();
    size_t spare, total;
    assert_cuda(rp_cuda.MemGetInfo(&spare, &total));
    CUdeviceptr address;
    ck_assert_int_eq(rp_cuda.MemAlloc(&address, 2 * total), CUDA_ERROR_OUT_OF_MEMORY);
    assert_cuda(rp_cuda.MemFree(gpu_alloc(1)));
}
END_TEST

static void *ask(void *event)
{
    gpu_start();
    rp_cuda.EventQuery(event);
    return NULL;
}

static void *ask_in_a_visit(void *event)
{
    rp_cuda_visit visit;
    assert_ok(rp_cuda_enter(gpu_start(), &visit));
    assert_cuda(rp_cuda.EventQuery(event));
    rp_cuda_leave(&visit);
    return NULL;
}

START_TEST(another_threads_query_wrecks_a_capture_unless_in_a_visit)
{
    gpu_start();
    CUstream stream = gpu_stream();
    CUevent event = new_event();
    assert_cuda(rp_cuda.EventRecord(event, gpu_stream()));
    assert_cuda(gpu.EventSynchronize(event));
    assert_cuda(gpu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_fails(rp_cuda_refuse_capture(stream, "call"), REPRIEVE_ERR_USAGE, "being captured");
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, _i ? ask_in_a_visit : ask, event));
    pthread_join(thread, NULL);
    CUgraph graph;
    ck_assert_int_eq(gpu.StreamEndCapture(stream, &graph),
                     _i ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    assert_cuda(rp_cuda.EventDestroy(event));
}
END_TEST

static void count_call(void *calls)
{
    ++*(atomic_int *)calls;
}

START_TEST(a_host_function_is_dropped_after_a_trap)
{
    gpu_start();
    CUstream stream = gpu_stream();
    static atomic_int calls;
    gpu_gate *gate = gpu_hold(stream);
    assert_cuda(gpu.LaunchHostFunc(stream, count_call, &calls));
    gpu_trap(stream);
    assert_cuda(gpu.LaunchHostFunc(stream, count_call, &calls));
    gpu_release(gate);
    ck_assert_int_ne(gpu.StreamSynchronize(stream), CUDA_SUCCESS);
    ck_assert_int_eq(calls, 1);
}
END_TEST

START_TEST(the_double_checks_bounds)
{
    gpu_start();
    CUdeviceptr bytes = gpu_alloc(100);
    ck_assert_int_eq(gpu.MemcpyDtoH((char[101]){0}, bytes, 101), CUDA_ERROR_INVALID_VALUE);
    ck_assert_int_eq(rp_cuda.MemsetD32Async(bytes, 0, 26, NULL), CUDA_ERROR_INVALID_VALUE);
    assert_ok(rp_cuda_launch("rp_pack", 1, 1, &(rp_pack_job){.tables = bytes}, NULL));
    ck_assert_int_eq(gpu.CtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(the_double_frees_in_stream_order_and_counts)
{
    gpu_start();
    GPU_DOUBLE(double_set_memory)(1000);
    CUstream stream = gpu_stream();
    CUdeviceptr address;
    gpu_gate *gate = gpu_hold(stream);
    assert_cuda(rp_cuda.MemAllocAsync(&address, 600, stream));
    assert_cuda(rp_cuda.MemFreeAsync(address, stream));
    ck_assert_int_eq(rp_cuda.MemAlloc(&address, 600), CUDA_ERROR_OUT_OF_MEMORY);
    address = gpu_alloc(400);
    ck_assert_uint_eq(GPU_DOUBLE(double_bytes_allocated)(), 1000);
    ck_assert_uint_eq(GPU_DOUBLE(double_device_syncs)(), 0);
    gpu_release(gate);
    assert_cuda(rp_cuda.MemFree(address));
    ck_assert_uint_eq(GPU_DOUBLE(double_bytes_allocated)(), 0);
    ck_assert_uint_eq(GPU_DOUBLE(double_device_syncs)(), 1);
}
END_TEST

static void call_driver(void *result)
{
    *(CUresult *)result = rp_cuda.MemGetInfo(&(size_t){0}, &(size_t){0});
}

START_TEST(the_double_bans_calls_from_a_host_function)
{
    gpu_start();
    CUresult banned, allowed;
    assert_cuda(gpu.LaunchHostFunc(NULL, call_driver, &banned));
    assert_cuda(GPU_DOUBLE(double_enqueue)(NULL, call_driver, &allowed));
    assert_cuda(gpu.StreamSynchronize(NULL));
    ck_assert_int_eq(banned, CUDA_ERROR_NOT_PERMITTED);
    assert_cuda(allowed);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_held_stream_defers_its_work);
    tcase_add_test(tests, a_trap_fails_the_whole_context);
    tcase_add_test(tests, the_legacy_stream_waits_for_blocking_streams_only);
    tcase_add_test(tests, a_wait_keeps_the_record_that_it_saw);
    tcase_add_test(tests, a_pinned_copy_reads_its_source_late);
    tcase_add_test(tests, an_address_tells_its_kind);
    tcase_add_test(tests, running_out_of_memory_does_not_stick);
    tcase_add_loop_test(tests, another_threads_query_wrecks_a_capture_unless_in_a_visit, 0, 2);
    tcase_add_test(tests, a_host_function_is_dropped_after_a_trap);
    if (!gpu_is_double())
        return;
    tcase_add_test(tests, the_double_checks_bounds);
    tcase_add_test(tests, the_double_frees_in_stream_order_and_counts);
    tcase_add_test(tests, the_double_bans_calls_from_a_host_function);
}
