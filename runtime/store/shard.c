#include "store/shard.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "store/buffer.h"
#include "store/copy.h"
#include "store/crew.h"
#include "store/files.h"
#include "store/header.h"

#define READS_IN_FLIGHT 6
#define CACHE_SAMPLES 64

struct rp_shard_file {
    char *path;
    rp_shard shard;
    int fd;
    bool cached;
    rp_buffer header;
    size_t header_size;
    rp_state *index;
};

typedef struct {
    const rp_shard_file *file;
    const rp_layout *layout;
    rp_image *image;
    bool all;
    uint64_t end; /* no chunk that starts here or later is needed */

    char *slots; /* one piece for each thread */
    size_t piece;
    size_t slot_size;
    atomic_size_t next_slot;
    atomic_uint_fast64_t next_offset;

    atomic_int failure;             /* an errno */
    atomic_uint_fast64_t bad_chunk; /* counted from 1 */
    rp_first_error gpu_error;
} reading;

/* Direct reads are the faster ones, unless the kernel has nearly all of the file in memory. */
static bool is_cached(int fd, uint64_t size)
{
    char *view = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);
    if (view == MAP_FAILED)
        return false;
    size_t page = getpagesize();
    int cached = 0;
    for (int i = 0; i < CACHE_SAMPLES; i++) {
        unsigned char resident = 0;
        mincore(view + size / CACHE_SAMPLES * i / page * page, 1, &resident);
        cached += resident & 1;
    }
    munmap(view, size);
    return cached >= CACHE_SAMPLES - CACHE_SAMPLES / 16;
}

static reprieve_status damaged(const rp_shard_file *file, const char *how)
{
    return rp_fail(REPRIEVE_ERR_DAMAGED, "%s %s", file->path, how);
}

static reprieve_status read_failure(const rp_shard_file *file, int number)
{
    errno = number;
    return number == ENODATA ? damaged(file, "is cut short")
                             : rp_fail_errno("cannot read %s", file->path);
}

static reprieve_status wake(rp_shard_file *file)
{
    if (file->fd >= 0)
        return REPRIEVE_OK;
    struct stat info;
    reprieve_status status = rp_open_stored(file->path, &file->fd, &info);
    if (status)
        return status;
    if ((uint64_t)info.st_size != file->shard.size)
        return rp_fail(REPRIEVE_ERR_DAMAGED, "%s has %" PRIu64 " bytes instead of %" PRIu64,
                       file->path, (uint64_t)info.st_size, file->shard.size);
    file->cached = is_cached(file->fd, file->shard.size);
    if (!file->cached)
        rp_prefer_direct(file->fd);
    return REPRIEVE_OK;
}

