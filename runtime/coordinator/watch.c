/* Heartbeats, and what they show: a rank that is frozen or cut off, or that ends no more steps. */
#include <inttypes.h>
#include <sys/param.h>

#include "coordinator/parts.h"
#include "settings/quantity.h"

#define BEATS_PER_SILENCE 4
#define RANKS_PER_SECOND 1000 /* keeps the coordinator's load level as a run grows */

#define WARN_AFTER_MS (30 * RP_SECOND_MS)
#define WARN_AFTER_GAPS 5
#define WARN_OF_FIRST_STEPS_MS (10 * RP_MINUTE_MS)
/* Where ranks vote, a stuck stream has the same deadline, and knows more of the cause. */
#define VOTERS_HEAD_START_MS (10 * RP_SECOND_MS)
#define SPEED_WINDOW_MS (30 * RP_SECOND_MS)

static const rp_value *hang(const rp_coordinator *coordinator)
{
    return &coordinator->setup.settings.value[RP_SET_HANG];
}

static int64_t patience_ms(const rp_coordinator *coordinator)
{
    return rp_silence_patience_ms(&coordinator->setup.settings);
}

int64_t rp_beat_period_ms(const rp_coordinator *coordinator)
{
    int64_t period_ms = coordinator->setup.ranks * RP_SECOND_MS / RANKS_PER_SECOND;
    int64_t limit_ms = patience_ms(coordinator);
    return MIN(MAX(period_ms, RP_SECOND_MS),
               (limit_ms ? limit_ms : RP_AUTO_SILENCE_MS) / BEATS_PER_SILENCE);
}

bool rp_is_silent(const rp_coordinator *coordinator, const rp_rank *rank)
{
    return rank->presence == RP_PRESENT && rank->pinged &&
           coordinator->now_ms - rank->pulse.heard_ms > rp_beat_period_ms(coordinator) * 3 / 2;
}

void rp_watch_begin(rp_coordinator *coordinator, uint64_t step)
{
    rp_sighting start = {step, coordinator->now_ms};
    coordinator->watch.furthest = coordinator->watch.marks[0] = coordinator->watch.marks[1] = start;
    coordinator->watch.excused_ms = start.ms;
    for (uint32_t rank = 0; rank < coordinator->setup.ranks; rank++)
        coordinator->ranks[rank].step = step;
}

static void note_new_furthest(rp_coordinator *coordinator, uint64_t step)
{
    rp_sighting *furthest = &coordinator->watch.furthest;
    rp_sighting *marks = coordinator->watch.marks;
    rp_sighting seen = {step, coordinator->now_ms};
    int64_t gap_ms = seen.ms - MAX(furthest->ms, coordinator->watch.excused_ms);
    /* Start-up says nothing about the steps that follow. */
    if (furthest->step == coordinator->restore.step) {
        marks[0] = marks[1] = seen;
        gap_ms = 0;
    }
    coordinator->watch.longest_gap_ms = MAX(coordinator->watch.longest_gap_ms, gap_ms);
    if (seen.ms - marks[1].ms >= SPEED_WINDOW_MS) {
        marks[0] = marks[1];
        marks[1] = seen;
    }
    *furthest = seen;
}

/* A heartbeat that crosses the restore's end still says 0. */
void rp_watch_step(rp_coordinator *coordinator, uint32_t rank, uint64_t step)
{
    rp_rank *seen = &coordinator->ranks[rank];
    if (step <= seen->step)
        return;
    seen->step = step;
    seen->moved_ms = coordinator->now_ms;
    if (step > coordinator->watch.furthest.step)
        note_new_furthest(coordinator, step);
}

int rp_compare_lag(const rp_coordinator *coordinator, const rp_rank *left, const rp_rank *right)
{
    int silence = rp_is_silent(coordinator, right) - rp_is_silent(coordinator, left);
    if (silence)
        return silence;
    if (left->step != right->step)
        return left->step < right->step ? -1 : 1;
    return (right->activity == RP_FETCHING) - (left->activity == RP_FETCHING);
}

