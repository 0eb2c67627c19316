/* The file is written from front to back, a window at a time. One window is filled from all the
 * ranks' files while a thread writes the one before. */
#include "store/export.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/thread.h"
#include "store/box.h"
#include "store/header.h"
#include "store/output.h"

/* A window costs each file at least a chunk, so it grows with their number. */
#define WINDOW_MIN (16 * RP_CHUNK)
#define WINDOW_MAX (256 * RP_CHUNK)
/* Parts that are cut along an inner axis come in many short runs, and each takes memory. */
#define EXTENTS_MAX (1 << 18)

typedef struct {
    rp_buffer buffer;
    int fd;
    uint64_t offset; /* in the file */
    size_t used;
    int failure; /* an errno */
    pthread_t writer;
    bool writing;
} window;

typedef struct {
    reprieve_checkpoint *checkpoint;
    const rp_export_request *request;
    rp_merge merge;
    rp_output output;
    uint64_t size;

    size_t window_size;
    window windows[2];
    window *filling;
    rp_layout *layouts; /* for each rank, what the window still needs of its file */
    size_t extents;
} job;

static reprieve_status print_header(const job *work, FILE *text)
{
    const rp_state *wholes = work->merge.wholes;
    /* Hugging Face's loaders insist on the format. */
    fprintf(text,
            "%*s{\"" RP_METADATA_KEY "\":{\"format\":\"pt\",\"reprieve.step\":\"%" PRIu64 "\"}",
            RP_LENGTH_WORD, "", work->checkpoint->manifest.step);
    RP_EACH_TENSOR(whole, wholes) {
        rp_tensor described = *whole;
        char texts[RP_TEXTS_MAX];
        if (!rp_header_describe(&described, texts))
            return rp_fail(REPRIEVE_ERR_DAMAGED, "%s has a name that is not UTF-8",
                           work->checkpoint->folder.text);
        uint64_t offset = rp_state_offset(wholes, whole);
        fprintf(text, "%.*s%" PRIu64 ",%" PRIu64 RP_ENTRY_CLOSING, (int)described.entry_length,
                texts + described.placement_length, offset, offset + whole->size);
    }
    fprintf(text, "}%*s", RP_BLOCK - 1, "");
    return ferror(text) || fflush(text) ? rp_fail_memory() : REPRIEVE_OK;
}

static reprieve_status write_header(job *work)
{
    char *header = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&header, &size);
    if (!text)
        return rp_fail_memory();
    reprieve_status status = print_header(work, text);
    size = size / RP_BLOCK * RP_BLOCK;
    if (!status && size > RP_HEADER_MAX)
        status = rp_fail(REPRIEVE_ERR_USAGE,
                         "%u tensors are too many for one safetensors file, whose header has at "
                         "most 100 MB; export a part of them with --only",
                         HASH_COUNT(work->merge.wholes->tensors));
    if (!status) {
        memcpy(header, &(uint64_t){htole64(size - RP_LENGTH_WORD)}, RP_LENGTH_WORD);
        work->filling->offset = size;
        work->size = size + work->merge.wholes->size;
        if (!rp_write_at(work->output.fd, header, size, 0))
            status = rp_fail_errno("cannot write %s", work->output.path);
    }
    fclose(text);
    free(header);
    return status;
}

static void *write_window(void *argument)
{
    window *full = argument;
    /* Direct I/O takes only whole blocks, so the file is cut to size at the end. */
    if (!rp_write_at(full->fd, full->buffer.bytes, rp_round_up(full->used, RP_BLOCK), full->offset))
        full->failure = errno;
    sync_file_range(full->fd, (off_t)full->offset, (off_t)full->used, SYNC_FILE_RANGE_WRITE);
    return NULL;
}

static void await_window(window *full)
{
    if (full->writing)
        pthread_join(full->writer, NULL);
    full->writing = false;
}

static reprieve_status check_written(const job *work, window *full)
{
    await_window(full);
    errno = full->failure;
    return errno ? rp_fail_errno("cannot write %s", work->output.path) : REPRIEVE_OK;
}

static reprieve_status read_extents(job *work)
{
    reprieve_status status = REPRIEVE_OK;
    for (uint32_t rank = 0; rank < work->checkpoint->manifest.ranks; rank++) {
        rp_layout *layout = &work->layouts[rank];
        layout->size = rp_shard_data_size(work->checkpoint->files[rank]);
        rp_layout_sort(layout);
        if (!status)
            status = rp_checkpoint_read(work->checkpoint, rank, layout);
        free(layout->extents);
        *layout = (rp_layout){0};
    }
    work->extents = 0;
    return status;
}

static reprieve_status turn_windows(job *work)
{
    window *full = work->filling;
    window *spare = &work->windows[full == work->windows];
    reprieve_status status = read_extents(work);
    if (status || (status = check_written(work, spare)))
        return status;
    rp_progress_report(work->request->progress, full->offset, work->size);
    full->writing = !rp_thread_start(&full->writer, "reprieve-export", write_window, full);
    if (!full->writing)
        write_window(full);
    spare->offset = full->offset + full->used;
    spare->used = 0;
    work->filling = spare;
    return REPRIEVE_OK;
}

/* The largest box of up to `room` elements that starts at element `first` and has no gaps in the
 * tensor's memory. Gives its number of elements. */
