#include "gpu/lanes.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"

/* A lane's own work takes milliseconds, but its kernel may have to wait for room on the device. */
#define LANE_PATIENCE_MS (10 * RP_MINUTE_MS)
#define SETTLE_PATIENCE_MS (10 * RP_SECOND_MS)
#define TRAINING_PATIENCE_MS (30 * RP_MINUTE_MS)
#define TAINT_CHECK_MS 100
#define SPARED_BYTES (UINT64_C(256) << 20)

reprieve_status rp_lane_finish(rp_lane *lane, CUresult queued, const char *deed)
{
    /* Even after a failure, because what was queued before it still uses the caller's memory. */
    reprieve_status status = rp_cuda_status(rp_cuda.EventRecord(lane->done, lane->stream), deed);
    if (!status)
        status = rp_cuda_await(lane->done, rp_now_ms() + LANE_PATIENCE_MS, deed);
    return queued ? rp_cuda_status(queued, deed) : status;
}

/* An abort is flagged before it lets a collective end, so work that had ended with no flag is
 * sound. */
reprieve_status rp_gpu_await_training(CUevent event)
{
    int64_t deadline_ms = rp_now_ms() + TRAINING_PATIENCE_MS;
    while (!rp_cuda_is_tainted() && rp_now_ms() < deadline_ms &&
           rp_cuda_poll(event, rp_now_ms() + TAINT_CHECK_MS) == CUDA_ERROR_NOT_READY)
        continue;
    reprieve_status status = rp_cuda_await(event, 0, "reach the state on the GPU");
    if (rp_cuda_is_tainted())
        return rp_fail(REPRIEVE_ERR_GPU, "a collective was aborted, so the GPU's state is junk");
    return status;
}

static reprieve_status equip(rp_gpu *gpu, const rp_pack_tables *tables)
{
    CUresult result;
    if ((result = rp_cuda.CtxGetDevice(&gpu->device)) ||
        (result = rp_cuda.EventCreate(&gpu->settled, CU_EVENT_DISABLE_TIMING)) ||
        (result = rp_cuda.MemAlloc(&gpu->memory,
                                   RP_LANES * RP_WINDOW + RP_WORKSPACE + sizeof *tables)) ||
        (result = rp_cuda.MemHostAlloc((void **)&gpu->pinned,
                                       sizeof(uint32_t) * RP_LANES * RP_TRANSFER_CHUNKS_MAX, 0)))
        return rp_cuda_status(result, "set aside 22 MiB on the GPU");
    gpu->workspace = gpu->memory + RP_LANES * RP_WINDOW;
    gpu->tables = gpu->workspace + RP_WORKSPACE;
    for (size_t i = 0; i < RP_LANES; i++) {
        rp_lane *lane = &gpu->lanes[i];
        lane->window = gpu->memory + i * RP_WINDOW;
        lane->remainders = gpu->pinned + i * RP_TRANSFER_CHUNKS_MAX;
        if ((result = rp_cuda.StreamCreate(&lane->stream, CU_STREAM_NON_BLOCKING)) ||
            (result = rp_cuda.EventCreate(&lane->done, CU_EVENT_DISABLE_TIMING)))
            return rp_cuda_status(result, "make a stream");
    }
    result = rp_cuda.MemcpyHtoDAsync(gpu->tables, tables, sizeof *tables, gpu->lanes->stream);
    return rp_lane_finish(gpu->lanes, result, "prepare the GPU");
}

/* Loads the kernel now, when no collective is likely to be running, and checks it on this device
 * and driver before any state depends on it. */
static reprieve_status prove(rp_gpu *gpu, const rp_pack_tables *tables)
{
    char *expected = calloc(2, RP_TRANSFER_CHUNK);
    if (!expected)
        return rp_fail_memory();
    rp_extent extents[4];
    for (size_t i = 0; i < RP_COUNT(extents); i++) {
        size_t skipped = (1U << i) % 8;              /* each width of access */
        char *data = (char *)(uintptr_t)gpu->tables; /* NOLINT(performance-no-int-to-ptr) */
        extents[i] = (rp_extent){data + skipped, i * 300000, 4001};
        memcpy(expected + extents[i].offset, (const char *)tables + skipped, extents[i].size);
    }
    char *fetched = expected + RP_TRANSFER_CHUNK;
    uint32_t crcs[RP_TRANSFER_CHUNKS_MAX];
    rp_image *image;
    reprieve_status status = rp_image_new(&image, gpu, extents, RP_COUNT(extents), false);
    if (!status)
        status = rp_image_fetch(image, 0, RP_TRANSFER_CHUNK, fetched, crcs);
    rp_image_free(image);
    if (!status &&
        (memcmp(expected, fetched, RP_TRANSFER_CHUNK) != 0 ||
         *crcs != ~crc32_iscsi((unsigned char *)expected, RP_TRANSFER_CHUNK, UINT32_MAX)))
        status = rp_fail(REPRIEVE_ERR_GPU, "reprieve's kernel gives wrong results on this GPU");
    free(expected);
    return status;
}

