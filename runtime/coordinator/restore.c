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
        RP_COPY(restored.text, coordinator->vote.id);
        coordinator->vote.is_held = coordinator->restore.ready.serial;
        coordinator->halt.begun = stop;
        coordinator->agreement.order.reasons = stop;
        coordinator->agreement.period_from_ms = coordinator->now_ms;
        coordinator->restore.step = restored.step;
        coordinator->restore.done_ms = coordinator->now_ms;
        coordinator->stage = RP_TRAINING;
        rp_watch_begin(coordinator, restored.step);
        rp_assign(coordinator,
                  &(rp_chore){RP_CHORE_RECORD, "ready", .about.step = restored.step,
                              .took_ms = coordinator->now_ms - coordinator->restore.begun_ms});
    }
    rp_tell_all(coordinator, &restored);
    rp_agreement_advance(coordinator);
}

static void refuse(rp_coordinator *coordinator, const rp_message *failure)
{
    rp_announce(coordinator, "refusal", 0, 0, "cannot start: %s", failure->text);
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
    RP_COPY(message.text, commit->name);
    coordinator->restore.failure.status = REPRIEVE_OK;
    rp_expect_answers(coordinator);
    rp_tell_all(coordinator, &message);
}

/* One without a manifest may have been anything. */
static bool is_candidate(const rp_coordinator *coordinator, const rp_commit *commit)
{
    const rp_message *ready = &coordinator->restore.ready;
    if (commit->damage)
        return !ready->count;
    return !*commit->manifest.tag && (!ready->count || commit->manifest.step == ready->step);
}

size_t rp_restore_choices(const rp_coordinator *coordinator)
{
    const rp_catalog *catalog = coordinator->setup.catalog;
    size_t choices = 0;
    for (size_t i = 0; i < catalog->count; i++)
        choices += is_candidate(coordinator, &catalog->commits[i]);
    return choices;
}

static void offer_next(rp_coordinator *coordinator)
{
    const rp_catalog *catalog = coordinator->setup.catalog;
    for (size_t *index = &coordinator->restore.index; *index < catalog->count; ++*index) {
        const rp_commit *commit = &catalog->commits[*index];
        if (!is_candidate(coordinator, commit))
            continue;
        if (!commit->damage) {
            offer(coordinator, commit);
            return;
        }
        pass_over(coordinator, commit, commit->damage);
    }
    if (*coordinator->restore.first_damage) {
        rp_message failure = {.status = REPRIEVE_ERR_DAMAGED};
        RP_FORMAT(failure.text,
                  "no checkpoint is whole (%.500s); bring one back from a copy, or move the step-* "
                  "folders away to start afresh",
                  coordinator->restore.first_damage);
        refuse(coordinator, &failure);
    } else {
        uint64_t step = coordinator->restore.ready.step;
        rp_announce(coordinator, "start", step, 0, "%s; starting at step %" PRIu64,
                    step ? "the program has restored itself" : "no checkpoint yet", step);
        conclude(coordinator, (rp_message){.step = step});
    }
}

/* Damaged commits are set aside only now. Were none whole, hiding them would make the next launch
 * start afresh without a word. */
static void accept_offered(rp_coordinator *coordinator)
{
    const rp_commit *commit = coordinator->setup.catalog->commits;
    for (size_t i = 0; i < coordinator->restore.index; i++, commit++)
        if (is_candidate(coordinator, commit)) {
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

void rp_restore_ready(rp_coordinator *coordinator, uint32_t rank, const rp_message *ready)
{
    if (coordinator->stage != RP_PREPARING)
        return;
    rp_message *first = &coordinator->restore.ready;
    rp_message *obstacle = &coordinator->setup.obstacle;
    if (!first->kind)
        *first = (rp_message){RP_READY, .rank = rank, .count = ready->count,
                              .serial = ready->serial, .step = ready->step};
    if (rank == 0)
        RP_COPY(coordinator->vote.id, ready->text);
    first->balance += ready->balance;
    if (!obstacle->status && ready->status < 0) {
        *obstacle = *ready;
    } else if (!obstacle->status && (ready->count != first->count || ready->step != first->step)) {
        obstacle->status = REPRIEVE_ERR_USAGE;
        RP_FORMAT(obstacle->text,
                  "rank %u has completed %" PRIu64 " steps, and rank %u %" PRIu64
                  "; all must restore the same checkpoint",
                  first->rank, first->step, rank, ready->step);
    } else if (!obstacle->status && ready->serial != first->serial) {
        obstacle->status = REPRIEVE_ERR_USAGE;
        RP_FORMAT(obstacle->text,
                  "ranks %u and %u would not agree in the same way; if one attaches NCCL, all "
                  "must, with the same lag, and all or none with a communicator",
                  first->rank, rank);
    }
    if (!rp_take_answer(coordinator, rank))
        return;

    coordinator->stage = RP_RESTORING;
    coordinator->restore.begun_ms = coordinator->now_ms;
    if (!obstacle->status && first->balance)
        *obstacle = (rp_message){.status = REPRIEVE_ERR_USAGE, .text = RP_UNBALANCED};
    if (obstacle->status < 0)
        refuse(coordinator, obstacle);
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
