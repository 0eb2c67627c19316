/* Membership, from the first JOIN to the last OVER, and the routing of everything else. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/parts.h"
#include "settings/quantity.h"

#define TICK_MS 250
/* One rank may prepare the data before it opens the run. */
#define JOIN_PATIENCE_MS (30 * RP_MINUTE_MS)
#define HOOK_PATIENCE_MS RP_MINUTE_MS
#define LEASES_IDLE_MS (30 * RP_MINUTE_MS)
#define ANNOUNCE_WAIT_MS (30 * RP_SECOND_MS)
#define RANKS_NAMED_MAX 8
#define NAMES_MAX 128

void rp_tell(rp_coordinator *coordinator, uint32_t rank, const rp_message *message)
{
    if (coordinator->ranks[rank].presence == RP_PRESENT)
        coordinator->setup.send(coordinator->setup.context, rank, message);
}

/* Rank 0 comes last, because it may tear the link down as soon as it hears. */
void rp_tell_all(rp_coordinator *coordinator, const rp_message *message)
{
    for (uint32_t rank = coordinator->setup.ranks; rank-- > 0;)
        rp_tell(coordinator, rank, message);
}

void rp_assign(rp_coordinator *coordinator, const rp_chore *chore)
{
    coordinator->setup.assign(coordinator->setup.context, chore);
}

void rp_announce(rp_coordinator *coordinator, const char *event, uint64_t step, uint32_t reasons,
                 const char *format, ...)
{
    rp_chore chore = {RP_CHORE_ANNOUNCE, event, .about = {.step = step, .reasons = reasons}};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(chore.about.text, sizeof chore.about.text, format, arguments);
    va_end(arguments);
    rp_assign(coordinator, &chore);
}

void rp_expect_answers(rp_coordinator *coordinator)
{
    coordinator->answers_owed = 0;
    for (uint32_t rank = 0; rank < coordinator->setup.ranks; rank++) {
        rp_rank *member = &coordinator->ranks[rank];
        member->owes_answer = member->presence == RP_PRESENT;
        coordinator->answers_owed += member->owes_answer;
    }
}

bool rp_take_answer(rp_coordinator *coordinator, uint32_t rank)
{
    if (!coordinator->ranks[rank].owes_answer)
        return false;
    coordinator->ranks[rank].owes_answer = false;
    return --coordinator->answers_owed == 0;
}

static void end_run(rp_coordinator *coordinator, const rp_message *over)
{
    rp_tell_all(coordinator, over);
    coordinator->stage = RP_ENDED;
}

void rp_coordinator_fail(rp_coordinator *coordinator, reprieve_status status, const char *format,
                         ...)
{
    if (coordinator->stage == RP_ENDED)
        return;
    rp_message over = {.kind = RP_OVER, .status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(over.text, sizeof over.text, format, arguments);
    va_end(arguments);
    rp_announce(coordinator, "failure", coordinator->watch.furthest.step, RP_FAILURE, "%s",
                over.text);
    end_run(coordinator, &over);
}

static int compare_nodes(const void *left, const void *right)
{
    return strcmp((*(rp_rank *const *)left)->node, (*(rp_rank *const *)right)->node);
}

static void welcome_all(rp_coordinator *coordinator)
{
    const rp_coordinator_setup *setup = &coordinator->setup;
    rp_rank **by_node = calloc(setup->ranks, sizeof(rp_rank *));
    if (!by_node) {
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_SYSTEM, "rank 0 is out of memory");
        return;
    }
    for (uint32_t rank = 0; rank < setup->ranks; rank++)
        by_node[rank] = &coordinator->ranks[rank];
    qsort(by_node, setup->ranks, sizeof(rp_rank *), compare_nodes);

    const rp_value *every = &setup->settings.value[RP_SET_EVERY];
    rp_message welcome = {.kind = RP_WELCOME,
                          .step = every->form == RP_STEPS ? every->number : 0,
                          .ms = setup->stop_ms,
                          .serial = setup->strikes,
                          .size = rp_restore_choices(coordinator)};
    for (uint32_t first = 0, end = 0; first < setup->ranks; first = end) {
        while (end < setup->ranks && !compare_nodes(&by_node[first], &by_node[end]))
            end++;
        welcome.count = end - first;
        for (uint32_t i = first; i < end; i++)
            rp_tell(coordinator, (uint32_t)(by_node[i] - coordinator->ranks), &welcome);
    }
    free(by_node);
    coordinator->stage = RP_PREPARING;
    rp_expect_answers(coordinator);
}

