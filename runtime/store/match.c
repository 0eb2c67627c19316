/* Finds the stored parts of each tensor that the program wants, and reads them. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "store/box.h"
#include "store/checkpoint.h"

typedef struct {
    size_t count;
    size_t shown;
    char text[400];
} differences;

/* How far one wanted tensor has been found. */
typedef struct {
    const rp_tensor *stored; /* the first part seen, or one that does not fit */
    uint64_t weight;
    bool settled;
} search;

typedef struct {
    char key[2 * sizeof(uint64_t)]; /* the wanted tensor's index, and the box's weight */
    UT_hash_handle hh;
} taken_box;

typedef struct {
    reprieve_checkpoint *checkpoint;
    uint32_t rank;
    const rp_state *state;
    bool exact;
    search *searches;
    size_t unsettled;
    rp_layout *layouts; /* one for each file, and then one for each with what goes to the GPU */
    rp_state *extras;
    taken_box *taken; /* of the tensors that come in several parts */
} plan;

typedef struct {
    char text[64];
} shape_text;

static rp_layout *gpu_part(const plan *work, rp_layout *layout)
{
    return layout + work->checkpoint->manifest.ranks;
}

static bool is_complete(const search *found, const rp_tensor *wanted)
{
    return found->weight == rp_box_weight(wanted, wanted->spec.offsets, wanted->spec.shape);
}

/* What is in another rank's file is for that rank to miss: it may hold other layers. */
static reprieve_status note_extra(plan *work, const rp_tensor *stored, const rp_layout *layout)
{
    bool is_ours = work->rank == RP_NO_RANK || layout == &work->layouts[work->rank];
    if (!work->exact || !is_ours || rp_state_find_namesake(work->extras, stored))
        return REPRIEVE_OK;
    return rp_state_add(work->extras, stored->spec.name, NULL, REPRIEVE_U8, 0, NULL);
}

/* Ranks that hold the same part and do not say so have each written it. One is enough. */
static reprieve_status take_box(plan *work, const rp_tensor *stored, uint64_t offset,
                                const rp_tensor *wanted, const rp_box *box, rp_layout *layout)
{
    uint64_t weight = rp_box_weight(wanted, box->offsets, box->shape);
    taken_box *taken;
    char key[sizeof taken->key];
    memcpy(key, (uint64_t[]){wanted->index, weight}, sizeof key);
    HASH_FIND(hh, work->taken, key, sizeof key, taken);
    if (taken)
        return REPRIEVE_OK;
    if (!rp_box_map(box, &stored->spec, offset, &wanted->spec,
                    wanted->spec.gpu ? gpu_part(work, layout) : layout))
        return rp_fail_memory();
    if (wanted->spec.gpu) {
        layout->gpu = wanted->spec.gpu;
        layout->on_gpu = gpu_part(work, layout);
    }
    search *found = &work->searches[wanted->index];
    found->weight += weight;
    if (is_complete(found, wanted))
        return REPRIEVE_OK;
    if (!(taken = malloc(sizeof *taken)))
        return rp_fail_memory();
    memcpy(taken->key, key, sizeof key);
    HASH_ADD(hh, work->taken, key, sizeof key, taken);
    if (taken->hh.tbl)
        return REPRIEVE_OK;
    free(taken);
    return rp_fail_memory();
}

static void forget_boxes(plan *work)
{
    taken_box *taken = work->taken;
    HASH_CLEAR(hh, work->taken);
    while (taken) {
        taken_box *next = taken->hh.next;
        free(taken);
        taken = next;
    }
}

static reprieve_status place(plan *work, const rp_tensor *stored, uint64_t offset,
                             rp_layout *layout)
{
    const rp_tensor *wanted = rp_state_find_namesake(work->state, stored);
    if (!wanted)
        return note_extra(work, stored, layout);
    search *found = &work->searches[wanted->index];
    if (found->settled)
        return REPRIEVE_OK;
    found->stored = stored;
    bool usable = rp_is_same_tensor(&stored->spec, &wanted->spec) &&
                  (stored->spec.shared || work->rank != RP_NO_RANK);
    rp_box common;
    if (usable && rp_box_intersect(&stored->spec, &wanted->spec, &common)) {
        if (!wanted->spec.data)
            return rp_fail(REPRIEVE_ERR_USAGE, "\"%.200s\" has NULL for data; allocate it first",
                           wanted->spec.name);
        reprieve_status status = take_box(work, stored, offset, wanted, &common, layout);
        if (status)
            return status;
    }
    found->settled = !usable || is_complete(found, wanted);
    work->unsettled -= found->settled;
    return REPRIEVE_OK;
}

