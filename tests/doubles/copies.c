/* Copies and fills. Addresses are checked when they are queued, and again when they run. */
#include <string.h>

#include "model.h"

#define STAGED_MAX 65536 /* a larger copy from pageable memory waits for its stream */

typedef struct {
    uint64_t address;
    void *pageable; /* if the driver does not know the address */
} side;

typedef struct {
    side to, from;
    size_t size;
    uint32_t pattern, width; /* of a fill */
    char staged[];
} transfer;

static void *reach(side place, size_t size)
{
    return place.pageable ? place.pageable : double_translate(place.address, size);
}

static CUresult run_copy(void *argument)
{
    transfer *job = argument;
    void *to = reach(job->to, job->size), *from = reach(job->from, job->size);
    REQUIRE(to && from, ILLEGAL_ADDRESS);
    memmove(to, from, job->size);
    return CUDA_SUCCESS;
}

static CUresult run_fill(void *argument)
{
    transfer *job = argument;
    void *to = reach(job->to, job->size);
    REQUIRE(to, ILLEGAL_ADDRESS);
    if (job->width == 1)
        memset(to, (int)job->pattern, job->size);
    else
        for (size_t i = 0; i < job->size / 4; i++)
            ((uint32_t *)to)[i] = job->pattern;
    return CUDA_SUCCESS;
}

static CUresult locate(side *place, uint64_t address, size_t size, CUmemorytype type)
{
    span within = model_span(address);
    *place = (side){address, NULL};
    if (within.size)
        REQUIRE(span_at(within, address, size) && !(within.on_device && type == CU_MEMORYTYPE_HOST),
                INVALID_VALUE);
    else if (address && type != CU_MEMORYTYPE_DEVICE)
        place->pageable = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static CUresult copy(uint64_t to, CUmemorytype to_type, uint64_t from, CUmemorytype from_type,
                     size_t size, CUstream stream, bool waits)
{
    ENTER();
    TRY(model_resolve(&stream));
    if (!size)
        return CUDA_SUCCESS;
    side target, source;
    TRY(locate(&target, to, size, to_type));
    TRY(locate(&source, from, size, from_type));
    bool staged = source.pageable && size <= STAGED_MAX;
    transfer *job = model_zeroed(sizeof *job + (staged ? size : 0));
    *job = (transfer){.to = target, .from = source, .size = size};
    if (staged)
        job->from.pageable = memcpy(job->staged, source.pageable, size);
    TRY(model_queue(stream, run_copy, job, false, (mark){0}));
    waits |= target.pageable || (source.pageable && !staged);
    return waits && !stream->capture ? model_await(model_end_of(stream)) : CUDA_SUCCESS;
}

static CUresult fill(uint64_t to, uint32_t pattern, uint32_t width, size_t count, CUstream stream)
{
    ENTER();
    TRY(model_resolve(&stream));
    if (!count)
        return CUDA_SUCCESS;
    side target;
    REQUIRE(to % width == 0, INVALID_VALUE);
    TRY(locate(&target, to, count * width, CU_MEMORYTYPE_DEVICE));
    transfer *job = model_zeroed(sizeof *job);
    *job = (transfer){.to = target, .size = count * width, .pattern = pattern, .width = width};
    return model_queue(stream, run_fill, job, false, (mark){0});
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy(to, CU_MEMORYTYPE_UNIFIED, from, CU_MEMORYTYPE_UNIFIED, size, stream, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy(to, CU_MEMORYTYPE_DEVICE, from, CU_MEMORYTYPE_DEVICE, size, stream, false);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    return copy(to, CU_MEMORYTYPE_DEVICE, (uintptr_t)from, CU_MEMORYTYPE_HOST, size, stream, false);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy((uintptr_t)to, CU_MEMORYTYPE_HOST, from, CU_MEMORYTYPE_DEVICE, size, stream, false);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
    return copy(to, CU_MEMORYTYPE_DEVICE, (uintptr_t)from, CU_MEMORYTYPE_HOST, size, NULL, true);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
    return copy((uintptr_t)to, CU_MEMORYTYPE_HOST, from, CU_MEMORYTYPE_DEVICE, size, NULL, true);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    return fill(to, value, 1, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    return fill(to, value, 4, count, stream);
}
