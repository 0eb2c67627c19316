#include "drill/drill.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"
#include "command/printable.h"
#include "drill/brood.h"
#include "journal/journal.h"

#define DIFFERENCES_SHOWN 20
#define NAME_WIDTH_MAX 48
#define TAIL_BYTES 2000
#define SEEDS 1000000

static const char help[] =
    "usage: reprieve drill [OPTION...] [--] COMMAND [ARGUMENT...]\n\n"
    "Rehearses restarts, with no Slurm. Runs COMMAND unbroken, then again with stops and kills at\n"
    "random steps, and compares the two last checkpoints. Its run directory is replaced by a\n"
    "scratch one. Any other files that it writes are written as usual.\n\n"
    "  --steps=N           end each pass at this step; \"all\" lets it finish (default 100)\n"
    "  --interruptions=N   how many (default 4)\n"
    "  --seed=N            chooses their steps (default: at random)\n"
    "  --ignore=NAME       state that may differ, such as a timer; may be repeated\n"
    "  --scratch=DIR       where to make the scratch folder (default: $TMPDIR or /tmp)\n"
    "  --keep              keep that folder, with the checkpoints and the program's output\n"
    "  --timeout=DURATION  how long it may take to open its run, to end a step, or to stop\n"
    "                      (default 10m)\n"
    "  --json              print JSON\n";

typedef struct {
    rp_drill_plan plan;
    rp_stage stage;
    const char *parent;
    bool keep, json;
} request;

static int64_t count_in(const char *option, int64_t least, int64_t most)
{
    int64_t count;
    char problem[128];
    RP_FORMAT(problem, "%s takes a number from %" PRId64 " to %" PRId64 ", not ", option, least,
              most);
    if (!rp_parse_count(optarg, &count) || count < least || count > most)
        rp_refuse("drill", problem, optarg);
    return count;
}

static void take_option(request *asked, int letter, char **argv)
{
    switch (letter) {
    case 'h':
        fputs(help, stdout);
        exit(EXIT_SUCCESS);
    case 'n':
        asked->plan.steps =
            strcasecmp(optarg, "all") ? count_in("--steps", 2, INT32_MAX) : RP_NO_LIMIT;
        break;
    case 'i':
        asked->plan.interruptions = count_in("--interruptions", 1, RP_INTERRUPTIONS_MAX);
        break;
    case 's':
        asked->plan.seed = count_in("--seed", 0, INT64_MAX);
        break;
    case 'x':
        json_array_append_new(asked->plan.ignored, rp_json_text(optarg));
        break;
    case 'd':
        asked->parent = optarg;
        break;
    case 'k':
        asked->keep = true;
        break;
    case 't':
        if (!rp_parse_duration(optarg, &asked->stage.timeout_ms) || !asked->stage.timeout_ms)
            rp_refuse("drill", "--timeout takes a duration such as 90s or 5m, not ", optarg);
        break;
    case 'j':
        asked->json = true;
        break;
    default:
        rp_refuse_option(letter, argv);
    }
}

static void parse_request(request *asked, int argc, char **argv)
{
    static const struct option options[] = {
        {"steps", required_argument, NULL, 'n'},   {"interruptions", required_argument, NULL, 'i'},
        {"seed", required_argument, NULL, 's'},    {"ignore", required_argument, NULL, 'x'},
        {"scratch", required_argument, NULL, 'd'}, {"keep", no_argument, NULL, 'k'},
        {"timeout", required_argument, NULL, 't'}, {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},          {0}};
    uint32_t random = 0;
    (void)!getrandom(&random, sizeof random, 0);
    const char *temporary = getenv("TMPDIR");
    *asked = (request){
        .plan = {.steps = 100, .interruptions = 4, .seed = random % SEEDS, .ignored = json_array()},
        .stage.timeout_ms = 10 * RP_MINUTE_MS,
        .parent = temporary && *temporary ? temporary : "/tmp"};
    for (int letter; (letter = getopt_long(argc, argv, "+:h", options, NULL)) != -1;)
        take_option(asked, letter, argv);
    if (optind == argc)
        rp_refuse("drill", "give the command that trains", "");
    asked->stage.command = argv + optind;
}

