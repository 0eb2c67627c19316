#include "drill/drill.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/reason.h"
#include "base/text.h"
#include "store/box.h"

typedef struct {
    rp_stage *stage;
    const rp_drill_plan *plan;
    rp_drill_result *result;
    int64_t first_step;
    rp_cue ending; /* with which each pass comes to its last step */
} rehearsal;

static const rp_commit *newest(const rp_catalog *catalog)
{
    return rp_commit_near(catalog, INT64_MAX);
}

/* Files the pass under `name`, and gives its checkpoint to compare. */
static reprieve_status file_pass(rehearsal *drill, const char *name, rp_path *checkpoint,
                                 int64_t *step)
{
    rp_path filed;
    rp_catalog catalog = {0};
    reprieve_status status = rp_stage_reset(drill->stage, name, &filed);
    if (status || (status = rp_catalog_read(filed.text, &catalog)))
        return status;
    const rp_commit *commit = rp_commit_near(&catalog, drill->ending.target);
    if (commit) {
        *checkpoint = rp_join(filed.text, commit->name);
        *step = (int64_t)commit->manifest.step;
    }
    rp_catalog_free(&catalog);
    drill->stage->program_failed = !commit;
    return commit
               ? REPRIEVE_OK
               : rp_fail(REPRIEVE_ERR_USAGE, "the program opened a run, but ended with no "
                                             "checkpoint; it must take steps, and close the run");
}

static reprieve_status play_first_pass(rehearsal *drill, rp_path *checkpoint)
{
    rp_drill_result *result = drill->result;
    drill->ending = (rp_cue){.every = drill->plan->steps, .target = drill->plan->steps};
    rp_log("drill: running the program unbroken");
    rp_take take;
    reprieve_status status = rp_stage_play(drill->stage, drill->ending, &take);
    if (!status && take.saw_real && !(status = rp_stage_reset(drill->stage, NULL, NULL)))
        status = rp_stage_play(drill->stage, drill->ending, &take);
    if (status || (status = file_pass(drill, "unbroken", checkpoint, &result->step)))
        return status;
    drill->first_step = MAX(take.began_at, 0);
    result->was_cut = take.reached;
    /* A program that ended by itself may not do so after a resume. */
    drill->ending.every = drill->ending.target = take.reached ? result->step : 2 * result->step + 1;
    return REPRIEVE_OK;
}

static bool is_from_stop(const rp_commit *commit)
{
    const char *list = json_string_value(json_object_get(commit->manifest.notes, "reasons"));
    uint32_t reasons = 0;
    return list && rp_parse_reasons(list, &reasons) && reasons & RP_TERM;
}

/* A quick program outruns the signal. Dropping what it saved since the cue leaves what a crash at
 * the cue would have left. */
static reprieve_status settle_interruption(rehearsal *drill, int64_t cue_step, int64_t *resume_step)
{
    rp_catalog catalog;
    reprieve_status status = rp_catalog_read(drill->stage->twin.text, &catalog);
    if (status)
        return status;
    const rp_commit *last = newest(&catalog);
    bool stopped = last && is_from_stop(last) && (int64_t)last->manifest.step < drill->result->step;
    const rp_commit *kept = stopped ? last : rp_commit_near(&catalog, cue_step);
    for (const rp_commit *commit = catalog.commits; kept && commit < kept; commit++)
        rp_stage_drop(drill->stage, commit);
    *resume_step = kept ? (int64_t)kept->manifest.step : cue_step;
    rp_catalog_free(&catalog);
    rp_log("drill: %s; restarting at step %" PRId64,
           stopped ? "stopped it with SIGTERM" : "killed it", *resume_step);
    json_array_append_new(
        drill->result->interruptions,
        json_pack("{sssI}", "kind", stopped ? "stop" : "kill", "step", (json_int_t)*resume_step));
    return REPRIEVE_OK;
}

/* One in each of `count` equal stretches between the first step and the last. */
static int64_t draw_step(const rehearsal *drill, int64_t index, int64_t count)
{
    int64_t room = drill->result->step - drill->first_step - 1;
    int64_t first = room * index / count, end = room * (index + 1) / count;
    uint64_t random = rp_scramble(rp_scramble(drill->plan->seed) + index + 1);
    return drill->first_step + 1 + first + (int64_t)(random % (uint64_t)(end - first));
}

