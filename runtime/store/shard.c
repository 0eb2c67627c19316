#include "store/shard.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "store/buffer.h"
#include "store/copy.h"
#include "store/crew.h"
#include "store/files.h"
#include "store/header.h"
#include "store/layout.h"

#define READS_IN_FLIGHT 6
#define CACHE_SAMPLES 16

typedef struct {
    rp_path path;
    int fd;
    rp_buffer header;
    size_t header_size;
    rp_layout layout;

    rp_buffer slots; /* one piece for each thread */
    size_t piece;
    atomic_size_t next_slot;
    atomic_uint_fast64_t next_offset;

    atomic_int failure;             /* an errno */
    atomic_uint_fast64_t bad_chunk; /* counted from 1 */
} shard_load;

/* Direct reads are the faster ones, unless the kernel has most of the file in memory. */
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
    return cached > CACHE_SAMPLES / 2;
}

static reprieve_status damaged(const shard_load *load, const char *how)
{
    return rp_fail(REPRIEVE_ERR_DAMAGED, "%s %s", load->path.text, how);
}

static reprieve_status read_failure(const shard_load *load, int number)
{
    errno = number;
    return number == ENODATA ? damaged(load, "is cut short")
                             : rp_fail_errno("cannot read %s", load->path.text);
}

static reprieve_status read_start(shard_load *load, size_t size)
{
    reprieve_status status = rp_buffer_ensure(&load->header, size);
    if (!status && !rp_read_at(load->fd, load->header.bytes, size, size, 0))
        status = read_failure(load, errno);
    return status;
}

static reprieve_status read_header(shard_load *load, const rp_shard *shard)
{
    reprieve_status status = read_start(load, RP_BLOCK);
    if (status)
        return status;
    uint64_t size = rp_header_claimed_size(load->header.bytes);
    if (!size || size % RP_BLOCK || size > MIN(shard->size, RP_HEADER_MAX))
        return damaged(load, "has a header of an impossible length");
    if (size > RP_BLOCK && (status = read_start(load, size)))
        return status;
    if (rp_crc(0, load->header.bytes, size) != shard->header_crc)
        return damaged(load, "has a header that fails its checksum");
    if (!rp_header_covers(load->header.bytes, size, shard->size - size))
        return damaged(load, "has a header without the data's checksums");
    load->header_size = size;
    return REPRIEVE_OK;
}

static reprieve_status find_layout(shard_load *load, const rp_shard *shard, const rp_state *state)
{
    uint64_t data_size = shard->size - load->header_size;
    if (rp_header_is_of(load->header.bytes, load->header_size, data_size, state))
        return rp_layout_of(&load->layout, state);
    return rp_layout_match(&load->layout, state, load->header.bytes, load->header_size, data_size,
                           load->path.text);
}

static void load_piece(shard_load *load, uint64_t offset, char *slot)
{
    size_t size = MIN(load->layout.size - offset, load->piece);
    if (!rp_read_at(load->fd, slot, size, rp_round_up(size, RP_BLOCK),
                    load->header_size + offset)) {
        load->failure = errno;
        return;
    }
    for (size_t done = 0; done < size; done += RP_CHUNK) {
        uint64_t chunk = (offset + done) / RP_CHUNK;
        uint32_t crc = rp_layout_scatter(&load->layout, chunk, slot + done);
        if (!rp_header_has_crc(load->header.bytes, chunk, crc))
            load->bad_chunk = chunk + 1;
    }
}

static void *load_pieces(void *job)
{
    shard_load *load = job;
    char *slot = load->slots.bytes + load->next_slot++ * load->piece;
    while (!load->failure && !load->bad_chunk) {
        uint64_t offset = atomic_fetch_add(&load->next_offset, load->piece);
        if (offset >= load->layout.size)
            break;
        load_piece(load, offset, slot);
    }
    return NULL;
}

static reprieve_status read_data(shard_load *load, bool cached)
{
    if (!load->layout.size)
        return REPRIEVE_OK;
    load->piece = cached ? RP_CHUNK : RP_SPAN;
    size_t threads =
        rp_crew_size(rp_pieces(load->layout.size, RP_SPAN), cached ? 1 : READS_IN_FLIGHT);
    reprieve_status status = rp_buffer_ensure(
        &load->slots, threads * MIN(load->piece, rp_round_up(load->layout.size, RP_BLOCK)));
    if (status)
        return status;

    rp_crew crew;
    rp_crew_start(&crew, threads, load_pieces, load);
    load_pieces(load);
    rp_crew_join(&crew);
    if (load->bad_chunk)
        return rp_fail(REPRIEVE_ERR_DAMAGED,
                       "%s fails its checksum in the MiB that starts at byte %" PRIu64,
                       load->path.text, load->header_size + (load->bad_chunk - 1) * RP_CHUNK);
    return load->failure ? read_failure(load, load->failure) : REPRIEVE_OK;
}

static reprieve_status load_open_file(shard_load *load, uint64_t size, const rp_shard *shard,
                                      const rp_state *state)
{
    if (size != shard->size)
        return rp_fail(REPRIEVE_ERR_DAMAGED, "%s has %" PRIu64 " bytes instead of %" PRIu64,
                       load->path.text, size, shard->size);
    bool cached = is_cached(load->fd, size);
    if (!cached)
        rp_prefer_direct(load->fd);
    reprieve_status status = read_header(load, shard);
    if (!status)
        status = find_layout(load, shard, state);
    return status ? status : read_data(load, cached);
}

reprieve_status rp_shard_load(const char *folder, uint32_t rank, const rp_shard *shard,
                              const rp_state *state)
{
    shard_load load = {.path = rp_join(folder, rp_shard_name(rank).text)};
    struct stat info;
    reprieve_status status = rp_open_stored(load.path.text, &load.fd, &info);
    if (status)
        return status;
    status = load_open_file(&load, info.st_size, shard, state);
    close(load.fd);
    free(load.layout.extents);
    rp_buffer_release(&load.header);
    rp_buffer_release(&load.slots);
    return status;
}
