#include "store/merge.h"

#include <stdlib.h>

#include "base/text.h"
#include "store/box.h"

#define OWN_PREFIX "reprieve."

/* NULL for a tensor that is not selected. */
static const char *key_for(const rp_selection *selection, const char *name)
{
    if (!selection->only)
        return selection->all || !rp_after(name, OWN_PREFIX) ? name : NULL;
    const char *rest = rp_after(name, selection->only);
    return !rest ? NULL : !*rest ? name : *rest == '.' ? rest + 1 : NULL;
}

static reprieve_status add_part(rp_merge *merge, const char *key, rp_part part)
{
    const rp_spec *spec = &part.stored->spec;
    const rp_tensor *whole = rp_state_find(merge->wholes, key);
    if (!whole) {
        reprieve_status status =
            rp_state_add(merge->wholes, key, NULL, spec->dtype, spec->ndim, spec->whole);
        if (status)
            return rp_fail(status, "cannot merge \"%.200s\" (%s)", spec->name, rp_error());
        whole = rp_state_newest(merge->wholes);
        merge->sources[whole->index].missing =
            rp_box_weight(whole, whole->spec.offsets, whole->spec.shape);
    }
    rp_sources *sources = &merge->sources[whole->index];
    const char *first_name = sources->parts ? sources->parts->stored->spec.name : spec->name;
    if (strcmp(first_name, spec->name) != 0)
        return rp_fail(REPRIEVE_ERR_USAGE, "\"%.200s\" and \"%.200s\" would have the same key",
                       first_name, spec->name);
    if (!rp_is_same_tensor(spec, &whole->spec))
        return rp_fail(REPRIEVE_ERR_MISMATCH, "the ranks saved \"%.200s\" with different %s",
                       spec->name, spec->dtype == whole->spec.dtype ? "shapes" : "types");
    if (sources->parts && !sources->missing)
        return REPRIEVE_OK;
    sources->missing -= rp_box_weight(whole, spec->offsets, spec->shape);
    part.next = sources->parts;
    sources->parts = &merge->parts[merge->part_count++];
    *sources->parts = part;
    return REPRIEVE_OK;
}

static reprieve_status gather(rp_merge *merge, const reprieve_checkpoint *checkpoint,
                              const rp_selection *selection)
{
    for (uint32_t rank = 0; rank < checkpoint->manifest.ranks; rank++) {
        const rp_state *index = rp_shard_index(checkpoint->files[rank]);
        RP_EACH_TENSOR(stored, index) {
            const char *key = key_for(selection, stored->spec.name);
            if (!key || (!stored->spec.shared && rank != selection->rank))
                continue;
            reprieve_status status =
                add_part(merge, key, (rp_part){stored, rp_state_offset(index, stored), rank, NULL});
            if (status)
                return status;
        }
    }
    RP_EACH_TENSOR(whole, merge->wholes)
        if (merge->sources[whole->index].missing)
            return rp_fail(REPRIEVE_ERR_MISMATCH,
                           "\"%.200s\" was saved in parts that overlap or leave a gap",
                           whole->spec.name);
    return REPRIEVE_OK;
}

static size_t count_left_out(const rp_merge *merge, const reprieve_checkpoint *checkpoint,
                             const rp_selection *selection)
{
    size_t count = 0;
    for (uint32_t rank = 0; rank < checkpoint->manifest.ranks; rank++) {
        if (rank == selection->rank)
            continue;
        RP_EACH_TENSOR(stored, rp_shard_index(checkpoint->files[rank])) {
            const char *key = stored->spec.shared ? NULL : key_for(selection, stored->spec.name);
            count += key && !rp_state_find(merge->wholes, key);
        }
    }
    return count;
}

static reprieve_status report_nothing(const reprieve_checkpoint *checkpoint,
                                      const rp_selection *selection)
{
    char present[256] = "";
    for (uint32_t rank = 0; rank < checkpoint->manifest.ranks; rank++)
        RP_EACH_TENSOR(stored, rp_shard_index(checkpoint->files[rank])) {
            char quoted[64];
            const char *name = stored->spec.name;
            RP_FORMAT(quoted, "\"%.*s\"", (int)MIN(strcspn(name, "."), 60), name);
            if ((stored->spec.shared || rank == selection->rank) && !strstr(present, quoted) &&
                strlen(present) < sizeof present - 2 * sizeof quoted)
                RP_APPEND(present, "%s%s", *present ? ", " : "; it has ", quoted);
        }
    return rp_fail(REPRIEVE_ERR_MISMATCH, "%s has no tensors %s%.100s%s%s", checkpoint->folder.text,
                   selection->only ? "under \"" : "of the program's",
                   selection->only ? selection->only : "", selection->only ? "\"" : "", present);
}

reprieve_status rp_merge_of(rp_merge *merge, reprieve_checkpoint *checkpoint,
                            const rp_selection *selection)
{
    *merge = (rp_merge){0};
    reprieve_status status = rp_checkpoint_has_rank(checkpoint, selection->rank);
    size_t stored = 1;
    for (uint32_t rank = 0; !status && rank < checkpoint->manifest.ranks; rank++) {
        rp_shard_file *file;
        if (!(status = rp_checkpoint_file(checkpoint, rank, &file)))
            stored += HASH_COUNT(rp_shard_index(file)->tensors);
    }
    if (status)
        return status;
    *merge = (rp_merge){.wholes = rp_state_new_index(),
                        .sources = calloc(stored, sizeof(rp_sources)),
                        .parts = calloc(stored, sizeof(rp_part))};
    if (!merge->wholes || !merge->sources || !merge->parts)
        return rp_fail_memory();
    if ((status = gather(merge, checkpoint, selection)))
        return status;
    merge->left_out = count_left_out(merge, checkpoint, selection);
    return merge->wholes->tensors ? REPRIEVE_OK : report_nothing(checkpoint, selection);
}

void rp_merge_release(rp_merge *merge)
{
    rp_state_free(merge->wholes);
    free(merge->sources);
    free(merge->parts);
}
