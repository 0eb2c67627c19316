/* Device and pinned memory. A device address is in a range that the host cannot touch, and that is
 * never used again, so a stale one always faults. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <utlist.h>

#include "model.h"

#define GUARD 4096
#define ALIGNMENT 4096
#define JUNK 0xa5

typedef enum {
    DEVICE,
    ALLOCATED,
    REGISTERED
} block_kind;

typedef struct block {
    struct block *prev, *next;
    span span;
    block_kind kind;
    CUcontext context;
    bool doomed; /* its free is queued */
} block;

static block *blocks;
static atomic_size_t capacity, allocated, pinned;

static block *find(uint64_t address)
{
    for (block *each = blocks; each; each = each->next)
        if (address - each->span.address < each->span.size)
            return each;
    return NULL;
}

span model_span(uint64_t address)
{
    block *found = find(address);
    return found ? found->span : (span){0};
}

void *double_translate(CUdeviceptr address, size_t size)
{
    LOCK();
    return span_at(model_span(address), address, size);
}

void double_set_memory(size_t bytes_on_each_device)
{
    capacity = bytes_on_each_device;
}

size_t double_bytes_allocated(void)
{
    return allocated;
}

size_t double_bytes_pinned(void)
{
    return pinned;
}

static size_t total_memory(void)
{
    return capacity ? capacity : (size_t)model_setting("DOUBLE_CUDA_MEMORY", 4LL << 30);
}

static size_t free_memory(CUcontext context)
{
    return total_memory() > context->allocated ? total_memory() - context->allocated : 0;
}

static void add(CUcontext context, block_kind kind, uint64_t address, void *bytes, size_t size)
{
    block *added = model_zeroed(sizeof *added);
    *added =
        (block){.span = {address, size, bytes, kind == DEVICE}, .kind = kind, .context = context};
    DL_PREPEND(blocks, added);
    *(kind == DEVICE ? &allocated : &pinned) += size;
    context->allocated += kind == DEVICE ? size : 0;
}

static void drop(block *gone)
{
    *(gone->kind == DEVICE ? &allocated : &pinned) -= gone->span.size;
    gone->context->allocated -= gone->kind == DEVICE ? gone->span.size : 0;
    DL_DELETE(blocks, gone);
    if (gone->kind != REGISTERED)
        free(gone->span.bytes);
    free(gone);
}

static CUresult take_junk(void **bytes, size_t size)
{
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(!posix_memalign(bytes, ALIGNMENT, size), OUT_OF_MEMORY);
    memset(*bytes, JUNK, size);
    return CUDA_SUCCESS;
}

static CUresult allocate(CUcontext context, CUdeviceptr *address, size_t size)
{
    REQUIRE(size <= free_memory(context), OUT_OF_MEMORY);
    void *bytes;
    TRY(take_junk(&bytes, size));
    void *range =
        mmap(NULL, size + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        abort();
    *address = (uintptr_t)range;
    add(context, DEVICE, *address, bytes, size);
    return CUDA_SUCCESS;
}

static CUresult doom(uint64_t address, block_kind kind, block **found)
{
    *found = find(address);
    REQUIRE(*found || kind != REGISTERED, HOST_MEMORY_NOT_REGISTERED);
    REQUIRE(*found && (*found)->span.address == address && (*found)->kind == kind &&
                !(*found)->doomed,
            INVALID_VALUE);
    (*found)->doomed = true;
    return CUDA_SUCCESS;
}

static CUresult begin_unsafe(CUcontext *context)
{
    TRY(model_current(context));
    return model_unsafe_call();
}

static CUresult release(uint64_t address, block_kind kind)
{
    ENTER();
    CUcontext context;
    TRY(begin_unsafe(&context));
    if (!address && kind != REGISTERED)
        return CUDA_SUCCESS;
    block *gone;
    TRY(doom(address, kind, &gone));
    TRY(model_await_device(gone->context));
    drop(gone);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *spare, size_t *total)
{
    ENTER();
    CUcontext context;
    TRY(model_current(&context));
    *spare = free_memory(context);
    *total = total_memory();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    ENTER();
    CUcontext context;
    TRY(begin_unsafe(&context));
    return allocate(context, address, size);
}

CUresult cuMemFree(CUdeviceptr address)
{
    return release(address, DEVICE);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    ENTER();
    TRY(model_resolve(&stream));
    return allocate(stream->context, address, size);
}

static CUresult drop_in_turn(void *job)
{
    LOCK();
    drop(find(*(CUdeviceptr *)job));
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    ENTER();
    TRY(model_resolve(&stream));
    block *gone;
    TRY(doom(address, DEVICE, &gone));
    CUdeviceptr *job = model_zeroed(sizeof *job);
    *job = address;
    return model_queue(stream, drop_in_turn, job, false, (mark){0});
}

CUresult cuMemHostAlloc(void **bytes, size_t size, unsigned flags)
{
    (void)flags;
    ENTER();
    CUcontext context;
    TRY(begin_unsafe(&context));
    TRY(take_junk(bytes, size));
    add(context, ALLOCATED, (uintptr_t)*bytes, *bytes, size);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *bytes)
{
    return release((uintptr_t)bytes, ALLOCATED);
}

CUresult cuMemHostRegister(void *bytes, size_t size, unsigned flags)
{
    (void)flags;
    ENTER();
    CUcontext context;
    TRY(begin_unsafe(&context));
    REQUIRE(bytes && size, INVALID_VALUE);
    uint64_t address = (uintptr_t)bytes;
    REQUIRE(!find(address), HOST_MEMORY_ALREADY_REGISTERED);
    for (block *each = blocks; each; each = each->next)
        REQUIRE(each->span.address - address >= size, HOST_MEMORY_ALREADY_REGISTERED);
    add(context, REGISTERED, address, bytes, size);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *bytes)
{
    return release((uintptr_t)bytes, REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *bytes, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(model_current(&context));
    block *found = find((uintptr_t)bytes);
    REQUIRE(!flags && found && found->kind != DEVICE, INVALID_VALUE);
    *address = (uintptr_t)bytes;
    return CUDA_SUCCESS;
}

/* Memory that the driver does not know gives empty values, and no error. */
static CUresult describe(CUpointer_attribute attribute, void *value, CUdeviceptr address)
{
    const block *found = find(address);
    span within = model_span(address);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = found ? found->context : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = within.on_device ? CU_MEMORYTYPE_DEVICE
                             : found          ? CU_MEMORYTYPE_HOST
                                              : 0;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = found ? address : 0;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *(void **)value = within.on_device ? NULL : span_at(within, address, 1);
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = 0;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = found ? found->context->device : CU_DEVICE_INVALID;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = within.address;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = within.size;
        break;
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    ENTER();
    for (unsigned i = 0; i < count; i++)
        TRY(describe(attributes[i], values[i], address));
    return CUDA_SUCCESS;
}