static reprieve_status search_file(plan *work, uint32_t rank, bool is_first)
{
    rp_shard_file *file;
    reprieve_status status = rp_checkpoint_file(work->checkpoint, rank, &file);
    if (status)
        return status;
    const rp_state *index = rp_shard_index(file);
    rp_layout *layout = &work->layouts[rank];
    layout->size = rp_shard_data_size(file);
    /* Only an exact match has to see what is not wanted. */
    bool by_name = !work->exact && HASH_COUNT(work->state->tensors) < HASH_COUNT(index->tensors);
    const rp_state *fewer = by_name ? work->state : index;
    RP_EACH_TENSOR(tensor, fewer) {
        const rp_tensor *stored = by_name ? rp_state_find_namesake(index, tensor) : tensor;
        if (stored && (is_first || stored->spec.shared) &&
            (status = place(work, stored, rp_state_offset(index, stored), layout)))
            return status;
    }
    rp_layout_sort(layout);
    rp_layout_sort(gpu_part(work, layout));
    return REPRIEVE_OK;
}

static void note(differences *found, const char *name, const char *how)
{
    char line[sizeof found->text];
    RP_FORMAT(line, "%s\"%.120s\" %s", found->shown ? "; " : "", name, how);
    found->count++;
    if (strlen(found->text) + strlen(line) < sizeof found->text) {
        RP_APPEND(found->text, "%s", line);
        found->shown++;
    }
}

static shape_text show_shape(const rp_spec *spec)
{
    shape_text shown = {""};
    for (size_t axis = 0; axis < spec->ndim; axis++)
        RP_APPEND(shown.text, "%s%" PRIu64, axis ? ", " : "", spec->whole[axis]);
    return shown;
}

static void explain(const plan *work, const rp_tensor *wanted, differences *found)
{
    const search *result = &work->searches[wanted->index];
    const rp_spec *ours = &wanted->spec;
    const rp_spec *theirs = result->stored ? &result->stored->spec : NULL;
    char how[200];
    if (!theirs)
        RP_COPY(how, "is missing from the checkpoint");
    else if (!theirs->shared && work->rank == RP_NO_RANK)
        RP_FORMAT(how, "is each rank's own, and was saved with a world size of %u",
                  work->checkpoint->manifest.ranks);
    else if (theirs->dtype != ours->dtype)
        RP_FORMAT(how, "has type %s in the checkpoint and %s in the program",
                  rp_dtype_name(theirs->dtype), rp_dtype_name(ours->dtype));
    else if (!rp_is_same_tensor(theirs, ours))
        RP_FORMAT(how, "has shape [%s] in the checkpoint and [%s] in the program",
                  show_shape(theirs).text, show_shape(ours).text);
    else if (!result->settled)
        RP_COPY(how, "was saved in parts that overlap or leave a gap");
    else
        return;
    note(found, ours->name, how);
}

static reprieve_status report_differences(const plan *work)
{
    differences found = {0};
    RP_EACH_TENSOR(wanted, work->state)
        explain(work, wanted, &found);
    RP_EACH_TENSOR(extra, work->extras)
        note(&found, extra->spec.name, "is extra: only the checkpoint has it");
    if (!found.count)
        return REPRIEVE_OK;
    char more[48] = "";
    if (found.count > found.shown)
        RP_FORMAT(more, "; and %zu more", found.count - found.shown);
    /* The path goes last, where a long one can cut off nothing else. */
    return rp_fail(REPRIEVE_ERR_MISMATCH,
                   "the checkpoint holds other state than the program: %s%s; %s, or start afresh "
                   "in another directory (%s)",
                   found.text, more,
                   work->rank == RP_NO_RANK ? "launch as many ranks as before"
                                            : "use the state that was saved",
                   work->checkpoint->folder.text);
}

/* Each rank starts at its own file, which spreads the load and often is all that it needs. */
static reprieve_status carry_out(plan *work)
{
    uint32_t ranks = work->checkpoint->manifest.ranks;
    uint32_t first = work->rank == RP_NO_RANK ? 0 : work->rank;
    bool search_all = work->exact && work->rank == RP_NO_RANK;
    reprieve_status status = REPRIEVE_OK;
    uint32_t searched = 0;
    for (; !status && searched < ranks && (!searched || work->unsettled || search_all); searched++)
        status = search_file(work, (first + searched) % ranks, !searched);
    if (!status)
        status = report_differences(work);
    for (uint32_t i = 0; !status && i < searched; i++)
        status = rp_checkpoint_read(work->checkpoint, (first + i) % ranks,
                                    &work->layouts[(first + i) % ranks]);
    return status;
}

reprieve_status rp_checkpoint_fill(reprieve_checkpoint *checkpoint, uint32_t rank,
                                   const rp_state *state, bool exact)
{
    size_t count = HASH_COUNT(state->tensors);
    plan work = {.checkpoint = checkpoint,
                 .rank = rank,
                 .state = state,
                 .exact = exact,
                 .searches = calloc(count + 1, sizeof(search)),
                 .unsettled = count,
                 .layouts = calloc(2 * (size_t)checkpoint->manifest.ranks, sizeof(rp_layout)),
                 .extras = rp_state_new_index()};
    reprieve_status status =
        work.searches && work.layouts && work.extras ? carry_out(&work) : rp_fail_memory();
    for (uint32_t i = 0; work.layouts && i < 2 * checkpoint->manifest.ranks; i++)
        free(work.layouts[i].extents);
    forget_boxes(&work);
    free(work.layouts);
    free(work.searches);
    rp_state_free(work.extras);
    return status;
}