/* What one look at all ranks shows. */
typedef struct {
    const rp_rank *slowest;
    uint32_t as_slow;      /* ranks, with that one */
    const rp_rank *silent; /* for longest */
    bool is_excused;
    uint64_t leases_needed;
} survey;

static survey survey_ranks(const rp_coordinator *coordinator)
{
    survey found = {.is_excused = coordinator->stage != RP_TRAINING || coordinator->halt.begun ||
                                  rp_saves_are_busy(coordinator)};
    for (uint32_t i = 0; i < coordinator->setup.ranks; i++) {
        const rp_rank *rank = &coordinator->ranks[i];
        if (rank->presence != RP_PRESENT)
            continue;
        found.is_excused |= rank->activity == RP_IN_A_PHASE;
        found.leases_needed |= rank->needs_leases;
        if (rp_is_silent(coordinator, rank) &&
            (!found.silent || rank->pulse.heard_ms < found.silent->pulse.heard_ms))
            found.silent = rank;
        if (rank->activity == RP_PAST_THE_LOOP)
            continue;
        int lag = found.slowest ? rp_compare_lag(coordinator, rank, found.slowest) : -1;
        found.as_slow = lag < 0 ? 1 : found.as_slow + !lag;
        if (lag < 0)
            found.slowest = rank;
    }
    /* A rank that has ended its last step may have other work to do before it closes. */
    found.is_excused |=
        found.silent || !found.slowest ||
        (coordinator->vote.first_gone && found.slowest->step >= coordinator->vote.first_gone->step);
    return found;
}

/* Each warning of one trouble waits twice as long as the one before. */
static bool is_time_to_warn(rp_coordinator *coordinator, int64_t since_ms, int64_t first_after_ms)
{
    int64_t lasted_ms = coordinator->now_ms - since_ms;
    if (lasted_ms < MAX(first_after_ms, 2 * (coordinator->watch.warned_ms - since_ms)))
        return false;
    coordinator->watch.warned_ms = coordinator->now_ms;
    return true;
}

static void describe_silence(const rp_coordinator *coordinator, const rp_rank *rank, char *text)
{
    rp_format(text, RP_ERROR_MAX, "has been silent for %s, last seen at step %" PRIu64,
              rp_show_duration(coordinator->now_ms - rank->pulse.heard_ms).text, rank->step);
}

static void judge_silence(rp_coordinator *coordinator)
{
    for (uint32_t i = 0; i < coordinator->setup.ranks; i++) {
        const rp_rank *rank = &coordinator->ranks[i];
        if (rank->presence != RP_PRESENT ||
            !rp_pulse_is_lost(&rank->pulse, coordinator->now_ms, patience_ms(coordinator)))
            continue;
        if (rank->pulse.was_reset) {
            rp_coordinator_lost(coordinator, i);
            continue;
        }
        char why[RP_ERROR_MAX];
        describe_silence(coordinator, rank, why);
        RP_APPEND(why, "; it is frozen or cut off (the hang setting allows longer)");
        rp_lose_rank(coordinator, i, why);
    }
}

static void warn_of_silence(rp_coordinator *coordinator, const rp_rank *rank)
{
    if (!is_time_to_warn(coordinator, rank->pulse.heard_ms,
                         MAX(WARN_AFTER_MS, 2 * rp_beat_period_ms(coordinator))))
        return;
    char text[RP_ERROR_MAX];
    describe_silence(coordinator, rank, text);
    rp_announce(coordinator, "warning", rank->step, 0, "rank %td on %s %s",
                rank - coordinator->ranks, rank->node, text);
}