static void on_join(rp_coordinator *coordinator, uint32_t rank, const rp_message *join)
{
    uint32_t ranks = coordinator->setup.ranks;
    if (rank < ranks && coordinator->ranks[rank].presence != RP_EXPECTED) {
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_USAGE,
                            "two processes say that they are rank %u, on %s and on %.64s; give "
                            "each its own rank",
                            rank, coordinator->ranks[rank].node, join->text);
        return;
    }
    if (rank < ranks) {
        coordinator->ranks[rank].presence = RP_PRESENT;
        RP_COPY(coordinator->ranks[rank].node, join->text);
        coordinator->leases.are_used |= join->size;
        rp_watch_ping(coordinator, rank); /* it says how long the rank is to bear silence */
    }
    if (rank >= ranks || join->count != ranks)
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_USAGE,
                            "rank %u has a world size of %u, but rank 0 has %u; give all the same",
                            rank, join->count, ranks);
    else if (++coordinator->joined == ranks)
        welcome_all(coordinator);
}

/* As in "ranks 1, 2 of 4". */
static void name_missing(const rp_coordinator *coordinator, char names[NAMES_MAX])
{
    uint32_t ranks = coordinator->setup.ranks;
    uint32_t missing = 0;
    rp_format(names, NAMES_MAX, "rank%s ", ranks - coordinator->joined > 1 ? "s" : "");
    for (uint32_t rank = 0; rank < ranks; rank++)
        if (coordinator->ranks[rank].presence == RP_EXPECTED && ++missing <= RANKS_NAMED_MAX)
            rp_append(names, NAMES_MAX, "%s%u", missing > 1 ? ", " : "", rank);
    if (missing > RANKS_NAMED_MAX)
        rp_append(names, NAMES_MAX, " and %u more", missing - RANKS_NAMED_MAX);
    rp_append(names, NAMES_MAX, " of %u", ranks);
}

static void await_missing(rp_coordinator *coordinator)
{
    int64_t patience_ms = rp_join_patience_ms(&coordinator->setup.settings);
    char names[NAMES_MAX];
    if (coordinator->now_ms >= patience_ms) {
        name_missing(coordinator, names);
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_PEER,
                            "%s did not open the run within %s; " RP_JOIN_ADVICE
                            " (the hang setting allows longer)",
                            names, rp_show_duration(patience_ms).text);
    } else if (coordinator->now_ms >= RP_JOIN_WARNING_MS && !coordinator->has_named_missing) {
        coordinator->has_named_missing = true;
        name_missing(coordinator, names);
        rp_announce(coordinator, "warning", 0, 0, "still waiting for %s; " RP_JOIN_ADVICE, names);
    }
}

static void report_all_halted(rp_coordinator *coordinator)
{
    if (!coordinator->halt.reported)
        rp_tell(coordinator, 0, &(rp_message){.kind = RP_ALL_HALTED});
    coordinator->halt.reported = true;
}

static void on_halted(rp_coordinator *coordinator, uint32_t rank)
{
    if (coordinator->ranks[rank].halted)
        return;
    coordinator->ranks[rank].halted = true;
    if (!coordinator->halt.deadline_ms)
        coordinator->halt.deadline_ms = coordinator->now_ms + HOOK_PATIENCE_MS;
    if (++coordinator->halt.count == coordinator->setup.ranks)
        report_all_halted(coordinator);
}

static void remove_rank(rp_coordinator *coordinator, uint32_t rank)
{
    coordinator->ranks[rank].presence = RP_GONE;
    coordinator->left++;
    if (!coordinator->vote.first_gone)
        coordinator->vote.first_gone = &coordinator->ranks[rank];
    rp_agreement_phase(coordinator, rank, false);
    rp_saves_rank_moved(coordinator, rank);
    rp_agreement_position(coordinator, rank);
}

