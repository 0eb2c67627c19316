#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/process.h"
#include "command/command.h"
#include "warden/warden.h"

static const struct {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *summary; /* NULL for one that people do not type */
} commands[] = {
    {"run", rp_run_main, "run a program under a warden, where the Slurm plugin is missing"},
    {"status", rp_status_main, "show how a running job is doing"},
    {"save", rp_save_main, "have a running job save, and train on"},
    {"stop", rp_stop_main, "have a running job save and exit, with no requeue"},
    {"ls", rp_ls_main, "list a run's checkpoints"},
    {"verify", rp_verify_main, "check every byte of them"},
    {"export", rp_export_main, "write one as a single safetensors file"},
    {"rollback", rp_rollback_main, "make the next run resume from an older one"},
    {"report", rp_report_main, "tell why each run ended, what it lost and where the time went"},
    {"doctor", rp_doctor_main, "say what a job will and will not survive here"},
    {"drill", rp_drill_main, "interrupt a program, and see whether it resumes exactly"},
    {"lease", rp_lease_main, "run a command while holding a lease of a semaphore"},
    {"warden", rp_warden_main, NULL},
};

static void print_usage(FILE *to)
{
    fputs("usage: reprieve COMMAND [ARGUMENT...]\n\n", to);
    for (size_t i = 0; i < RP_COUNT(commands); i++)
        if (commands[i].summary)
            fprintf(to, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs("\nEach command takes --help. \"reprieve --version\" prints the release.\n", to);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return RP_EXIT_USAGE;
    }
    for (size_t i = 0; i < RP_COUNT(commands); i++)
        if (!strcmp(argv[1], commands[i].name))
            return commands[i].main(argc - 1, argv + 1);

    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_usage(stdout);
    } else if (!strcmp(argv[1], "--version")) {
        puts("reprieve " RP_VERSION);
    } else {
        rp_log("no such command: \"%s\"; see \"reprieve --help\"", argv[1]);
        return RP_EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}