static reprieve_status play_broken_pass(rehearsal *drill, rp_path *checkpoint)
{
    int64_t count = MIN(drill->plan->interruptions, drill->result->step - drill->first_step - 1);
    if (count < 1)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "the program ended at step %" PRId64 ", and a drill needs two steps or more",
                       drill->result->step);
    rp_log("drill: it reached step %" PRId64
           "; running it again with interruptions (--seed=%" PRId64 ")",
           drill->result->step, drill->plan->seed);
    reprieve_status status = REPRIEVE_OK;
    rp_take take = {.reached = true};
    for (int64_t i = 0, at = drill->first_step; !status && take.reached && i < count; i++) {
        int64_t step = draw_step(drill, i, count);
        rp_cue cue = {.every = step, .target = step, .gently = i % 2 == 0};
        if (step > at && !(status = rp_stage_play(drill->stage, cue, &take)) && take.reached)
            status = settle_interruption(drill, step, &at);
    }
    if (!status && take.reached)
        status = rp_stage_play(drill->stage, drill->ending, &take);
    if (status < 0 && drill->stage->program_failed && json_array_size(drill->result->interruptions))
        return rp_fail(status, "after a restart, %s", rp_error());
    return status ? status : file_pass(drill, "interrupted", checkpoint, &(int64_t){0});
}

static bool is_ignored(const rp_drill_plan *plan, const char *name)
{
    for (size_t i = 0; i < json_array_size(plan->ignored); i++) {
        const char *rest = rp_after(name, json_string_value(json_array_get(plan->ignored, i)));
        if (rest && (!*rest || *rest == '.'))
            return true;
    }
    return false;
}

static reprieve_status compare(const rehearsal *drill, const rp_path *one, const rp_path *other,
                               rp_differences *differences)
{
    reprieve_status status = rp_compare(one->text, other->text, differences);
    const char *name;
    json_t *phrase;
    void *next;
    json_object_foreach_safe(differences->found, next, name, phrase)
        if (is_ignored(drill->plan, name))
            json_object_del(differences->found, name);
    return status;
}

/* Generators that were never seeded differ. Had the program drawn from them, more would. */
static bool matters(const rp_differences *differences)
{
    return json_object_size(differences->found) >
           (json_object_get(differences->found, RP_GENERATORS) != NULL);
}

static reprieve_status play_control_pass(rehearsal *drill, const rp_path *unbroken)
{
    rp_log(
        "drill: the results differ; running it unbroken again, to see whether it repeats itself");
    rp_path again;
    rp_take take;
    reprieve_status status = rp_stage_play(drill->stage, drill->ending, &take);
    if (status || (status = file_pass(drill, "unbroken-again", &again, &(int64_t){0})) ||
        (status = compare(drill, unbroken, &again, &drill->result->repeated)))
        return status;
    drill->result->verdict = matters(&drill->result->repeated) ? RP_NOT_DETERMINISTIC : RP_INEXACT;
    if (drill->result->verdict == RP_INEXACT &&
        json_object_get(drill->result->repeated.found, RP_GENERATORS))
        json_object_del(drill->result->resumed.found, RP_GENERATORS);
    return REPRIEVE_OK;
}

reprieve_status rp_drill(rp_stage *stage, const rp_drill_plan *plan, rp_drill_result *result)
{
    *result = (rp_drill_result){.interruptions = json_array()};
    rehearsal drill = {.stage = stage, .plan = plan, .result = result};
    rp_path unbroken, interrupted;
    reprieve_status status;
    if ((status = play_first_pass(&drill, &unbroken)) ||
        (status = play_broken_pass(&drill, &interrupted)) ||
        (status = compare(&drill, &unbroken, &interrupted, &result->resumed)))
        return status;
    if (matters(&result->resumed))
        return play_control_pass(&drill, &unbroken);
    json_object_clear(result->resumed.found);
    return REPRIEVE_OK;
}

void rp_drill_release(rp_drill_result *result)
{
    json_decref(result->interruptions);
    json_decref(result->resumed.found);
    json_decref(result->repeated.found);
}