static uint64_t cut_slab(const rp_spec *whole, uint64_t first, uint64_t room, rp_box *slab)
{
    uint64_t elements = 1;
    bool growing = true;
    for (size_t axis = whole->ndim; axis--; first /= whole->shape[axis]) {
        slab->offsets[axis] = first % whole->shape[axis];
        slab->shape[axis] =
            growing ? MIN(whole->shape[axis] - slab->offsets[axis], room / elements) : 1;
        elements *= slab->shape[axis];
        growing = growing && slab->shape[axis] == whole->shape[axis];
    }
    return elements;
}

/* The fewest elements that any part has side by side in the whole. */
static uint64_t shortest_run(const rp_part *parts)
{
    uint64_t shortest = UINT32_MAX;
    for (; parts; parts = parts->next) {
        const rp_spec *spec = &parts->stored->spec;
        uint64_t run = 1;
        for (size_t axis = spec->ndim; axis--;) {
            run *= spec->shape[axis];
            if (spec->shape[axis] != spec->whole[axis])
                break;
        }
        if (parts->stored->size)
            shortest = MIN(shortest, run);
    }
    return shortest;
}

static reprieve_status map_slab(job *work, const rp_spec *slab, const rp_part *parts)
{
    for (; parts; parts = parts->next) {
        rp_layout *layout = &work->layouts[parts->rank];
        size_t before = layout->count;
        rp_box common;
        if (rp_box_intersect(&parts->stored->spec, slab, &common) &&
            !rp_box_map(&common, &parts->stored->spec, parts->offset, slab, layout))
            return rp_fail_memory();
        work->extents += layout->count - before;
    }
    return work->extents < EXTENTS_MAX ? REPRIEVE_OK : read_extents(work);
}

static reprieve_status write_tensor(job *work, const rp_tensor *whole)
{
    const rp_part *parts = work->merge.sources[whole->index].parts;
    size_t width = rp_dtype_size(whole->spec.dtype);
    uint64_t most = shortest_run(parts) * EXTENTS_MAX;
    reprieve_status status = REPRIEVE_OK;
    for (uint64_t at = 0; !status && at < whole->size / width;) {
        window *filling = work->filling;
        if ((status = rp_buffer_ensure(&filling->buffer, rp_round_up(work->window_size, RP_BLOCK))))
            break;
        rp_box box;
        uint64_t room = MIN((work->window_size - filling->used) / width, most);
        uint64_t elements = cut_slab(&whole->spec, at, room, &box);
        rp_spec slab = whole->spec;
        slab.data = filling->buffer.bytes + filling->used;
        slab.shape = box.shape;
        slab.offsets = box.offsets;
        at += elements;
        filling->used += elements * width;
        if (!(status = map_slab(work, &slab, parts)) && filling->used == work->window_size)
            status = turn_windows(work);
    }
    return status;
}

static reprieve_status write_data(job *work)
{
    int fd = work->windows[0].fd = work->windows[1].fd = work->output.fd;
    /* Only a refusal for want of space is worth heeding, and saves the wait for it. */
    if (fallocate(fd, 0, 0, (off_t)rp_round_up(work->size, RP_BLOCK)) &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return rp_fail_errno("cannot write %s", work->output.path);
    rp_prefer_direct(fd);

    reprieve_status status = REPRIEVE_OK;
    for (int width = 0; width < RP_WIDTHS; width++)
        RP_EACH_TENSOR(whole, work->merge.wholes)
            if (whole->width == width && (status = write_tensor(work, whole)))
                return status;
    if ((status = turn_windows(work)) || (status = check_written(work, &work->windows[0])) ||
        (status = check_written(work, &work->windows[1])))
        return status;
    return ftruncate(fd, (off_t)work->size) ? rp_fail_errno("cannot write %s", work->output.path)
                                            : REPRIEVE_OK;
}

static reprieve_status export_into_output(job *work, rp_exported *result)
{
    const rp_export_request *request = work->request;
    uint32_t ranks = work->checkpoint->manifest.ranks;
    work->window_size =
        request->window ? request->window : MIN(MAX(ranks * RP_SPAN, WINDOW_MIN), WINDOW_MAX);
    work->filling = work->windows;
    if (!(work->layouts = calloc(ranks, sizeof(rp_layout))))
        return rp_fail_memory();
    reprieve_status status = rp_merge_of(&work->merge, work->checkpoint, &request->selection);
    if (status || (status = write_header(work)) || (status = write_data(work)))
        return status;
    *result =
        (rp_exported){HASH_COUNT(work->merge.wholes->tensors), work->merge.left_out, work->size};
    return rp_output_publish(&work->output);
}

reprieve_status rp_export(reprieve_checkpoint *checkpoint, const rp_export_request *request,
                          rp_exported *result)
{
    job work = {.checkpoint = checkpoint, .request = request};
    reprieve_status status = rp_output_open(&work.output, request->path, request->replace);
    if (!status)
        status = export_into_output(&work, result);
    for (size_t i = 0; i < RP_COUNT(work.windows); i++) {
        await_window(&work.windows[i]);
        rp_buffer_release(&work.windows[i].buffer);
    }
    for (uint32_t rank = 0; work.layouts && rank < checkpoint->manifest.ranks; rank++)
        free(work.layouts[rank].extents);
    free(work.layouts);
    rp_merge_release(&work.merge);
    rp_output_close(&work.output);
    return status;
}
