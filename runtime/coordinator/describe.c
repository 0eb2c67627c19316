/* The run as `reprieve status` shows it. docs/commands.md lists the keys. */
#include <string.h>

#include "coordinator/parts.h"
#include "journal/journal.h"

#define SLOWEST_MAX 5

static const char *state_of(const rp_coordinator *coordinator)
{
    static const char *const stages[] = {[RP_JOINING] = "joining",
                                         [RP_PREPARING] = "starting",
                                         [RP_RESTORING] = "restoring",
                                         [RP_TRAINING] = "training",
                                         [RP_ENDED] = "ending"};
    bool is_stopping = coordinator->agreement.order.reasons & RP_STOP_REASONS;
    return is_stopping && coordinator->stage == RP_TRAINING ? "stopping"
                                                            : stages[coordinator->stage];
}

static json_t *describe_rank(const rp_coordinator *coordinator, const rp_rank *rank)
{
    const char *doing = rp_is_silent(coordinator, rank)      ? "silent"
                        : rank->activity == RP_FETCHING      ? "waiting for data"
                        : rank->activity == RP_IN_A_PHASE    ? "in a phase"
                        : rank->activity == RP_PAST_THE_LOOP ? "past the loop"
                                                             : "stepping";
    int64_t moved_ms = rank->moved_ms ? rank->moved_ms : coordinator->restore.done_ms;
    return json_pack("{sIsosIsIss}", "rank", (json_int_t)(rank - coordinator->ranks), "node",
                     rp_json_text(rank->node), "step", (json_int_t)rank->step, "at_step_ms",
                     (json_int_t)(coordinator->now_ms - moved_ms), "doing", doing);
}

static json_t *describe_slowest(const rp_coordinator *coordinator)
{
    const rp_rank *slowest[SLOWEST_MAX + 1];
    size_t count = 0;
    for (uint32_t i = 0; i < coordinator->setup.ranks; i++) {
        const rp_rank *rank = &coordinator->ranks[i];
        if (rank->presence != RP_PRESENT)
            continue;
        size_t place = count;
        for (; place && rp_compare_lag(coordinator, rank, slowest[place - 1]) < 0; place--)
            slowest[place] = slowest[place - 1];
        slowest[place] = rank;
        count += count < SLOWEST_MAX;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, describe_rank(coordinator, slowest[i]));
    return list;
}

static void put_number(json_t *object, const char *key, uint64_t number)
{
    json_object_set_new(object, key, json_integer((json_int_t)number));
}

static void describe_training(const rp_coordinator *coordinator, json_t *status)
{
    const rp_sighting *furthest = &coordinator->watch.furthest;
    const rp_sighting *mark = &coordinator->watch.marks[0];
    put_number(status, "step", furthest->step);
    if (coordinator->watch.heading_for && coordinator->watch.heading_for <= INT64_MAX)
        put_number(status, "total_steps", coordinator->watch.heading_for);
    /* Within one round of heartbeats, ranks differ only by their lag. */
    if (furthest->ms - mark->ms >= rp_beat_period_ms(coordinator) / 2)
        json_object_set_new(status, "steps_per_second",
                            json_real((double)(furthest->step - mark->step) * RP_SECOND_MS /
                                      (double)(furthest->ms - mark->ms)));

    const rp_value *every = &coordinator->setup.settings.value[RP_SET_EVERY];
    int64_t due_ms = rp_agreement_due_ms(coordinator);
    json_object_set_new(status, "saving",
                        json_boolean(coordinator->saves || coordinator->agreement.order_open));
    if (every->form == RP_STEPS)
        put_number(status, "next_save_step", (furthest->step / every->number + 1) * every->number);
    else if (due_ms != INT64_MAX)
        put_number(status, "next_save_in_ms",
                   due_ms > coordinator->now_ms ? due_ms - coordinator->now_ms : 0);
    json_object_set_new(status, "slowest", describe_slowest(coordinator));
}

json_t *rp_coordinator_describe(const rp_coordinator *coordinator)
{
    json_t *status =
        json_pack("{sssIsI}", "state", state_of(coordinator), "ranks",
                  (json_int_t)coordinator->setup.ranks, "joined", (json_int_t)coordinator->joined);
    if (status && coordinator->stage == RP_TRAINING)
        describe_training(coordinator, status);
    return status;
}
