/* The command line of the commands that work on stored checkpoints, and refusals for all. */
#ifndef RP_ARGUMENTS_H
#define RP_ARGUMENTS_H

#include <stdnoreturn.h>

#include "store/choice.h"
#include "store/merge.h"

typedef struct {
    const char *options; /* their letters, from the table in arguments.c */
    const char *operands;
    const char *purpose;
} rp_syntax;

typedef struct {
    const char *directory;
    const char *output;
    rp_choice choice;
    rp_selection selection;
    bool force;
    bool json;
    bool html;
} rp_arguments;

/* Exits after --help or a mistake. */
rp_arguments rp_parse_arguments(int argc, char **argv, const rp_syntax *syntax);

/* For any command: names the mistake, and exits. */
noreturn void rp_refuse(const char *command, const char *problem, const char *word);
/* The same for the ':' or '?' that getopt_long() has just returned. */
noreturn void rp_refuse_option(int letter, char **argv);

#endif
