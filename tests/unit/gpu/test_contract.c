/* What the double assumes of the driver. On a real GPU this checks the assumptions. */
#include "device.h"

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

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_held_stream_defers_its_work);
    tcase_add_test(tests, a_trap_fails_the_whole_context);
}
