#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"

#define ROW "%-18s %-19s %5s %10s  "

static const rp_syntax syntax = {
    "j", "DIRECTORY",
    "Lists the checkpoints in DIRECTORY, newest first. It reads only their manifests."};

static void print_row(const json_t *facts, bool resumes)
{
    time_t time = rp_number_of(facts, "time_ms") / RP_SECOND_MS;
    struct tm local;
    char saved[32] = "?";
    if (localtime_r(&time, &local))
        strftime(saved, sizeof saved, "%F %T", &local);
    char ranks[24];
    snprintf(ranks, sizeof ranks, "%lld", rp_number_of(facts, "world_size"));
    printf(ROW, rp_text_of(facts, "name"), saved, ranks,
           rp_show_size(rp_number_of(facts, "size")).text);

    /* Quoted as JSON, so that no tag can break the table or steer the terminal. */
    const char *reasons = rp_text_of(facts, "reasons");
    if (rp_text_of(facts, "tag")) {
        fputs("tag ", stdout);
        json_dumpf(json_object_get(facts, "tag"), stdout, JSON_ENCODE_ANY);
    } else {
        fputs(reasons ? reasons : "-", stdout);
    }
    puts(resumes ? " <- resumes here" : "");
}

static void print_table(const json_t *list)
{
    printf(ROW "SAVED FOR\n", "NAME", "TIME", "RANKS", "SIZE");
    bool passed = false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *facts = json_array_get(list, i);
        if (rp_text_of(facts, "damage")) {
            printf("%-18s damaged: %s\n", rp_text_of(facts, "name"), rp_text_of(facts, "damage"));
            continue;
        }
        print_row(facts, !passed && !rp_text_of(facts, "tag"));
        passed |= !rp_text_of(facts, "tag");
    }
}

int rp_ls_main(int argc, char **argv)
{
    rp_arguments given = rp_parse_arguments(argc, argv, &syntax);
    rp_path folder;
    if (rp_resolve_commit(given.directory, &folder))
        return rp_conclude(rp_fail(REPRIEVE_ERR_USAGE,
                                   "%s is one checkpoint; give the run directory that holds it",
                                   given.directory));
    char *text;
    reprieve_status status = reprieve_list(given.directory, &text);
    json_t *list = status ? NULL : json_loads(text, 0, NULL);
    if (!status && !list)
        status = rp_fail_memory();
    if (list && given.json)
        puts(text);
    else if (json_array_size(list))
        print_table(list);
    else if (list)
        printf("%s has no checkpoint\n", given.directory);
    json_decref(list);
    free(text);
    return rp_conclude(status);
}