void rp_coordinator_leases_used(rp_coordinator *coordinator)
{
    coordinator->leases.are_used = true;
    coordinator->leases.used_ms = coordinator->now_ms;
}

/* The semaphores go with rank 0, and the other ranks may need them for what follows the loop. */
static void put_off_end(rp_coordinator *coordinator, const rp_message *over)
{
    coordinator->leases.ending = *over;
    coordinator->leases.used_ms = coordinator->now_ms;
    coordinator->leases.announce_at_ms = coordinator->now_ms + ANNOUNCE_WAIT_MS;
    if (!coordinator->vote.first_gone)
        coordinator->vote.first_gone = coordinator->ranks;
}

/* A rank that steps on or saves has made a mistake, which it learns of from the end. */
static void end_if_due(rp_coordinator *coordinator)
{
    const rp_message *over = &coordinator->leases.ending;
    if (!over->kind || coordinator->stage == RP_ENDED)
        return;
    uint32_t others = coordinator->setup.ranks - coordinator->left - 1;
    if (!others || coordinator->saves || coordinator->watch.furthest.step > over->step ||
        coordinator->now_ms - coordinator->leases.used_ms >= LEASES_IDLE_MS) {
        end_run(coordinator, over);
    } else if (coordinator->now_ms >= coordinator->leases.announce_at_ms) {
        coordinator->leases.announce_at_ms = INT64_MAX;
        rp_announce(coordinator, "warning", over->step, 0,
                    "rank 0 has closed the run, and keeps its semaphores until %u more %s", others,
                    others > 1 ? "ranks do" : "rank does");
    }
}

static void on_leave(rp_coordinator *coordinator, uint32_t rank, const rp_message *leave)
{
    rp_rank *leaver = &coordinator->ranks[rank];
    rp_watch_step(coordinator, rank, leave->step);
    rp_message over = {.kind = RP_OVER, .step = leave->step};
    RP_FORMAT(over.text, "rank %u closed the run at step %" PRIu64, rank, leave->step);
    if (leave->status < 0) {
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_PEER, "rank %u on %s %s", rank, leaver->node,
                            leave->text);
    } else if (rank == 0 && leave->count && coordinator->leases.are_used) {
        put_off_end(coordinator, &over);
    } else if (rank == 0 || coordinator->stage != RP_TRAINING) {
        end_run(coordinator, &over);
    } else {
        rp_tell(coordinator, rank, &over);
        remove_rank(coordinator, rank);
    }
}

void rp_lose_rank(rp_coordinator *coordinator, uint32_t rank, const char *why)
{
    rp_rank *lost = &coordinator->ranks[rank];
    /* Past the stop's commit nothing is at stake, and the others still wait for the requeue. */
    if (coordinator->halt.begun)
        on_halted(coordinator, rank);
    else
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_PEER, "rank %u on %s %s", rank, lost->node,
                            why);
    lost->presence = RP_GONE;
}

void rp_coordinator_lost(rp_coordinator *coordinator, uint32_t rank)
{
    rp_rank *lost = &coordinator->ranks[rank];
    if (lost->presence != RP_PRESENT || coordinator->stage == RP_ENDED)
        return;
    lost->presence = RP_GONE;
    char why[128];
    RP_FORMAT(why, "ended without closing the run, last seen at step %" PRIu64 "; see its output",
              lost->step);
    rp_lose_rank(coordinator, rank, why);
}

void rp_coordinator_reset(rp_coordinator *coordinator, uint32_t rank)
{
    rp_pulse_reset(&coordinator->ranks[rank].pulse, coordinator->now_ms);
}

static void on_step_report(rp_coordinator *coordinator, uint32_t rank, uint64_t step)
{
    rp_watch_step(coordinator, rank, step);
    rp_saves_rank_moved(coordinator, rank);
}

