#include "store/verify.h"

#include <stdio.h>

#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"
#include "journal/journal.h"

static const rp_syntax syntax = {
    "stj", "DIRECTORY",
    "Checks every byte of every checkpoint in DIRECTORY, which may also be one checkpoint's\n"
    "folder. Exits 1 if any is damaged or cannot be read, or if there is none."};

static const char *const verdicts[] = {[RP_WHOLE] = "whole",
                                       [RP_DAMAGED] = "damaged",
                                       [RP_UNREADABLE] = "unreadable",
                                       [RP_PRUNED] = "pruned"};

typedef struct {
    json_t *list; /* NULL for plain text */
    size_t checked;
    size_t failed;
} tally;

static void note(void *context, const char *name, rp_verdict verdict)
{
    tally *sum = context;
    bool failed = verdict == RP_DAMAGED || verdict == RP_UNREADABLE;
    sum->checked += verdict != RP_PRUNED;
    sum->failed += failed;
    if (sum->list) {
        json_array_append_new(sum->list, json_pack("{so ss so*}", "name", rp_json_text(name),
                                                   "verdict", verdicts[verdict], "cause",
                                                   failed ? rp_json_text(rp_error()) : NULL));
        return;
    }
    rp_clear_progress();
    printf("%-18s %s%s%s\n", name, verdicts[verdict], failed ? ": " : "", failed ? rp_error() : "");
    fflush(stdout);
}

int rp_verify_main(int argc, char **argv)
{
    rp_arguments given = rp_parse_arguments(argc, argv, &syntax);
    tally sum = {.list = given.json ? json_array() : NULL};
    reprieve_status status =
        rp_verify(given.directory, given.choice, rp_progress_line("verifying"), note, &sum);
    rp_clear_progress();
    if (sum.list)
        rp_print_json(sum.list);
    if (!status && sum.failed)
        status = rp_fail(REPRIEVE_ERR_DAMAGED, "%zu of %zu checkpoints failed the check",
                         sum.failed, sum.checked);
    return rp_conclude(status);
}
