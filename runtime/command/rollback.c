#include "store/rollback.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"
#include "journal/journal.h"
#include "run/clerk.h"
#include "store/redirect.h"

static const rp_syntax syntax = {
    "stj", "DIRECTORY",
    "Makes the next run in DIRECTORY resume from an older checkpoint: by default, the one before\n"
    "the newest. Newer ones are renamed to rolled-back-step-*, and nothing is deleted. Stop the\n"
    "run first. In a batch script it takes effect once, however often the job is requeued."};

static json_t *describe(const rp_rollback *result)
{
    return json_pack("{ss? sI sO sb}", "name", *result->name ? result->name : NULL, "step",
                     (json_int_t)result->step, "set_aside", result->set_aside, "repeated",
                     result->repeated);
}

static void record(const char *directory, const rp_rollback *result)
{
    int folder = rp_open_journal_folder(directory);
    if (folder < 0)
        return;
    int journal = rp_journal_open(folder, "rollback");
    rp_journal_record(journal, "rollback", describe(result));
    if (journal >= 0)
        close(journal);
    close(folder);
}

static void print_outcome(const rp_rollback *result)
{
    if (result->repeated) {
        puts("this job has rolled back already, before a requeue; nothing has changed");
        return;
    }
    for (size_t i = 0; i < json_array_size(result->set_aside); i++)
        printf("set aside %s\n", json_string_value(json_array_get(result->set_aside, i)));
    printf("the next run resumes at step %" PRIu64 ", from %s\n", result->step, result->name);
}

int rp_rollback_main(int argc, char **argv)
{
    rp_arguments given = rp_parse_arguments(argc, argv, &syntax);
    rp_path directory = rp_redirect(given.directory);
    rp_job job = rp_job_from_environment();
    rp_rollback result;
    reprieve_status status =
        rp_roll_back(directory.text, given.choice, &job, rp_progress_line("checking"), &result);
    rp_clear_progress();
    if (!status && !result.repeated)
        record(directory.text, &result);
    if (!status && given.json)
        rp_print_json(describe(&result));
    else if (!status)
        print_outcome(&result);
    json_decref(result.set_aside);
    return rp_conclude(status);
}
