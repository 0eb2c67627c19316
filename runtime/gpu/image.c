#include <stdlib.h>
#include <sys/param.h>

#include "base/text.h"
#include "gpu/lanes.h"

struct rp_image {
    rp_gpu *gpu;
    uint64_t first_chunk;
    uint64_t chunks;
    uint64_t extent_count;
    CUdeviceptr extents; /* followed by the remainders */
    CUdeviceptr remainders;
    CUdeviceptr snapshot; /* 0 if each transfer passes through its lane's window */
    CUevent ready;        /* the training stream has done its part */
    atomic_bool seen_ready;
    atomic_bool gave_up;
};

static uint64_t chunks_in(uint64_t size)
{
    return (size + RP_TRANSFER_CHUNK - 1) / RP_TRANSFER_CHUNK;
}

static CUdeviceptr remainder_of(const rp_image *image, uint64_t chunk)
{
    return image->remainders + (chunk - image->first_chunk) * sizeof(uint32_t);
}

static reprieve_status launch(const rp_image *image, uint64_t chunk, uint64_t chunks,
                              CUdeviceptr window, bool into_tensors, CUstream stream)
{
    rp_pack_job job = {.extents = image->extents,
                       .extent_count = image->extent_count,
                       .tables = image->gpu->tables,
                       .window = window,
                       .first_chunk = chunk,
                       .remainders = remainder_of(image, chunk),
                       .into_tensors = into_tensors};
    return rp_cuda_launch("rp_pack", chunks * RP_PACK_TILES, RP_PACK_THREADS, &job, stream);
}

/* On a lane, which is idle: on the training stream this copy would wait for the whole step. */
static reprieve_status upload(rp_image *image, const rp_extent *extents, bool snapshot)
{
    size_t size = image->extent_count * sizeof(rp_pack_extent);
    rp_pack_extent *table = malloc(size);
    if (!table)
        return rp_fail_memory();
    for (size_t i = 0; i < image->extent_count; i++)
        table[i] = (rp_pack_extent){(uintptr_t)extents[i].data, extents[i].offset, extents[i].size};
    rp_lane *lane = image->gpu->lanes;
    pthread_mutex_lock(&lane->lock);
    size_t room = size + image->chunks * sizeof(uint32_t);
    CUresult result = CUDA_SUCCESS;
    if (room <= RP_WORKSPACE && !atomic_exchange(&image->gpu->workspace_taken, true))
        image->extents = image->gpu->workspace;
    else
        result = rp_cuda.MemAllocAsync(&image->extents, room, lane->stream);
    image->remainders = image->extents + size;
    if (!result && !(result = rp_cuda.MemcpyHtoDAsync(image->extents, table, size, lane->stream)))
        result = rp_cuda.MemsetD32Async(image->remainders, 0, image->chunks, lane->stream);
    if (!result && snapshot &&
        rp_cuda.MemAllocAsync(&image->snapshot, image->chunks * RP_TRANSFER_CHUNK, lane->stream))
        image->snapshot = 0;
    reprieve_status status = rp_lane_finish(lane, result, "prepare a transfer on the GPU");
    pthread_mutex_unlock(&lane->lock);
    free(table);
    return status;
}

static reprieve_status queue(rp_image *image, const rp_extent *extents, bool snapshot)
{
    CUstream training = image->gpu->training;
    reprieve_status status;
    if ((status = rp_cuda_refuse_capture(training, "save")) ||
        (status = rp_cuda_status(rp_cuda.EventCreate(&image->ready, CU_EVENT_DISABLE_TIMING),
                                 "make an event")) ||
        (status = upload(image, extents, snapshot)))
        return status;
    if (image->snapshot && (status = launch(image, image->first_chunk, image->chunks,
                                            image->snapshot, false, training)))
        return status;
    return rp_cuda_status(rp_cuda.EventRecord(image->ready, training), "use the stream");
}

reprieve_status rp_image_new(rp_image **made, rp_gpu *gpu, const rp_extent *extents, size_t count,
                             bool snapshot)
{
    *made = NULL;
    rp_image *image = calloc(1, sizeof *image);
    if (!image)
        return rp_fail_memory();
    image->gpu = gpu;
    image->first_chunk = extents->offset / RP_TRANSFER_CHUNK;
    image->chunks =
        chunks_in(extents[count - 1].offset + extents[count - 1].size) - image->first_chunk;
    image->extent_count = count;
    rp_cuda_visit visit;
    reprieve_status status = rp_cuda_enter(gpu->context, &visit);
    if (!status) {
        status = queue(image, extents, snapshot);
        rp_cuda_leave(&visit);
    }
    if (status)
        rp_image_free(image);
    else
        *made = image;
    return status;
}

