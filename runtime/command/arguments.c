#include "command/arguments.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"

static const struct {
    char letter;
    const char *name;
    const char *value;
    const char *help;
} table[] = {
    {'s', "step", "N", "the checkpoint of this step"},
    {'t', "tag", "TAG", "the checkpoint with this tag"},
    {'o', "only", "NAME", "only the tensors under NAME, whose keys lose that prefix"},
    {'r', "rank", "N", "whose own tensors to take, beside the shared ones (default 0)"},
    {'a', "all", NULL, "also Reprieve's own tensors, reprieve.*"},
    {'f', "force", NULL, "replace the file if it exists"},
    {'j', "json", NULL, "print JSON"},
    {'H', "html", NULL, "print one page with a timeline, which needs no other file"},
};

static noreturn void print_help(const char *command, const rp_syntax *syntax)
{
    printf("usage: reprieve %s [OPTION...] %s\n\n%s\n\n", command, syntax->operands,
           syntax->purpose);
    for (size_t i = 0; i < RP_COUNT(table); i++) {
        char spelling[32];
        RP_FORMAT(spelling, "--%s", table[i].name);
        if (table[i].value)
            RP_APPEND(spelling, "=%s", table[i].value);
        if (strchr(syntax->options, table[i].letter))
            printf("  %-12s %s\n", spelling, table[i].help);
    }
    exit(EXIT_SUCCESS);
}

noreturn void rp_refuse(const char *command, const char *problem, const char *word)
{
    rp_log("%s: %s%.200s; see \"reprieve %s --help\"", command, problem, word, command);
    exit(RP_EXIT_USAGE);
}

noreturn void rp_refuse_option(int letter, char **argv)
{
    const char *word = argv[optind - 1];
    if (letter == ':')
        rp_refuse(argv[0], "give a value for ", word);
    /* Inside a group such as -xy, `word` is still the one before it. */
    bool in_group = argv[optind] && argv[optind][0] == '-' && argv[optind][1] == optopt;
    bool is_short = optopt && (in_group || !rp_after(word, "--"));
    rp_refuse(argv[0], "no such option: ", is_short ? (char[]){'-', (char)optopt, '\0'} : word);
}

static int64_t number_in(const char *command, const char *text, int64_t most)
{
    int64_t number;
    if (!rp_parse_count(text, &number) || number > most)
        rp_refuse(command, "not a step or a rank: ", text);
    return number;
}

static void take_option(rp_arguments *given, int letter, char **argv)
{
    if ((letter == 't' || letter == 'o') && !*optarg)
        rp_refuse(argv[0], "an empty value for ", letter == 't' ? "--tag" : "--only");
    if (letter == 'o' && given->selection.only)
        rp_refuse(argv[0], "one file holds one --only, so not also ", optarg);
    switch (letter) {
    case 's':
        given->choice.step = number_in(argv[0], optarg, INT64_MAX - 1);
        break;
    case 't':
        given->choice.tag = optarg;
        break;
    case 'o':
        given->selection.only = optarg;
        break;
    case 'r':
        given->selection.rank = number_in(argv[0], optarg, INT32_MAX);
        break;
    case 'a':
        given->selection.all = true;
        break;
    case 'f':
        given->force = true;
        break;
    case 'j':
        given->json = true;
        break;
    case 'H':
        given->html = true;
        break;
    default:
        rp_refuse_option(letter, argv);
    }
}

rp_arguments rp_parse_arguments(int argc, char **argv, const rp_syntax *syntax)
{
    struct option options[RP_COUNT(table) + 2] = {{"help", no_argument, NULL, 'h'}};
    for (size_t i = 0, count = 1; i < RP_COUNT(table); i++)
        if (strchr(syntax->options, table[i].letter))
            options[count++] =
                (struct option){table[i].name, table[i].value ? required_argument : no_argument,
                                NULL, table[i].letter};

    rp_arguments given = {.choice.step = REPRIEVE_NEWEST};
    for (int letter; (letter = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (letter == 'h')
            print_help(argv[0], syntax);
        take_option(&given, letter, argv);
    }
    if (argc - optind != (strchr(syntax->operands, ' ') ? 2 : 1))
        rp_refuse(argv[0], "give ", syntax->operands);
    if (given.json && given.html)
        rp_refuse(argv[0], "give --json or --html, not both", "");
    given.directory = reprieve_locate(argv[optind]);
    given.output = argv[optind + 1];
    return given;
}
