/* `reprieve status`: what the run last said of itself, and its newest checkpoint. */
#include "run/status.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"
#include "command/printable.h"

#define LABEL "%-12s"

static const rp_syntax syntax = {
    "j", "DIRECTORY",
    "Shows how the run in DIRECTORY is doing, as of a few seconds ago. It only reads files."};

static void print_text(const json_t *facts, const char *key)
{
    rp_print_text(stdout, rp_text_of(facts, key) ? rp_text_of(facts, key) : "?");
}

static rp_quantity age_of(const json_t *facts)
{
    int64_t age_ms = rp_wall_ms() - rp_number_of(facts, "time_ms");
    return age_ms < RP_SECOND_MS ? (rp_quantity){"under 1s"}
                                 : rp_show_duration(age_ms / RP_SECOND_MS * RP_SECOND_MS);
}

static void print_state(const json_t *status)
{
    printf(LABEL, "state");
    print_text(status, "state");
    long long ranks = rp_number_of(status, "ranks");
    if (rp_number_of(status, "joined") < ranks)
        printf(", %lld of %lld ranks", rp_number_of(status, "joined"), ranks);
    else if (ranks)
        printf(", %lld rank%s", ranks, ranks == 1 ? "" : "s");
    if (json_object_get(status, "job"))
        printf(", job %lld, restart %lld", rp_number_of(status, "job"),
               rp_number_of(status, "restarts"));
    if (json_object_get(status, "time_ms"))
        printf(" (reported %s ago)", age_of(status).text);
    putchar('\n');
}

static void print_progress(const json_t *status)
{
    if (!json_object_get(status, "step"))
        return;
    printf(LABEL "%lld", "step", rp_number_of(status, "step"));
    if (json_object_get(status, "total_steps"))
        printf(" of %lld", rp_number_of(status, "total_steps"));
    putchar('\n');
    double speed = json_real_value(json_object_get(status, "steps_per_second"));
    if (speed >= 1)
        printf(LABEL "%.*f steps/s\n", "speed", speed < 100 ? 2 : 0, speed);
    else if (speed > 0)
        printf(LABEL "%s a step\n", "speed", rp_show_duration((int64_t)(1000 / speed)).text);
    if (json_object_get(status, "finish_in_ms"))
        printf(LABEL "%s at this speed\n", "to finish",
               rp_show_duration(rp_number_of(status, "finish_in_ms")).text);
    if (json_object_get(status, "time_left_ms"))
        printf(LABEL "%s; it stops to save in %s\n", "time left",
               rp_show_duration(rp_number_of(status, "time_left_ms")).text,
               rp_show_duration(rp_number_of(status, "stop_in_ms")).text);
}

static void print_saves(const json_t *status)
{
    const json_t *commit = json_object_get(status, "last_commit");
    if (json_is_object(commit))
        printf(LABEL "%s, %s, %s ago%s\n", "last commit", rp_text_of(commit, "name"),
               rp_show_size(rp_number_of(commit, "size")).text, age_of(commit).text,
               json_is_true(json_object_get(commit, "finished")) ? "; the program has finished"
                                                                 : "");
    else
        printf(LABEL "none\n", "last commit");
    if (json_is_true(json_object_get(status, "saving")))
        printf(LABEL "under way\n", "next save");
    else if (json_object_get(status, "next_save_step"))
        printf(LABEL "at step %lld\n", "next save", rp_number_of(status, "next_save_step"));
    else if (json_object_get(status, "next_save_in_ms"))
        printf(LABEL "in %s\n", "next save",
               rp_show_duration(rp_number_of(status, "next_save_in_ms")).text);
    else if (json_object_get(status, "saving"))
        printf(LABEL "none planned\n", "next save");
}

static void print_slowest(const json_t *ranks)
{
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i);
        printf(LABEL "rank %lld on ", i ? "" : "slowest", rp_number_of(rank, "rank"));
        print_text(rank, "node");
        printf(": step %lld", rp_number_of(rank, "step"));
        if (rp_number_of(rank, "at_step_ms") >= 2 * RP_SECOND_MS)
            printf(" for %s", rp_show_duration(rp_number_of(rank, "at_step_ms")).text);
        fputs(", ", stdout);
        print_text(rank, "doing");
        putchar('\n');
    }
}

static void print_leases(const json_t *semaphores)
{
    for (size_t i = 0; i < json_array_size(semaphores); i++) {
        const json_t *semaphore = json_array_get(semaphores, i);
        printf(LABEL, i ? "" : "leases");
        print_text(semaphore, "name");
        printf(": %lld of %lld held, %lld waiting", rp_number_of(semaphore, "held"),
               rp_number_of(semaphore, "limit"), rp_number_of(semaphore, "waiters"));
        const json_t *first = json_array_get(json_object_get(semaphore, "holders"), 0);
        if (first) {
            printf("; for %s by ", rp_show_duration(rp_number_of(first, "held_ms")).text);
            print_text(first, "holder");
        }
        putchar('\n');
    }
}

/* The run's report is a few seconds old, and the list of checkpoints is not. */
static void catch_up(json_t *status, const json_t *commit)
{
    json_t *step = json_object_get(status, "step");
    if (rp_number_of(commit, "step") > json_integer_value(step))
        json_integer_set(step, rp_number_of(commit, "step"));
    if (rp_number_of(status, "next_save_step") <= rp_number_of(commit, "step"))
        json_object_del(status, "next_save_step");
    if (rp_number_of(commit, "time_ms") <= rp_number_of(status, "time_ms"))
        return;
    json_object_del(status, "saving");
    json_object_del(status, "next_save_in_ms");
}

static reprieve_status add_last_commit(const char *directory, json_t *status)
{
    char *text;
    reprieve_status listed = reprieve_list(directory, &text);
    json_t *list = listed ? NULL : json_loads(text, 0, NULL);
    json_t *last = json_null();
    for (size_t i = json_array_size(list); i-- > 0;) {
        json_t *commit = json_array_get(list, i);
        if (!rp_text_of(commit, "damage") && !rp_text_of(commit, "tag"))
            last = commit;
    }
    json_object_set(status, "last_commit", last);
    catch_up(status, last);
    if (!listed && !json_array_size(list) && !rp_epoch_newest(directory))
        listed =
            rp_fail(REPRIEVE_ERR_USAGE,
                    "no run has used \"%s\"; give the directory that the program opens", directory);
    json_decref(list);
    free(text);
    return listed;
}

int rp_status_main(int argc, char **argv)
{
    rp_arguments given = rp_parse_arguments(argc, argv, &syntax);
    if (strlen(given.directory) >= RP_DIRECTORY_MAX)
        return rp_conclude(
            rp_fail(REPRIEVE_ERR_USAGE, "the path is too long: %.80s...", given.directory));
    json_t *status = rp_status_read(given.directory);
    reprieve_status result = status ? add_last_commit(given.directory, status) : rp_fail_memory();
    if (!result && given.json) {
        rp_print_json(json_incref(status));
    } else if (!result) {
        print_state(status);
        print_progress(status);
        print_saves(status);
        print_slowest(json_object_get(status, "slowest"));
        print_leases(json_object_get(status, "semaphores"));
    }
    json_decref(status);
    return rp_conclude(result);
}
