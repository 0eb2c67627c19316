#include "store/share.h"

#include "store/box.h"

/* Tensors that every rank holds are laid end to end, and each rank takes one stretch. So a file has
 * few of them, however many ranks there are. */
typedef struct {
    uint64_t begin;
    uint64_t end;
} stretch;

static stretch stretch_of(uint64_t size, uint32_t copy, uint32_t copies)
{
    /* The last one reaches past the end, where empty tensors may lie. */
    uint64_t each = rp_pieces(size, MAX(copies, 1));
    return (stretch){each * copy, copy + 1 < copies ? each * (copy + 1) : UINT64_MAX};
}

static uint64_t rows_before(uint64_t byte, uint64_t start, uint64_t row_size, uint64_t rows)
{
    return byte <= start ? 0 : MIN(rp_pieces(byte - start, row_size), rows);
}

/* Takes the rows that begin within `mine`, of a tensor that lies at `start`. */
static reprieve_status take_rows(rp_state *share, const rp_tensor *tensor, uint64_t start,
                                 stretch mine)
{
    rp_spec part = tensor->spec;
    part.copies = 1;
    size_t axis = 0;
    while (axis < part.ndim && part.shape[axis] == 1)
        axis++;
    if (axis == part.ndim || !tensor->size)
        return mine.begin <= start && start < mine.end ? rp_state_put(share, &part) : REPRIEVE_OK;

    uint64_t rows = part.shape[axis];
    uint64_t row_size = tensor->size / rows;
    uint64_t first = rows_before(mine.begin, start, row_size, rows);
    uint64_t end = rows_before(mine.end, start, row_size, rows);
    if (first == end)
        return REPRIEVE_OK;
    rp_box box;
    part.shape = memcpy(box.shape, part.shape, part.ndim * sizeof *part.shape);
    part.offsets = memcpy(box.offsets, part.offsets, part.ndim * sizeof *part.offsets);
    part.data = (char *)part.data + first * row_size;
    box.shape[axis] = end - first;
    box.offsets[axis] += first;
    return rp_state_put(share, &part);
}

static reprieve_status divide(rp_share *share, const rp_state *state, uint32_t rank, uint32_t ranks)
{
    uint64_t common_size = 0;
    uint64_t digest = 0;
    RP_EACH_TENSOR(tensor, state) {
        if (tensor->spec.copies != ranks)
            continue;
        common_size += tensor->size;
        digest =
            rp_scramble(digest + rp_box_weight(tensor, tensor->spec.offsets, tensor->spec.shape));
    }
    share->balance = rank ? digest : -digest * (ranks - 1);

    /* The device's tensors come first, so that few chunks hold both kinds. */
    reprieve_status status = REPRIEVE_OK;
    for (int on_gpu = !!state->gpu; on_gpu >= 0; on_gpu--) {
        uint64_t start = 0;
        RP_EACH_TENSOR(tensor, state) {
            const rp_spec *spec = &tensor->spec;
            bool is_due = !status && (spec->gpu && tensor->size) == on_gpu;
            if (is_due && spec->copies <= 1)
                status = rp_state_put(share->owned, spec);
            else if (is_due && spec->copies < ranks)
                status = take_rows(share->owned, tensor, 0,
                                   stretch_of(tensor->size, spec->copy, spec->copies));
            else if (is_due)
                status =
                    take_rows(share->owned, tensor, start, stretch_of(common_size, rank, ranks));
            start += spec->copies == ranks ? tensor->size : 0;
        }
    }
    return status;
}

/* Each part adds its weight, and the one with the first element takes off that of the whole. */
static uint64_t balance_of_parts(const rp_state *share)
{
    uint64_t balance = 0;
    RP_EACH_TENSOR(tensor, share) {
        const rp_spec *spec = &tensor->spec;
        if (!rp_is_part(spec) || !tensor->size)
            continue;
        balance += rp_box_weight(tensor, spec->offsets, spec->shape);
        size_t axis = 0;
        while (axis < spec->ndim && !spec->offsets[axis])
            axis++;
        if (axis == spec->ndim)
            balance -= rp_box_weight(tensor, spec->offsets, spec->whole);
    }
    return balance;
}

reprieve_status rp_share_of(rp_share *share, const rp_state *state, uint32_t rank, uint32_t ranks)
{
    rp_share_release(share);
    if (state->has_copies || state->gpu) {
        share->owned = rp_state_new();
        reprieve_status status =
            share->owned ? divide(share, state, rank, ranks) : rp_fail_memory();
        if (status) {
            rp_share_release(share);
            return status;
        }
    }
    share->state = share->owned ? share->owned : state;
    share->balance += balance_of_parts(share->state);
    return REPRIEVE_OK;
}

void rp_share_release(rp_share *share)
{
    rp_state_free(share->owned);
    *share = (rp_share){0};
}