static void print_differences(json_t *found)
{
    const char *name;
    json_t *phrase;
    size_t width = 0, shown = 0;
    json_object_foreach(found, name, phrase)
        if (shown++ < DIFFERENCES_SHOWN)
            width = MAX(width, MIN(strlen(name), NAME_WIDTH_MAX));
    shown = 0;
    json_object_foreach(found, name, phrase) {
        if (shown++ == DIFFERENCES_SHOWN) {
            printf("  and %zu more, which --json lists\n",
                   json_object_size(found) - DIFFERENCES_SHOWN);
            break;
        }
        fputs("  ", stdout);
        rp_print_text(stdout, name);
        printf("%*s  %s\n", (int)(width - MIN(strlen(name), width)), "", json_string_value(phrase));
    }
}

static void print_verdict(const rp_drill_result *result)
{
    size_t count = json_array_size(result->interruptions);
    char after[96];
    RP_FORMAT(after, "after %zu interruption%s, the state at step %" PRId64, count,
              count == 1 ? "" : "s", result->step);
    if (result->verdict == RP_EXACT) {
        printf("exact: %s is that of an unbroken run\ncompared %zu tensors and %zu values%s\n",
               after, result->resumed.tensors, result->resumed.values,
               result->was_cut ? "; --steps goes further, such as past the end of an epoch" : "");
    } else if (result->verdict == RP_INEXACT) {
        printf("inexact: %s differs from an unbroken run's in\n", after);
        print_differences(result->resumed.found);
        rp_print_wrapped(0, "Unbroken runs agree, so training depends on something that the "
                            "checkpoint lacks. Look for an optimizer, a scheduler, a data loader, "
                            "a generator or a counter that is not in the run's state.");
    } else {
        printf("not deterministic: two unbroken runs differ at step %" PRId64 " in\n",
               result->step);
        print_differences(result->repeated.found);
        rp_print_wrapped(
            0,
            "So the drill cannot judge the resume. Seed every generator and choose deterministic "
            "kernels, or pass --ignore=NAME for state that may differ, such as a timer.");
    }
}

static void print_json(const request *asked, const rp_drill_result *result)
{
    static const char *const verdicts[] = {[RP_EXACT] = "exact",
                                           [RP_INEXACT] = "inexact",
                                           [RP_NOT_DETERMINISTIC] = "not deterministic"};
    rp_print_json(json_pack(
        "{ss so sI sI sO sI sI sO sO? so?}", "verdict", verdicts[result->verdict], "directory",
        rp_json_text(rp_stage_real(&asked->stage)), "step", (json_int_t)result->step, "seed",
        (json_int_t)asked->plan.seed, "interruptions", result->interruptions, "tensors",
        (json_int_t)result->resumed.tensors, "values", (json_int_t)result->resumed.values,
        "differences", result->resumed.found, "unbroken_differences", result->repeated.found,
        "scratch", asked->keep ? rp_json_text(asked->stage.scratch.text) : NULL));
}

static void print_tail(const char *path)
{
    char tail[TAIL_BYTES + 1] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    bool is_cut = !fseek(file, -TAIL_BYTES, SEEK_END);
    (void)!fread(tail, 1, TAIL_BYTES, file);
    fclose(file);
    char *rest = is_cut && strchr(tail, '\n') ? strchr(tail, '\n') : tail;
    for (const char *line; (line = strsep(&rest, "\r\n"));)
        if (*line) {
            fputs("  | ", stderr);
            rp_print_text(stderr, line);
            fputc('\n', stderr);
        }
}

int rp_drill_main(int argc, char **argv)
{
    request asked;
    parse_request(&asked, argc, argv);
    rp_brood_prepare();
    rp_drill_result result = {0};
    reprieve_status status = rp_stage_open(&asked.stage, asked.parent);
    if (!status)
        status = rp_drill(&asked.stage, &asked.plan, &result);
    if (status < 0 && asked.stage.program_failed)
        print_tail(asked.stage.output.text);
    if (!status && asked.stage.has_other_runs)
        rp_log("drill: the program opens more than one run; only %s was drilled",
               rp_stage_real(&asked.stage));
    if (!asked.keep)
        rp_stage_remove(&asked.stage);
    else if (*asked.stage.scratch.text)
        rp_log("drill: kept %s", asked.stage.scratch.text);
    if (!status && asked.json)
        print_json(&asked, &result);
    else if (!status)
        print_verdict(&result);
    bool is_exact = result.verdict == RP_EXACT;
    rp_drill_release(&result);
    json_decref(asked.plan.ignored);
    rp_brood_give_way();
    return rp_conclude(status) || !is_exact ? EXIT_FAILURE : EXIT_SUCCESS;
}
