/* Saves under way. One commits when every rank has written its part, and fails when a rank could
 * not write, or has shown that it will not take part. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "coordinator/parts.h"
#include "settings/quantity.h"

#define CHASE_MS RP_SECOND_MS
/* Rank 0 often evaluates or exports alone before it saves, so this is generous. */
#define ARRIVAL_PATIENCE_MS (30 * RP_MINUTE_MS)
#define NOT_AWAITED INT64_MAX

enum {
    EXPECTED,
    WRITING,
    WRITTEN,
    ABSENT
};

struct rp_save {
    rp_message begin; /* the first rank's */
    rp_message result;
    int64_t begun_ms;
    int64_t awaited_ms;
    uint32_t open_parts;
    uint64_t balance;
    rp_shard *shards; /* NULL once handed over to be committed */
    rp_save *next;
    uint8_t parts[];
};

static rp_save *find(const rp_coordinator *coordinator, const rp_message *about)
{
    rp_save *save = coordinator->saves;
    while (save && (save->begin.step != about->step || save->begin.serial != about->serial))
        save = save->next;
    return save;
}

static void remove_save(rp_coordinator *coordinator, rp_save *save)
{
    LL_DELETE(coordinator->saves, save);
    free(save->shards);
    free(save);
}

static void settle(rp_coordinator *coordinator, rp_save *save, rp_message saved)
{
    saved.kind = RP_SAVED;
    saved.step = save->begin.step;
    saved.serial = save->begin.serial;
    saved.reasons = save->begin.reasons;
    rp_agreement_saved(coordinator, &saved, save->begun_ms);
    saved.ms = coordinator->setup.stop_ms;
    for (uint32_t rank = 0; coordinator->stage != RP_ENDED && rank < coordinator->setup.ranks;
         rank++)
        if (save->parts[rank] == WRITTEN)
            rp_tell(coordinator, rank, &saved);
    rp_assign(coordinator, &(rp_chore){.kind = RP_CHORE_SETTLE,
                                       .about = saved,
                                       .took_ms = coordinator->now_ms - save->begun_ms,
                                       .held_ms = coordinator->agreement.held_ms});
    remove_save(coordinator, save);

    /* Ranks must all learn of the mistake at one step, or some would hang in a collective. */
    if (saved.status == REPRIEVE_ERR_USAGE) {
        RP_COPY(coordinator->agreement.misuse, saved.text);
        rp_coordinator_notice(coordinator, RP_MISUSE);
    }
    rp_agreement_advance(coordinator);
}

static void conclude_if_complete(rp_coordinator *coordinator, rp_save *save)
{
    if (save->open_parts || !save->shards)
        return;
    if (save->balance && !save->result.status)
        save->result = (rp_message){.status = REPRIEVE_ERR_USAGE, .text = RP_UNBALANCED};
    if (save->result.status < 0) {
        settle(coordinator, save, save->result);
        return;
    }
    rp_chore commit = {.kind = RP_CHORE_COMMIT, .about = save->begin, .shards = save->shards};
    save->shards = NULL;
    rp_assign(coordinator, &commit);
}

/* What the program called to begin this save, or NULL if the runtime began it. */
static const char *call_behind(const rp_message *begin)
{
    return begin->reasons & RP_PHASE    ? "phase"
           : begin->reasons & RP_FINISH ? "finish"
           : begin->reasons & RP_CALL   ? "save"
           : begin->reasons & RP_CLOSE  ? "close"
                                        : NULL;
}

static void blame(rp_save *save, uint32_t rank, bool is_stuck, const char *deed)
{
    if (save->result.status < 0)
        return;
    const char *call = call_behind(&save->begin);
    save->result.status = is_stuck && !call ? REPRIEVE_ERR_PEER : REPRIEVE_ERR_USAGE;
    RP_FORMAT(save->result.text,
              "rank %u %s%s at step %" PRIu64 ", but rank %u %s; all ranks must take the same "
              "steps, and make the same calls between them",
              save->begin.rank, call ? "called " : "began to save", call ? call : "",
              save->begin.step, rank, deed);
}

static void mark_absent(rp_save *save, uint32_t rank, bool is_stuck, const char *deed)
{
    save->parts[rank] = ABSENT;
    save->open_parts--;
    blame(save, rank, is_stuck, deed);
}

static void check_presence(const rp_coordinator *coordinator, rp_save *save, uint32_t rank)
{
    const rp_rank *member = &coordinator->ranks[rank];
    if (save->parts[rank] != EXPECTED)
        return;
    if (member->step > save->begin.step) {
        mark_absent(save, rank, false, "went on without it");
    } else if (member->presence == RP_GONE) {
        char deed[64];
        RP_FORMAT(deed, "closed the run at step %" PRIu64, member->step);
        mark_absent(save, rank, false, deed);
    }
}

static rp_save *add_save(rp_coordinator *coordinator, uint32_t rank, const rp_message *begin)
{
    uint32_t ranks = coordinator->setup.ranks;
    rp_save *save = calloc(1, sizeof *save + ranks);
    rp_shard *shards = calloc(ranks, sizeof *shards);
    if (!save || !shards) {
        free(save);
        free(shards);
        return NULL;
    }
    save->begin = *begin;
    save->begin.rank = rank;
    save->begun_ms = coordinator->now_ms;
    save->awaited_ms = NOT_AWAITED;
    save->open_parts = ranks;
    save->shards = shards;
    LL_APPEND(coordinator->saves, save);
    coordinator->agreement.held_ms = 0;
    for (uint32_t other = 0; other < ranks; other++)
        check_presence(coordinator, save, other);
    return save;
}

