#include "store/save.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "store/copy.h"
#include "store/crew.h"
#include "store/files.h"
#include "store/header.h"
#include "store/source.h"

#define WRITES_IN_FLIGHT 4

struct rp_save {
    rp_path folder;
    rp_path path;
    int fd;
    rp_source source;
    uint64_t size;
    char *buffer;
    size_t header_size;
    bool streamed;
    bool detached;
    uint64_t spans;
    size_t writers;

    atomic_uint_fast64_t next_to_copy;
    atomic_uint_fast64_t next_to_write;
    atomic_size_t next_slot;
    atomic_int failure; /* an errno */
    rp_first_error gpu_error;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool caller_done;
    bool writers_done;
    bool copied[]; /* for each span of a snapshot */
};

/* Even no data has a first span, which carries the header. */
static uint64_t spans_in(const rp_state *state)
{
    return MAX(rp_pieces(state->size, RP_SPAN), 1);
}

static size_t writers_for(const rp_state *state)
{
    return MIN(spans_in(state) - 1, WRITES_IN_FLIGHT);
}

size_t rp_save_buffer_size(const rp_state *state, rp_save_way way)
{
    uint64_t whole = rp_round_up(state->size, RP_BLOCK);
    uint64_t ring = (1 + writers_for(state)) * RP_SPAN;
    return rp_header_size(state) + (way != RP_SNAPSHOT && spans_in(state) > 1 ? ring : whole);
}

reprieve_status rp_save_new(rp_save **made, const rp_state *state, char *buffer, rp_save_way way,
                            const char *folder, uint32_t rank)
{
    rp_save *save = *made = calloc(1, sizeof *save + spans_in(state) * sizeof(bool));
    if (!save)
        return rp_fail_memory();
    RP_COPY(save->folder.text, folder);
    save->path = rp_join(folder, rp_shard_name(rank).text);
    save->buffer = buffer;
    save->header_size = rp_header_size(state);
    save->size = state->size;
    save->streamed = way != RP_SNAPSHOT;
    save->spans = spans_in(state);
    save->writers = writers_for(state);
    save->next_to_write = 1;
    save->next_slot = 1;
    pthread_mutex_init(&save->lock, NULL);
    pthread_cond_init(&save->changed, NULL);
    reprieve_status status = rp_source_open(&save->source, state, way == RP_DETACHED_STREAM);
    save->detached = rp_source_is_detached(&save->source);
    return status;
}

void rp_save_free(rp_save *save)
{
    if (!save)
        return;
    pthread_cond_destroy(&save->changed);
    pthread_mutex_destroy(&save->lock);
    rp_source_close(&save->source);
    free(save);
}

static void announce(rp_save *save, bool *fact)
{
    pthread_mutex_lock(&save->lock);
    *fact = true;
    pthread_mutex_unlock(&save->lock);
    pthread_cond_broadcast(&save->changed);
}

static void await(rp_save *save, const bool *fact)
{
    pthread_mutex_lock(&save->lock);
    while (!*fact)
        pthread_cond_wait(&save->changed, &save->lock);
    pthread_mutex_unlock(&save->lock);
}

static char *slot_at(const rp_save *save, uint64_t slot)
{
    return save->buffer + save->header_size + slot * RP_SPAN;
}

static size_t span_size(const rp_save *save, uint64_t span)
{
    return MIN(save->size - span * RP_SPAN, RP_SPAN);
}

static void copy_span(rp_save *save, uint64_t span, char *bytes)
{
    if (save->failure || !rp_source_copy(&save->source, span, bytes, save->buffer))
        return;
    rp_keep_first_error(&save->gpu_error);
    save->failure = EIO;
}

static void *copy_spans(void *job)
{
    rp_save *save = job;
    for (uint64_t span; (span = save->next_to_copy++) < save->spans;) {
        copy_span(save, span, slot_at(save, span));
        announce(save, &save->copied[span]);
    }
    return NULL;
}

void rp_save_copy(rp_save *save, const rp_state *state)
{
    rp_crew crew;
    rp_crew_start(&crew, save->streamed ? 1 : rp_crew_size(save->spans / 2, 1), copy_spans, save);
    rp_header_render(save->buffer, state);
    if (!save->streamed)
        copy_spans(save);
    else if (!save->detached)
        copy_span(save, 0, slot_at(save, 0));
    rp_crew_join(&crew);
    announce(save, &save->caller_done);
    if (save->streamed && !save->detached && save->writers)
        await(save, &save->writers_done);
}

/* Writes whole blocks. The file is cut to size at the end. */
static bool write_blocks(const rp_save *save, const char *bytes, size_t size, uint64_t offset)
{
    if (!rp_write_at(save->fd, bytes, rp_round_up(size, RP_BLOCK), offset))
        return false;
    /* Where the write was buffered, this sets the disk to work before the final sync. */
    sync_file_range(save->fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
    return true;
}

static void *write_spans(void *job)
{
    rp_save *save = job;
    size_t own_slot = save->next_slot++;
    for (uint64_t span; !save->failure && (span = save->next_to_write++) < save->spans;) {
        char *bytes = slot_at(save, save->streamed ? own_slot : span);
        if (save->streamed)
            copy_span(save, span, bytes);
        else
            await(save, &save->copied[span]);
        if (!save->failure &&
            !write_blocks(save, bytes, span_size(save, span), save->header_size + span * RP_SPAN))
            save->failure = errno;
    }
    return NULL;
}

static reprieve_status create_file(rp_save *save)
{
    save->fd = -1;
    if (mkdir(save->folder.text, 0777) && errno != EEXIST)
        return rp_fail_errno("cannot create %s", save->folder.text);
    save->fd = open(save->path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (save->fd < 0)
        return rp_fail_errno("cannot create %s", save->path.text);
    rp_prefer_direct(save->fd);
    return REPRIEVE_OK;
}

static void write_later_spans(rp_save *save)
{
    /* Writes that extend a file take turns. If this fails for want of space, so will they. */
    fallocate(save->fd, 0, 0, (off_t)rp_round_up(save->header_size + save->size, RP_BLOCK));
    rp_crew crew;
    rp_crew_start(&crew, save->writers, write_spans, save);
    write_spans(save);
    rp_crew_join(&crew);
}

static bool finish_file(rp_save *save, rp_shard *shard)
{
    *shard = (rp_shard){.size = save->header_size + save->size,
                        .header_crc = rp_crc(0, save->buffer, save->header_size)};
    errno = save->failure;
    return !save->failure &&
           write_blocks(save, save->buffer, save->header_size + span_size(save, 0), 0) &&
           !(shard->size % RP_BLOCK && ftruncate(save->fd, (off_t)shard->size)) &&
           !fdatasync(save->fd);
}

reprieve_status rp_save_write(rp_save *save, rp_shard *shard)
{
    reprieve_status status = create_file(save);
    if (!status && save->detached)
        copy_span(save, 0, slot_at(save, 0));
    if (!status && save->writers)
        write_later_spans(save);
    announce(save, &save->writers_done);
    await(save, &save->caller_done);
    rp_source_close(&save->source);
    if (status)
        return status;

    if (save->gpu_error.is_taken)
        status = rp_fail(REPRIEVE_ERR_GPU, "%s", save->gpu_error.text);
    else if (!finish_file(save, shard))
        status = rp_fail_errno("cannot write %s", save->path.text);
    if (close(save->fd) && !status)
        status = rp_fail_errno("cannot write %s", save->path.text);
    if (status)
        unlink(save->path.text);
    return status;
}