/* No vote can end without every rank, so none could carry this news. */
static void check_quorum(rp_coordinator *coordinator, uint32_t rank)
{
    const rp_rank *gone = coordinator->vote.first_gone;
    if (coordinator->vote.is_held && gone && coordinator->ranks[rank].step > gone->step)
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_USAGE,
                            "rank %td closed the run at step %" PRIu64 ", but rank %u went on; all "
                            "ranks must take the same steps",
                            gone - coordinator->ranks, gone->step, rank);
}

void rp_coordinator_receive(rp_coordinator *coordinator, uint32_t rank, const rp_message *message)
{
    if (coordinator->stage == RP_ENDED)
        return;
    if (rank < coordinator->setup.ranks)
        rp_pulse_heard(&coordinator->ranks[rank].pulse, coordinator->now_ms);
    switch (message->kind) {
    case RP_JOIN:
        on_join(coordinator, rank, message);
        break;
    case RP_READY:
        rp_restore_ready(coordinator, rank, message);
        break;
    case RP_LOADED:
        rp_restore_loaded(coordinator, rank, message);
        break;
    case RP_NOTICE:
        rp_coordinator_notice(coordinator, message->reasons);
        break;
    case RP_POSITION:
        on_step_report(coordinator, rank, message->step);
        rp_agreement_position(coordinator, rank);
        break;
    case RP_PONG:
        coordinator->ranks[rank].pinged = false;
        coordinator->ranks[rank].activity = message->count;
        coordinator->ranks[rank].needs_leases = message->balance;
        coordinator->watch.heading_for = message->size;
        on_step_report(coordinator, rank, message->step);
        check_quorum(coordinator, rank);
        break;
    case RP_BEGIN:
        on_step_report(coordinator, rank, message->step);
        rp_agreement_begun(coordinator, message);
        rp_saves_begin(coordinator, rank, message);
        break;
    case RP_HELD:
        if (message->ms > coordinator->agreement.held_ms)
            coordinator->agreement.held_ms = message->ms;
        break;
    case RP_WRITTEN:
        rp_saves_written(coordinator, rank, message);
        break;
    case RP_WAITING:
        rp_saves_awaited(coordinator);
        break;
    case RP_IDLE:
        rp_agreement_idle(coordinator, rank, message->step);
        break;
    case RP_IN_PHASE:
        rp_agreement_phase(coordinator, rank, message->count);
        break;
    case RP_HALTED:
        on_halted(coordinator, rank);
        break;
    case RP_LEAVE:
        on_leave(coordinator, rank, message);
        break;
    default:
        break;
    }
    end_if_due(coordinator);
}

int64_t rp_join_patience_ms(const rp_settings *settings)
{
    const rp_value *hang = &settings->value[RP_SET_HANG];
    return hang->form == RP_GIVEN ? hang->number : JOIN_PATIENCE_MS;
}

int64_t rp_coordinator_tick(rp_coordinator *coordinator, int64_t now_ms)
{
    coordinator->now_ms = now_ms;
    if (coordinator->stage == RP_JOINING)
        await_missing(coordinator);
    rp_watch_tick(coordinator);
    end_if_due(coordinator);
    if (coordinator->stage != RP_TRAINING)
        return now_ms + TICK_MS;

    rp_saves_tick(coordinator);
    rp_agreement_release_idle(coordinator);
    if (coordinator->halt.deadline_ms && now_ms >= coordinator->halt.deadline_ms)
        report_all_halted(coordinator);
    if (now_ms >= rp_agreement_due_ms(coordinator))
        rp_coordinator_notice(coordinator, RP_PERIOD);
    int64_t due_ms = rp_agreement_due_ms(coordinator);
    return due_ms < now_ms + TICK_MS ? due_ms : now_ms + TICK_MS;
}

rp_coordinator *rp_coordinator_new(const rp_coordinator_setup *setup)
{
    rp_coordinator *coordinator = calloc(1, sizeof *coordinator + setup->ranks * sizeof(rp_rank));
    if (coordinator)
        coordinator->setup = *setup;
    return coordinator;
}

void rp_coordinator_free(rp_coordinator *coordinator)
{
    if (coordinator)
        rp_saves_free(coordinator);
    free(coordinator);
}