void rp_saves_begin(rp_coordinator *coordinator, uint32_t rank, const rp_message *begin)
{
    rp_save *save = find(coordinator, begin);
    if (!save && !(save = add_save(coordinator, rank, begin))) {
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_SYSTEM, "rank 0 is out of memory");
        return;
    }
    if (save->parts[rank] == WRITING || save->parts[rank] == WRITTEN)
        return;
    save->open_parts += save->parts[rank] == ABSENT;
    save->parts[rank] = WRITING;
    if (strcmp(begin->text, save->begin.text) != 0)
        blame(save, rank, false, "gave another tag");
    if ((begin->reasons ^ save->begin.reasons) & RP_FINISH)
        blame(save, rank, false, "did not agree on whether to finish");
}

void rp_saves_written(rp_coordinator *coordinator, uint32_t rank, const rp_message *written)
{
    rp_save *save = find(coordinator, written);
    if (!save || save->parts[rank] != WRITING)
        return;
    save->parts[rank] = WRITTEN;
    save->open_parts--;
    save->balance += written->balance;
    save->shards[rank] = (rp_shard){.size = written->size, .header_crc = written->crc};
    if (written->status < 0 && !save->result.status) {
        save->result.status = written->status;
        RP_FORMAT(save->result.text, "rank %u on %s: %s", rank, coordinator->ranks[rank].node,
                  written->text);
    }
    conclude_if_complete(coordinator, save);
}

void rp_coordinator_committed(rp_coordinator *coordinator, const rp_message *saved)
{
    rp_save *save = find(coordinator, saved);
    if (save)
        settle(coordinator, save, *saved);
}

void rp_saves_rank_moved(rp_coordinator *coordinator, uint32_t rank)
{
    rp_save *save;
    rp_save *next;
    LL_FOREACH_SAFE(coordinator->saves, save, next) {
        check_presence(coordinator, save, rank);
        conclude_if_complete(coordinator, save);
    }
}

void rp_saves_awaited(rp_coordinator *coordinator)
{
    for (rp_save *save = coordinator->saves; save; save = save->next)
        if (save->awaited_ms == NOT_AWAITED)
            save->awaited_ms = coordinator->now_ms;
}

/* A rank that has not even ended the step has skipped no call. Where the run cannot go on without
 * the save, failing only that would pass for a mistake, or leave the rest waiting for this rank. */
static bool has_hung(const rp_save *save, const rp_rank *rank)
{
    uint32_t reasons = save->begin.reasons;
    return rank->step < save->begin.step && !(reasons & RP_MISUSE) &&
           (reasons & RP_STOP_REASONS || call_behind(&save->begin));
}

static bool awaits_a_phase(const rp_coordinator *coordinator, const rp_save *save)
{
    for (uint32_t rank = 0; rank < coordinator->setup.ranks; rank++)
        if (save->parts[rank] == EXPECTED && coordinator->ranks[rank].activity == RP_IN_A_PHASE)
            return true;
    return false;
}

int64_t rp_arrival_patience_ms(const rp_settings *settings)
{
    const rp_value *hang = &settings->value[RP_SET_HANG];
    return hang->form == RP_GIVEN ? hang->number : ARRIVAL_PATIENCE_MS;
}

/* A rank that skipped the call either steps on, which its heartbeat shows, or sits in a collective
 * with a rank that waits for this save, which only time can show. */
static void chase_expected(rp_coordinator *coordinator, rp_save *save)
{
    const rp_value *hang = &coordinator->setup.settings.value[RP_SET_HANG];
    int64_t patience_ms = rp_arrival_patience_ms(&coordinator->setup.settings);
    if (save->awaited_ms != NOT_AWAITED && awaits_a_phase(coordinator, save))
        save->awaited_ms = coordinator->now_ms;
    if (coordinator->now_ms - patience_ms < save->awaited_ms)
        return;
    char deed[64];
    RP_FORMAT(deed, "had not done so after %s", rp_show_duration(patience_ms).text);
    /* A silent rank has made no mistake, and is dealt with as lost. */
    for (uint32_t rank = 0; rank < coordinator->setup.ranks; rank++) {
        const rp_rank *member = &coordinator->ranks[rank];
        if (save->parts[rank] != EXPECTED || rp_is_silent(coordinator, member))
            continue;
        if (hang->form == RP_GIVEN && has_hung(save, member)) {
            rp_coordinator_fail(coordinator, REPRIEVE_ERR_PEER,
                                "rank %u on %s is still at step %" PRIu64
                                ", and rank %u has waited %s to save step %" PRIu64
                                " (the hang setting allows longer)",
                                rank, member->node, member->step, save->begin.rank,
                                rp_show_duration(patience_ms).text, save->begin.step);
            return;
        }
        mark_absent(save, rank, true, deed);
    }
    conclude_if_complete(coordinator, save);
}

bool rp_saves_are_busy(const rp_coordinator *coordinator)
{
    for (const rp_save *save = coordinator->saves; save; save = save->next)
        if (!save->shards || save->awaited_ms != NOT_AWAITED ||
            memchr(save->parts, WRITING, coordinator->setup.ranks))
            return true;
    return false;
}

void rp_saves_tick(rp_coordinator *coordinator)
{
    if (coordinator->now_ms < coordinator->chased_ms + CHASE_MS)
        return;
    coordinator->chased_ms = coordinator->now_ms;
    rp_save *save;
    rp_save *next;
    LL_FOREACH_SAFE(coordinator->saves, save, next)
        chase_expected(coordinator, save);
}

void rp_saves_free(rp_coordinator *coordinator)
{
    while (coordinator->saves)
        remove_save(coordinator, coordinator->saves);
}