bool rp_image_is_snapshot(const rp_image *image)
{
    return image && image->snapshot;
}

/* The host waits, so that no lane is ever stuck behind the program's work. */
static reprieve_status await_ready(rp_image *image)
{
    reprieve_status status = image->seen_ready ? REPRIEVE_OK : rp_gpu_await_training(image->ready);
    if (status)
        image->gave_up = true;
    else
        image->seen_ready = true;
    return status;
}

typedef struct {
    uint64_t chunk;
    size_t size;
    char *to;         /* for a fetch */
    const char *from; /* for a delivery */
} transfer;

static reprieve_status carry(const rp_image *image, rp_lane *lane, const transfer *job,
                             uint32_t *crcs)
{
    uint64_t chunks = chunks_in(job->size);
    CUdeviceptr window =
        image->snapshot ? image->snapshot + (job->chunk - image->first_chunk) * RP_TRANSFER_CHUNK
                        : lane->window;
    CUresult result = job->from
                          ? rp_cuda.MemcpyHtoDAsync(window, job->from, job->size, lane->stream)
                          : CUDA_SUCCESS;
    reprieve_status launched = REPRIEVE_OK;
    if (!result && !image->snapshot)
        launched = launch(image, job->chunk, chunks, window, job->from, lane->stream);
    if (!result && !launched && job->to)
        result = rp_cuda.MemcpyDtoHAsync(job->to, window, job->size, lane->stream);
    if (!result && !launched)
        result = rp_cuda.MemcpyDtoHAsync(lane->remainders, remainder_of(image, job->chunk),
                                         chunks * sizeof(uint32_t), lane->stream);
    reprieve_status status =
        rp_lane_finish(lane, result, job->to ? "copy from the GPU" : "copy to the GPU");
    if (status || launched)
        return REPRIEVE_ERR_GPU;
    for (uint64_t i = 0; i < chunks; i++)
        crcs[i] = rp_pack_crc(lane->remainders[i]);
    return REPRIEVE_OK;
}

static reprieve_status move(rp_image *image, const transfer *job, uint32_t *crcs)
{
    rp_cuda_visit visit;
    reprieve_status status = rp_cuda_enter(image->gpu->context, &visit);
    if (status)
        return status;
    if (!(status = await_ready(image))) {
        rp_lane *lane = &image->gpu->lanes[image->gpu->turn++ % RP_LANES];
        pthread_mutex_lock(&lane->lock);
        status = carry(image, lane, job, crcs);
        pthread_mutex_unlock(&lane->lock);
    }
    rp_cuda_leave(&visit);
    return status;
}

reprieve_status rp_image_fetch(rp_image *image, uint64_t chunk, size_t size, char *bytes,
                               uint32_t crcs[RP_TRANSFER_CHUNKS_MAX])
{
    return move(image, &(transfer){chunk, size, .to = bytes}, crcs);
}

reprieve_status rp_image_deliver(rp_image *image, uint64_t chunk, size_t size, const char *bytes,
                                 uint32_t crcs[RP_TRANSFER_CHUNKS_MAX])
{
    return move(image, &(transfer){chunk, size, .from = bytes}, crcs);
}

static bool is_in_use(rp_image *image)
{
    /* A save that failed early has not waited for its snapshot. */
    if (image->snapshot && !image->gave_up) {
        char error[RP_ERROR_MAX];
        RP_COPY(error, rp_error());
        await_ready(image);
        rp_set_error("%s", error);
    }
    bool in_use = image->snapshot && rp_cuda.EventQuery(image->ready) == CUDA_ERROR_NOT_READY;
    for (size_t i = 0; i < RP_LANES; i++)
        in_use |= rp_cuda.StreamQuery(image->gpu->lanes[i].stream) != CUDA_SUCCESS;
    return in_use;
}

/* Memory that a kernel may yet use is left to the end of the process. */
static void release(rp_image *image)
{
    rp_gpu *gpu = image->gpu;
    if (image->extents && !is_in_use(image)) {
        CUstream stream = gpu->lanes->stream;
        if (image->extents == gpu->workspace)
            gpu->workspace_taken = false;
        else
            rp_cuda.MemFreeAsync(image->extents, stream);
        if (image->snapshot)
            rp_cuda.MemFreeAsync(image->snapshot, stream);
        rp_cuda.StreamSynchronize(stream); /* only then does the pool give it back */
    }
    if (image->ready)
        rp_cuda.EventDestroy(image->ready);
}

void rp_image_free(rp_image *image)
{
    rp_cuda_visit visit;
    if (image && !rp_cuda_enter(image->gpu->context, &visit)) {
        release(image);
        rp_cuda_leave(&visit);
    }
    free(image);
}
