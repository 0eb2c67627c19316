/* The embedded kernels. The driver loads a library into each context once, at its first use. */
#include <pthread.h>

#include "gpu/driver.h"
#include "kernel_image.h"

static CUlibrary library;
static CUresult loaded;

static void load(void)
{
    loaded = rp_cuda.LibraryLoadData(&library, kernel_image, NULL, NULL, 0, NULL, NULL, 0);
}

reprieve_status rp_cuda_launch(const char *name, uint32_t blocks, uint32_t threads, void *job,
                               CUstream stream)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    CUkernel kernel;
    CUfunction function;
    CUresult result = loaded;
    if (result || (result = rp_cuda.LibraryGetKernel(&kernel, library, name)) ||
        (result = rp_cuda.KernelGetFunction(&function, kernel)))
        return rp_cuda_status(result, "load reprieve's kernels, which need a driver as new as the "
                                      "nvcc that built them");
    return rp_cuda_status(
        rp_cuda.LaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, &job, NULL),
        "launch a kernel");
}