static void describe_stall(const rp_coordinator *coordinator, const survey *found, int64_t for_ms,
                           char *text)
{
    const rp_rank *rank = found->slowest;
    rp_quantity duration = rp_show_duration(for_ms);
    if (found->as_slow > 1 && found->as_slow == coordinator->setup.ranks)
        rp_format(text, RP_ERROR_MAX, "no rank has ended a step for %s; all are at step %" PRIu64,
                  duration.text, rank->step);
    else
        rp_format(
            text, RP_ERROR_MAX,
            "rank %td on %s has ended no step for %s; it is furthest behind, at step %" PRIu64,
            rank - coordinator->ranks, rank->node, duration.text, rank->step);
    if (rank->activity == RP_FETCHING)
        rp_append(text, RP_ERROR_MAX, ", waiting for data");
    if (found->as_slow > 1 && found->as_slow < coordinator->setup.ranks)
        rp_append(text, RP_ERROR_MAX, ", with %u more", found->as_slow - 1);
}

/* Only the time up to the rank's last heartbeat is known to have passed with no step. */
static void judge_progress(rp_coordinator *coordinator, const survey *found)
{
    const rp_rank *rank = found->slowest;
    int64_t since_ms = MAX(rank->moved_ms, coordinator->watch.excused_ms);
    int64_t stalled_ms = rank->pulse.heard_ms - since_ms;
    bool is_starting = rank->step == coordinator->restore.step;
    bool is_pace_known = coordinator->watch.furthest.step > coordinator->restore.step + 1;
    int64_t limit_ms =
        patience_ms(coordinator) + (coordinator->vote.is_held ? VOTERS_HEAD_START_MS : 0);
    int64_t usual_ms = MAX(WARN_AFTER_GAPS * coordinator->watch.longest_gap_ms,
                           MAX(WARN_AFTER_MS, 3 * rp_beat_period_ms(coordinator)));
    char text[RP_ERROR_MAX];
    describe_stall(coordinator, found, coordinator->now_ms - since_ms, text);
    if (hang(coordinator)->form == RP_GIVEN && !is_starting && stalled_ms >= limit_ms)
        rp_coordinator_fail(coordinator, REPRIEVE_ERR_PEER,
                            "%s (the hang setting allows longer, and a phase any time)", text);
    else if (is_time_to_warn(coordinator, since_ms,
                             is_pace_known ? usual_ms : WARN_OF_FIRST_STEPS_MS))
        rp_announce(coordinator, "warning", rank->step, 0, "%s", text);
}

void rp_watch_ping(rp_coordinator *coordinator, uint32_t rank)
{
    if (coordinator->ranks[rank].presence != RP_PRESENT || coordinator->ranks[rank].pinged)
        return;
    rp_message ping = {.kind = RP_PING,
                       .step = coordinator->ranks[0].step,
                       .ms = patience_ms(coordinator),
                       .size = rp_beat_period_ms(coordinator),
                       .balance = coordinator->leases.needed};
    RP_COPY(ping.text, coordinator->ranks[0].node);
    coordinator->ranks[rank].pinged = true;
    rp_tell(coordinator, rank, &ping);
}

void rp_watch_tick(rp_coordinator *coordinator)
{
    if (coordinator->stage == RP_ENDED ||
        coordinator->now_ms < coordinator->watch.beat_ms + rp_beat_period_ms(coordinator))
        return;
    coordinator->watch.beat_ms = coordinator->now_ms;
    judge_silence(coordinator);
    if (coordinator->stage == RP_ENDED)
        return;
    survey found = survey_ranks(coordinator);
    coordinator->leases.needed = found.leases_needed;
    if (found.silent)
        warn_of_silence(coordinator, found.silent);
    if (found.is_excused)
        coordinator->watch.excused_ms = coordinator->now_ms;
    else
        judge_progress(coordinator, &found);
    for (uint32_t rank = 0; coordinator->stage != RP_ENDED && rank < coordinator->setup.ranks;
         rank++)
        rp_watch_ping(coordinator, rank);
}
