#include "store/writer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"
#include "store/buffer.h"
#include "store/files.h"
#include "store/save.h"
#include "store/source.h"

struct rp_writer {
    rp_buffer buffer;

    /* Either faults the buffer in or writes a save. */
    pthread_t thread;
    bool started;
    const rp_gpu *gpu; /* that the buffer is being readied for */
    atomic_bool stop_faulting;
    atomic_bool saving;

    rp_save *save;
    rp_written_fn *written;
    void *context;
};

rp_writer *rp_writer_new(void)
{
    return calloc(1, sizeof(rp_writer));
}

void rp_writer_settle(rp_writer *writer)
{
    writer->stop_faulting = true;
    if (writer->started)
        pthread_join(writer->thread, NULL);
    writer->started = false;
    writer->stop_faulting = false;
    writer->saving = false;
    rp_save_free(writer->save);
    writer->save = NULL;
}

void rp_writer_free(rp_writer *writer)
{
    if (!writer)
        return;
    rp_writer_settle(writer);
    rp_buffer_release(&writer->buffer);
    free(writer);
}

static reprieve_status start(rp_writer *writer, void *(*body)(void *))
{
    reprieve_status status = rp_thread_start(&writer->thread, "reprieve-store", body, writer);
    writer->started = !status;
    return status;
}

static void *fault_in(void *argument)
{
    rp_writer *writer = argument;
    for (size_t at = 0; at < writer->buffer.size && !writer->stop_faulting; at += RP_BLOCK)
        writer->buffer.bytes[at] = 0;
    if (!writer->stop_faulting)
        rp_buffer_pin(&writer->buffer, writer->gpu);
    return NULL;
}

static rp_save_way way_for(const rp_state *state, uint64_t memory)
{
    return rp_source_could_detach(state, memory) ? RP_DETACHED_STREAM
           : state->size > memory                ? RP_STREAM
                                                 : RP_SNAPSHOT;
}

void rp_writer_reserve(rp_writer *writer, const rp_state *state, uint64_t memory)
{
    rp_save_way way = way_for(state, memory);
    size_t size = rp_save_buffer_size(state, way);
    if (way == RP_STREAM || size <= writer->buffer.size || writer->saving)
        return;
    rp_writer_settle(writer);
    writer->gpu = state->gpu;
    if (!rp_buffer_ensure(&writer->buffer, size))
        start(writer, fault_in);
}

static void *write_and_report(void *argument)
{
    rp_writer *writer = argument;
    rp_shard shard = {0};
    reprieve_status status = rp_save_write(writer->save, &shard);
    writer->written(writer->context, status, &shard);
    writer->saving = false;
    return NULL;
}

static reprieve_status begin_save(rp_writer *writer, const rp_state *state, const char *folder,
                                  uint32_t rank, uint64_t memory)
{
    rp_save_way way = way_for(state, memory);
    if (way == RP_SNAPSHOT && rp_buffer_ensure(&writer->buffer, rp_save_buffer_size(state, way)))
        way = RP_STREAM;
    reprieve_status status = rp_buffer_ensure(&writer->buffer, rp_save_buffer_size(state, way));
    if (status)
        return status;
    rp_buffer_pin(&writer->buffer, state->gpu);
    status = rp_save_new(&writer->save, state, writer->buffer.bytes, way, folder, rank);
    return status ? status : start(writer, write_and_report);
}

void rp_writer_save(rp_writer *writer, const rp_state *state, const char *folder, uint32_t rank,
                    uint64_t memory, rp_written_fn *written, void *context)
{
    rp_writer_settle(writer);
    writer->written = written;
    writer->context = context;
    writer->saving = true;
    reprieve_status status = begin_save(writer, state, folder, rank, memory);
    if (status) {
        writer->saving = false;
        written(context, status, &(rp_shard){0});
    } else {
        rp_save_copy(writer->save, state);
    }
}
