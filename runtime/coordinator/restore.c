/* Choosing the checkpoint that every rank can load. */
#include <inttypes.h>

#include "coordinator/parts.h"

static void conclude(rp_coordinator *coordinator, rp_message restored)
{
    restored.kind = RP_RESTORED;
    if (restored.status == REPRIEVE_OK) {
        /* No step has been taken, so a stop that is already due needs no new checkpoint. */
        uint32_t stop = coordinator->agreement.noticed & RP_STOP_REASONS;
        if (stop)
            rp_announce(coordinator, "stop", restored.step, stop,
                        "stopping at step %" PRIu64 " (%s), with nothing new to save",
                        restored.step, rp_name_reasons(stop).text);
        restored.reasons |= stop;
        coordinator->halt.begun = stop;
        coordinator->agreement.order.reasons = stop;
        coordinator->agreement.period_from_ms = coordinator->now_ms;
        coordinator->restore.step = restored.step;
        coordinator->restore.done_ms = coordinator->now_ms;
        coordinator->stage = RP_TRAINING;
    }
    rp_tell_all(coordinator, &restored);
    rp_agreement_advance(coordinator);
}

static void refuse(rp_coordinator *coordinator, const rp_message *failure)
{
    rp_announce(coordinator, "refusal", 0, 0, "cannot resume: %s", failure->text);
    conclude(coordinator, *failure);
}

static void pass_over(rp_coordinator *coordinator, const rp_commit *commit, const char *damage)
{
    if (!*coordinator->restore.first_damage)
        RP_COPY(coordinator->restore.first_damage, damage);
    rp_announce(coordinator, "damage", commit->manifest.step, 0, "%s is damaged: %s", commit->name,
                damage);
}

static void offer(rp_coordinator *coordinator, const rp_commit *commit)
{
    rp_message message = {.kind = RP_OFFER};
    if (commit->manifest.ranks != coordinator->setup.ranks) {
        message.status = REPRIEVE_ERR_MISMATCH;
        RP_FORMAT(message.text,
                  "%s was saved with a world size of %u, and this run has %u; launch as many ranks "
                  "as before, or use another directory",
                  commit->name, commit->manifest.ranks, coordinator->setup.ranks);
        refuse(coordinator, &message);
        return;
    }
    coordinator->restore.failure.status = REPRIEVE_OK;
    rp_expect_answers(coordinator);
    RP_COPY(message.text, commit->name);
    for (uint32_t rank = 0; rank < coordinator->setup.ranks; rank++) {
        message.size = commit->manifest.shards[rank].size;
        message.crc = commit->manifest.shards[rank].header_crc;
        rp_tell(coordinator, rank, &message);
    }
}

static bool is_tagged(const rp_commit *commit)
{
    return !commit->damage && *commit->manifest.tag;
}

static void offer_next(rp_coordinator *coordinator)
{
    const rp_catalog *catalog = coordinator->setup.catalog;
    for (size_t *index = &coordinator->restore.index; *index < catalog->count; ++*index) {
        const rp_commit *commit = &catalog->commits[*index];
        if (commit->damage) {
            pass_over(coordinator, commit, commit->damage);
        } else if (!is_tagged(commit)) {
            offer(coordinator, commit);
            return;
        }
    }
    if (*coordinator->restore.first_damage) {
        rp_message failure = {.status = REPRIEVE_ERR_DAMAGED};
        RP_FORMAT(failure.text,
                  "no checkpoint is whole (%.500s); bring one back from a copy, or move the step-* "
                  "folders away to start afresh",
                  coordinator->restore.first_damage);
        refuse(coordinator, &failure);
    } else {
        rp_announce(coordinator, "start", 0, 0, "no checkpoint yet; starting at step 0");
        conclude(coordinator, (rp_message){0});
    }
}

/* Damaged commits are set aside only now. Were none whole, hiding them would make the next launch
 * start afresh without a word. */
static void accept_offered(rp_coordinator *coordinator)
{
    const rp_commit *commit = coordinator->setup.catalog->commits;
    for (size_t i = 0; i < coordinator->restore.index; i++, commit++)
        if (!is_tagged(commit)) {
            rp_chore chore = {.kind = RP_CHORE_SET_ASIDE};
            RP_COPY(chore.about.text, commit->name);
            rp_assign(coordinator, &chore);
        }
    rp_announce(coordinator, "start", commit->manifest.step, 0,
                "resuming at step %" PRIu64 ", from %s", commit->manifest.step, commit->name);
    conclude(coordinator, (rp_message){.step = commit->manifest.step,
                                       .count = 1,
                                       .reasons = commit->manifest.finished ? RP_FINISH : 0});
}

void rp_restore_begin(rp_coordinator *coordinator)
{
    coordinator->stage = RP_RESTORING;
    if (coordinator->setup.obstacle.status < 0)
        refuse(coordinator, &coordinator->setup.obstacle);
    else
        offer_next(coordinator);
}

void rp_restore_loaded(rp_coordinator *coordinator, uint32_t rank, const rp_message *loaded)
{
    if (coordinator->stage != RP_RESTORING)
        return;
    /* Only damage is grounds to fall back, so any other failure outranks it. */
    rp_message *failure = &coordinator->restore.failure;
    if (loaded->status < 0 && (!failure->status || failure->status == REPRIEVE_ERR_DAMAGED))
        *failure = *loaded;
    if (!rp_take_answer(coordinator, rank))
        return;

    if (failure->status == REPRIEVE_OK) {
        accept_offered(coordinator);
    } else if (failure->status == REPRIEVE_ERR_DAMAGED) {
        const rp_commit *commits = coordinator->setup.catalog->commits;
        pass_over(coordinator, &commits[coordinator->restore.index++], failure->text);
        offer_next(coordinator);
    } else {
        refuse(coordinator, failure);
    }
}
