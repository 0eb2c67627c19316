/* The GPU's part of a build without the CUDA Toolkit. */
#include "base/error.h"
#include "reprieve_cuda.h"

static reprieve_status absent(void)
{
    return rp_fail(REPRIEVE_ERR_GPU,
                   "this build of reprieve has no GPU support; build it with nvcc on the PATH");
}

reprieve_status reprieve_cuda_check(void)
{
    return absent();
}
