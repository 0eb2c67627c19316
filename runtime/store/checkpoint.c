#include "store/checkpoint.h"

#include <stdlib.h>

#include "base/text.h"
#include "store/manifest.h"

/* An open file outlasts pruning, but the host program needs descriptors too. */
#define FILES_HELD_MAX 64

reprieve_status rp_checkpoint_adopt(reprieve_checkpoint **opened, const char *folder,
                                    rp_manifest manifest)
{
    reprieve_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    rp_shard_file **files = calloc(manifest.ranks, sizeof(rp_shard_file *));
    *opened = NULL;
    if (!checkpoint || !files) {
        free(checkpoint);
        free(files);
        rp_manifest_free(&manifest);
        return rp_fail_memory();
    }
    RP_COPY(checkpoint->folder.text, folder);
    checkpoint->manifest = manifest;
    checkpoint->files = files;
    *opened = checkpoint;
    return REPRIEVE_OK;
}

reprieve_status rp_checkpoint_open(reprieve_checkpoint **checkpoint, const char *folder)
{
    *checkpoint = NULL;
    rp_commit commit = {0};
    reprieve_status status = rp_manifest_read(folder, &commit);
    return status ? status : rp_checkpoint_adopt(checkpoint, folder, commit.manifest);
}

void rp_checkpoint_close(reprieve_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (uint32_t rank = 0; rank < checkpoint->manifest.ranks; rank++)
        rp_shard_close(checkpoint->files[rank]);
    free(checkpoint->files);
    rp_manifest_free(&checkpoint->manifest);
    rp_buffer_release(&checkpoint->scratch.buffer);
    rp_state_free(checkpoint->wanted);
    free(checkpoint);
}

reprieve_status rp_checkpoint_file(reprieve_checkpoint *checkpoint, uint32_t rank,
                                   rp_shard_file **file)
{
    reprieve_status status = REPRIEVE_OK;
    if (!checkpoint->files[rank])
        status = rp_shard_open(&checkpoint->files[rank], checkpoint->folder.text, rank,
                               &checkpoint->manifest.shards[rank]);
    *file = checkpoint->files[rank];
    if (!status && rank >= FILES_HELD_MAX)
        rp_shard_rest(*file);
    return status;
}

reprieve_status rp_checkpoint_read(reprieve_checkpoint *checkpoint, uint32_t rank,
                                   const rp_layout *layout)
{
    rp_shard_file *file;
    reprieve_status status = rp_checkpoint_file(checkpoint, rank, &file);
    if (status)
        return status;
    status = rp_shard_read(file, layout, &checkpoint->scratch);
    if (rank >= FILES_HELD_MAX)
        rp_shard_rest(file);
    return status;
}

uint64_t reprieve_checkpoint_step(const reprieve_checkpoint *checkpoint)
{
    return checkpoint->manifest.step;
}

uint32_t reprieve_checkpoint_world_size(const reprieve_checkpoint *checkpoint)
{
    return checkpoint->manifest.ranks;
}

reprieve_status rp_checkpoint_has_rank(const reprieve_checkpoint *checkpoint, uint32_t rank)
{
    if (rank < checkpoint->manifest.ranks)
        return REPRIEVE_OK;
    return rp_fail(REPRIEVE_ERR_USAGE, "%s has no rank %u: its world size is %u",
                   checkpoint->folder.text, rank, checkpoint->manifest.ranks);
}

reprieve_status reprieve_describe(reprieve_checkpoint *checkpoint, uint32_t rank, const char *name,
                                  reprieve_dtype *dtype, size_t *ndim, const uint64_t **shape)
{
    if (!name || !dtype || !ndim || !shape)
        return rp_fail(REPRIEVE_ERR_USAGE, "describe: give a name, and places for the answers");
    uint32_t ranks = checkpoint->manifest.ranks;
    reprieve_status status = rp_checkpoint_has_rank(checkpoint, rank);
    for (uint32_t i = 0; !status && i < ranks; i++) {
        rp_shard_file *file;
        if ((status = rp_checkpoint_file(checkpoint, (rank + i) % ranks, &file)))
            break;
        const rp_tensor *found = rp_state_find(rp_shard_index(file), name);
        if (found && (!i || found->spec.shared)) {
            *dtype = found->spec.dtype;
            *ndim = found->spec.ndim;
            *shape = found->spec.whole;
            return REPRIEVE_OK;
        }
    }
    return status ? status
                  : rp_fail(REPRIEVE_ERR_MISMATCH, "\"%.200s\" is missing from %s", name,
                            checkpoint->folder.text);
}

reprieve_status reprieve_want(reprieve_checkpoint *checkpoint, const char *name, void *data,
                              reprieve_dtype dtype, size_t ndim, const uint64_t *shape,
                              const uint64_t *whole, const uint64_t *offsets)
{
    if (!checkpoint->wanted && !(checkpoint->wanted = rp_state_new_index()))
        return rp_fail_memory();
    rp_spec spec = {name, data, dtype, ndim, shape, .whole = whole, .offsets = offsets};
    return rp_state_put_from(checkpoint->wanted, spec, checkpoint->gpu ? *checkpoint->gpu : NULL);
}

reprieve_status reprieve_read(reprieve_checkpoint *checkpoint, uint32_t rank)
{
    reprieve_status status = rp_checkpoint_has_rank(checkpoint, rank);
    if (!status && checkpoint->wanted)
        status = rp_checkpoint_fill(checkpoint, rank, checkpoint->wanted, false);
    rp_state_free(checkpoint->wanted);
    checkpoint->wanted = NULL;
    return status;
}
