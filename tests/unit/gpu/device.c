#include "device.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define GATES_MAX 4096

struct gpu_gate {
    atomic_uint open;
};

/* The double has kernels of the same names. */
static const char ptx[] = ".version 7.0\n"
                          ".target sm_75\n"
                          ".address_size 64\n"
                          ".visible .entry test_hold(.param .u64 gate) {\n"
                          "  .reg .u64 address;\n"
                          "  .reg .u32 open;\n"
                          "  .reg .pred shut;\n"
                          "  ld.param.u64 address, [gate];\n"
                          "again:\n"
                          "  nanosleep.u32 1000;\n"
                          "  ld.acquire.sys.u32 open, [address];\n"
                          "  setp.eq.u32 shut, open, 0;\n"
                          "  @shut bra again;\n"
                          "  ret;\n"
                          "}\n"
                          ".visible .entry test_trap() {\n"
                          "  trap;\n"
                          "}\n";

struct gpu_calls gpu;

static CUcontext primary;
static CUstream transfers;
static CUfunction hold, trap;
static gpu_gate *gates;
static atomic_size_t gates_used;

bool gpu_is_double(void)
{
    const char *real = getenv("REPRIEVE_REAL_GPU");
    return !real || strcmp(real, "1") != 0;
}

static void *driver_symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    ck_assert_msg(driver, "%s", dlerror());
    return dlsym(driver, name);
}

void *gpu_symbol(const char *name)
{
    void *symbol = driver_symbol(name);
    ck_assert_msg(symbol, "the driver lacks %s", name);
    return symbol;
}

static void look_up(const char *name, int version, void **call)
{
    PFN_cuGetProcAddress_v12000 find =
        (PFN_cuGetProcAddress_v12000)gpu_symbol("cuGetProcAddress_v2");
    assert_cuda(find(name, call, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL));
    ck_assert_msg(*call, "the driver lacks %s", name);
}

/* All that could wait for a held stream is done here, before there is one. */
static void prepare(void)
{
    assert_ok(rp_cuda_load());
    ck_assert_msg(gpu_is_double() == (driver_symbol("double_translate") != NULL),
                  "REPRIEVE_REAL_GPU does not match the driver that LD_LIBRARY_PATH leads to");
#define LOOK_UP(name, version) look_up("cu" #name, version, (void **)&gpu.name);
    TEST_CUDA_CALLS(LOOK_UP)
    CUdevice device;
    assert_cuda(rp_cuda.DeviceGet(&device, 0));
    assert_cuda(rp_cuda.DevicePrimaryCtxRetain(&primary, device));
    assert_cuda(gpu.CtxSetCurrent(primary));

    CUmodule module;
    assert_cuda(gpu.ModuleLoadData(&module, ptx));
    assert_cuda(gpu.ModuleGetFunction(&hold, module, "test_hold"));
    assert_cuda(gpu.ModuleGetFunction(&trap, module, "test_trap"));
    assert_cuda(rp_cuda.MemHostAlloc((void **)&gates, GATES_MAX * sizeof *gates,
                                     CU_MEMHOSTALLOC_DEVICEMAP));
    memset(gates, 0, GATES_MAX * sizeof *gates);
    transfers = gpu_stream();
}

CUcontext gpu_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    assert_cuda(gpu.CtxSetCurrent(primary));
    return primary;
}

CUstream gpu_stream(void)
{
    CUstream stream;
    assert_cuda(rp_cuda.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUdeviceptr gpu_alloc(size_t size)
{
    CUdeviceptr address;
    assert_cuda(rp_cuda.MemAlloc(&address, size ? size : 1));
    return address;
}

void gpu_upload(CUdeviceptr to, const void *from, size_t size)
{
    assert_cuda(rp_cuda.MemcpyHtoDAsync(to, from, size, transfers));
    assert_cuda(gpu.StreamSynchronize(transfers));
}

void gpu_download(void *to, CUdeviceptr from, size_t size)
{
    assert_cuda(rp_cuda.MemcpyDtoHAsync(to, from, size, transfers));
    assert_cuda(gpu.StreamSynchronize(transfers));
}

gpu_gate *gpu_hold(CUstream stream)
{
    size_t index = gates_used++;
    ck_assert_uint_lt(index, GATES_MAX);
    CUdeviceptr address;
    assert_cuda(rp_cuda.MemHostGetDevicePointer(&address, &gates[index], 0));
    assert_cuda(
        rp_cuda.LaunchKernel(hold, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&address}, NULL));
    return &gates[index];
}

void gpu_release(gpu_gate *gate)
{
    gate->open = 1;
}

void gpu_trap(CUstream stream)
{
    assert_cuda(rp_cuda.LaunchKernel(trap, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
}