void rp_shard_rest(rp_shard_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

static reprieve_status read_start(rp_shard_file *file, size_t size)
{
    reprieve_status status = rp_buffer_ensure(&file->header, size);
    if (!status && !rp_read_at(file->fd, file->header.bytes, size, size, 0))
        status = read_failure(file, errno);
    return status;
}

static reprieve_status read_header(rp_shard_file *file)
{
    reprieve_status status = read_start(file, RP_BLOCK);
    if (status)
        return status;
    uint64_t size = rp_header_claimed_size(file->header.bytes);
    if (!size || size % RP_BLOCK || size > MIN(file->shard.size, RP_HEADER_MAX))
        return damaged(file, "has a header of an impossible length");
    if (size > RP_BLOCK && (status = read_start(file, size)))
        return status;
    if (rp_crc(0, file->header.bytes, size) != file->shard.header_crc)
        return damaged(file, "has a header that fails its checksum");
    file->header_size = size;
    status = rp_header_parse(file->header.bytes, size, rp_shard_data_size(file), file->index);
    return status == REPRIEVE_ERR_DAMAGED ? damaged(file, "has a header that does not fit its data")
                                          : status;
}

reprieve_status rp_shard_open(rp_shard_file **opened, const char *folder, uint32_t rank,
                              const rp_shard *shard)
{
    *opened = NULL;
    rp_shard_file *file = malloc(sizeof *file);
    if (!file)
        return rp_fail_memory();
    *file = (rp_shard_file){.path = strdup(rp_join(folder, rp_shard_name(rank).text).text),
                            .shard = *shard,
                            .fd = -1,
                            .index = rp_state_new_index()};
    reprieve_status status = file->path && file->index ? wake(file) : rp_fail_memory();
    if (status || (status = read_header(file)))
        rp_shard_close(file);
    else
        *opened = file;
    return status;
}

void rp_shard_close(rp_shard_file *file)
{
    if (!file)
        return;
    rp_shard_rest(file);
    rp_buffer_release(&file->header);
    rp_state_free(file->index);
    free(file->path);
    free(file);
}

const rp_state *rp_shard_index(const rp_shard_file *file)
{
    return file->index;
}

uint64_t rp_shard_data_size(const rp_shard_file *file)
{
    return file->shard.size - file->header_size;
}

static bool is_needed(const reading *job, uint64_t chunk)
{
    return job->all || rp_layout_touches(job->layout, chunk) ||
           (job->layout->gpu && rp_layout_touches(job->layout->on_gpu, chunk));
}

/* The kernel checksums what it has scattered, which covers the way to the device too. */
static reprieve_status deliver(const reading *job, rp_chunks read, const char *bytes)
{
    uint64_t size = job->layout->size;
    rp_chunks sent = rp_layout_narrow(job->layout->on_gpu, read);
    if (sent.first == sent.end)
        return REPRIEVE_OK;
    uint32_t crcs[RP_TRANSFER_CHUNKS_MAX];
    reprieve_status status = rp_image_deliver(job->image, sent.first, rp_chunks_size(sent, size),
                                              bytes + (sent.first - read.first) * RP_CHUNK, crcs);
    for (uint64_t chunk = sent.first; !status && chunk < MIN(sent.end, size / RP_CHUNK); chunk++)
        if (!rp_header_has_crc(job->file->header.bytes, chunk, crcs[chunk - sent.first]))
            status = rp_fail(REPRIEVE_ERR_GPU, "data was altered on its way to the GPU");
    return status;
}

static void load_piece(reading *job, uint64_t offset, char *slot)
{
    const rp_shard_file *file = job->file;
    uint64_t first = offset / RP_CHUNK;
    uint64_t end = rp_pieces(MIN(offset + job->piece, job->end), RP_CHUNK);
    while (first < end && !is_needed(job, first))
        first++;
    while (first < end && !is_needed(job, end - 1))
        end--;
    if (first == end)
        return;
    size_t size = MIN(end * RP_CHUNK, job->layout->size) - first * RP_CHUNK;
    if (!rp_read_at(file->fd, slot, size, rp_round_up(size, RP_BLOCK),
                    file->header_size + first * RP_CHUNK)) {
        job->failure = errno;
        return;
    }
    for (uint64_t chunk = first; chunk < end; chunk++)
        if (!rp_header_has_crc(
                file->header.bytes, chunk,
                rp_layout_scatter(job->layout, chunk, slot + (chunk - first) * RP_CHUNK)))
            job->bad_chunk = chunk + 1;
    if (!job->image || job->bad_chunk || !deliver(job, (rp_chunks){first, end}, slot))
        return;
    rp_keep_first_error(&job->gpu_error);
    job->failure = EIO;
}

static void *load_pieces(void *argument)
{
    reading *job = argument;
    char *slot = job->slots + job->next_slot++ * job->slot_size;
    while (!job->failure && !job->bad_chunk) {
        uint64_t offset = atomic_fetch_add(&job->next_offset, job->piece);
        if (offset >= job->end)
            break;
        load_piece(job, offset, slot);
    }
    return NULL;
}

static uint64_t bytes_to_read(const reading *job)
{
    uint64_t chunks = 0;
    for (uint64_t chunk = job->next_offset / RP_CHUNK; chunk * RP_CHUNK < job->end; chunk++)
        chunks += is_needed(job, chunk);
    return MIN(chunks * RP_CHUNK, job->layout->size);
}

static reprieve_status read_between(rp_shard_file *file, const rp_layout *layout, uint64_t begin,
                                    uint64_t end, rp_scratch *scratch)
{
    rp_layout nowhere = {.size = rp_shard_data_size(file)};
    reading job = {.file = file, .layout = layout ? layout : &nowhere, .all = !layout};
    job.next_offset = begin / RP_CHUNK * RP_CHUNK;
    job.end = MIN(end, nowhere.size);
    uint64_t size = bytes_to_read(&job);
    reprieve_status status = size ? wake(file) : REPRIEVE_OK;
    if (status || !size)
        return status;
    job.piece = file->cached && !job.layout->gpu ? RP_CHUNK : RP_SPAN;
    job.slot_size = MIN(job.piece, rp_round_up(job.layout->size, RP_BLOCK));
    size_t threads = rp_crew_size(rp_pieces(size, RP_SPAN), file->cached ? 1 : READS_IN_FLIGHT);
    scratch->file = NULL;
    if ((status = rp_buffer_ensure(&scratch->buffer, threads * job.slot_size)))
        return status;
    job.slots = scratch->buffer.bytes;
    rp_buffer_pin(&scratch->buffer, job.layout->gpu);
    const rp_layout *on_gpu = job.layout->on_gpu;
    if (job.layout->gpu &&
        (status = rp_image_new(&job.image, job.layout->gpu, on_gpu->extents, on_gpu->count, false)))
        return status;

    rp_crew crew;
    rp_crew_start(&crew, threads, load_pieces, &job);
    load_pieces(&job);
    rp_crew_join(&crew);
    rp_image_free(job.image);
    if (job.gpu_error.is_taken)
        return rp_fail(REPRIEVE_ERR_GPU, "%s", job.gpu_error.text);
    if (job.bad_chunk)
        return rp_fail(REPRIEVE_ERR_DAMAGED,
                       "%s fails its checksum in the MiB that starts at byte %" PRIu64, file->path,
                       file->header_size + (job.bad_chunk - 1) * RP_CHUNK);
    return job.failure ? read_failure(file, job.failure) : REPRIEVE_OK;
}

static reprieve_status read_within(rp_shard_file *file, const rp_layout *layout, uint64_t chunk,
                                   rp_scratch *scratch)
{
    uint64_t begin = chunk * RP_CHUNK;
    if (scratch->file == file && scratch->chunk == chunk) {
        for (const rp_extent *to = layout->extents; to < layout->extents + layout->count; to++)
            memcpy(to->data, scratch->buffer.bytes + (to->offset - begin), to->size);
        return REPRIEVE_OK;
    }
    reprieve_status status = read_between(file, layout, begin, begin + RP_CHUNK, scratch);
    scratch->file = status ? NULL : file;
    scratch->chunk = chunk;
    return status;
}

reprieve_status rp_shard_read(rp_shard_file *file, const rp_layout *layout, rp_scratch *scratch)
{
    if (layout->gpu)
        return read_between(file, layout, 0, layout->size, scratch);
    if (!layout->count)
        return REPRIEVE_OK;
    const rp_extent *last = &layout->extents[layout->count - 1];
    uint64_t begin = layout->extents->offset, end = last->offset + last->size;
    if (begin < end && begin / RP_CHUNK == (end - 1) / RP_CHUNK)
        return read_within(file, layout, begin / RP_CHUNK, scratch);
    return read_between(file, layout, begin, end, scratch);
}

reprieve_status rp_shard_check(rp_shard_file *file, uint64_t offset, uint64_t size,
                               rp_scratch *scratch)
{
    return read_between(file, NULL, offset, offset + size, scratch);
}
