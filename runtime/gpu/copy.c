#include "gpu/future.h"

reprieve_status reprieve_cuda_copy(int device, void *stream, void *to, const void *from,
                                   size_t size)
{
    if (size && (!to || !from))
        return rp_fail(REPRIEVE_ERR_USAGE, "copy: an address is NULL");
    CUcontext context;
    rp_cuda_visit visit;
    reprieve_status status = rp_stream_enter(device, stream, "copy", &context, &visit);
    if (status)
        return status;
    /* Addresses are unified, so the driver tells the direction from them. */
    CUresult result =
        size ? rp_cuda.MemcpyAsync((uintptr_t)to, (uintptr_t)from, size, stream) : CUDA_SUCCESS;
    rp_cuda_leave(&visit);
    return rp_cuda_status(result, "copy");
}