static reprieve_status create(rp_gpu **made, CUcontext context)
{
    rp_gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return rp_fail_memory();
    gpu->context = context;
    for (size_t i = 0; i < RP_LANES; i++)
        pthread_mutex_init(&gpu->lanes[i].lock, NULL);
    rp_pack_tables tables;
    rp_pack_fill_tables(&tables);
    rp_cuda_visit visit;
    reprieve_status status = rp_cuda_enter(context, &visit);
    if (!status) {
        status = equip(gpu, &tables);
        rp_cuda_leave(&visit);
    }
    gpu->training = gpu->lanes->stream; /* so that the proof waits for none of the program's work */
    if (status || (status = prove(gpu, &tables)))
        rp_gpu_free(gpu);
    else
        *made = gpu;
    return status;
}

reprieve_status rp_gpu_use(rp_gpu **gpu, int device, void *stream)
{
    CUcontext context;
    reprieve_status status = rp_cuda_context_of(device, stream, &context);
    if (status || (!*gpu && (status = create(gpu, context))))
        return status;
    if (context != (*gpu)->context)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "use_stream: this rank's state is on another device or in "
                       "another context; give each device its own rank");
    (*gpu)->training = stream;
    return REPRIEVE_OK;
}

/* Freeing waits for all of the device's work, which may be stuck for good. */
static bool settles(const rp_gpu *gpu)
{
    if (!gpu->settled || rp_cuda.EventRecord(gpu->settled, gpu->training))
        return true;
    return rp_cuda_poll(gpu->settled, rp_now_ms() + SETTLE_PATIENCE_MS) != CUDA_ERROR_NOT_READY;
}

static void unequip(rp_gpu *gpu)
{
    for (size_t i = 0; i < RP_LANES; i++) {
        if (gpu->lanes[i].done)
            rp_cuda.EventDestroy(gpu->lanes[i].done);
        if (gpu->lanes[i].stream)
            rp_cuda.StreamDestroy(gpu->lanes[i].stream);
    }
    if (gpu->settled)
        rp_cuda.EventDestroy(gpu->settled);
    if (gpu->memory)
        rp_cuda.MemFree(gpu->memory);
    if (gpu->pinned)
        rp_cuda.MemFreeHost(gpu->pinned);
}

void rp_gpu_free(rp_gpu *gpu)
{
    rp_cuda_visit visit;
    if (gpu && !rp_cuda_enter(gpu->context, &visit)) {
        if (settles(gpu))
            unequip(gpu);
        rp_cuda_leave(&visit);
    }
    free(gpu);
}

reprieve_status rp_gpu_holds(rp_gpu *gpu, const void *data, bool *on_device)
{
    unsigned type = 0;
    int ordinal = 0;
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    CUdevice device = gpu->device;
    CUresult result = rp_cuda.PointerGetAttributes(RP_COUNT(asked), asked,
                                                   (void *[]){&type, &ordinal}, (uintptr_t)data);
    gpu->has_pinned_state |= !result && type == CU_MEMORYTYPE_HOST;
    *on_device = !result && type == CU_MEMORYTYPE_DEVICE;
    if (*on_device && !(result = rp_cuda.DeviceGet(&device, ordinal)) && device != gpu->device)
        return rp_fail(REPRIEVE_ERR_USAGE, "it is on GPU %d, and this rank's stream on another",
                       ordinal);
    return rp_cuda_status(result, "tell where it lies");
}

reprieve_status rp_gpu_prepare(rp_gpu *gpu, uint64_t spared)
{
    gpu->spared = spared;
    if (!gpu->has_pinned_state)
        return REPRIEVE_OK;
    rp_cuda_visit visit;
    reprieve_status status = rp_cuda_enter(gpu->context, &visit);
    if (status)
        return status;
    if (!(status = rp_cuda_refuse_capture(gpu->training, "save")) &&
        !(status =
              rp_cuda_status(rp_cuda.EventRecord(gpu->settled, gpu->training), "use the stream")))
        status = rp_gpu_await_training(gpu->settled);
    rp_cuda_leave(&visit);
    return status;
}

bool rp_gpu_has_room(const rp_gpu *gpu, uint64_t size)
{
    size_t spare = 0;
    rp_cuda_visit visit;
    if (!rp_cuda_enter(gpu->context, &visit)) {
        rp_cuda.MemGetInfo(&spare, &(size_t){0});
        rp_cuda_leave(&visit);
    }
    spare -= MIN(spare, gpu->spared);
    return size <= spare / 2 && spare - size >= SPARED_BYTES;
}

bool rp_gpu_pin(const rp_gpu *gpu, void *bytes, size_t size)
{
    rp_cuda_visit visit;
    if (rp_cuda_enter(gpu->context, &visit))
        return false;
    bool pinned = !rp_cuda.MemHostRegister(bytes, size, 0);
    rp_cuda_leave(&visit);
    return pinned;
}

bool rp_gpu_unpin(const rp_gpu *gpu, void *bytes)
{
    rp_cuda_visit visit;
    if (rp_cuda_enter(gpu->context, &visit))
        return false;
    bool idle = settles(gpu);
    if (idle)
        rp_cuda.MemHostUnregister(bytes);
    rp_cuda_leave(&visit);
    return idle;
}
