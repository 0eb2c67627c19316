#include "store/export.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/log.h"
#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"
#include "journal/journal.h"

static const rp_syntax syntax = {
    "storafj", "DIRECTORY FILE.safetensors",
    "Writes a checkpoint of any world size as one safetensors file: by default, the one that a\n"
    "run would resume from. DIRECTORY may also be one checkpoint's folder."};

static void print_outcome(const rp_arguments *given, const reprieve_checkpoint *checkpoint,
                          const rp_exported *result)
{
    const char *name = basename(checkpoint->folder.text);
    if (result->left_out)
        rp_log("left out %zu tensors that only ranks other than %u have; --rank chooses another",
               result->left_out, given->selection.rank);
    if (given->json)
        rp_print_json(json_pack("{so sI sI sI sI}", "name", rp_json_text(name), "step",
                                (json_int_t)checkpoint->manifest.step, "tensors",
                                (json_int_t)result->tensors, "left_out",
                                (json_int_t)result->left_out, "size", (json_int_t)result->size));
    else
        printf("wrote %s from %s: %zu tensor%s, %s\n", given->output, name, result->tensors,
               result->tensors == 1 ? "" : "s", rp_show_size(result->size).text);
}

static reprieve_status export_one(void *arguments, reprieve_checkpoint *checkpoint)
{
    const rp_arguments *given = arguments;
    rp_export_request request = {given->output, given->force, given->selection,
                                 .progress = rp_progress_line("exporting")};
    rp_exported result;
    reprieve_status status = rp_export(checkpoint, &request, &result);
    rp_clear_progress();
    if (!status)
        print_outcome(given, checkpoint, &result);
    return status;
}

int rp_export_main(int argc, char **argv)
{
    rp_arguments given = rp_parse_arguments(argc, argv, &syntax);
    return rp_conclude(
        reprieve_load(given.directory, given.choice.step, given.choice.tag, export_one, &given));
}
