/* `reprieve run`: the warden, where the plugin is not installed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "settings/typed.h"
#include "warden/launch.h"
#include "warden/warden.h"
#include "wire/wire.h"

static void print_help(void)
{
    puts("usage: reprieve run [--SETTING=VALUE ...] [--] COMMAND [ARGUMENT ...]\n\n"
         "Runs COMMAND under a warden, which has it save before a time limit or a preemption\n"
         "and then requeues the job. It does what `srun --reprieve` does, without the plugin.\n");
    for (rp_setting setting = 0; setting < RP_SETTING_COUNT; setting++) {
        const rp_setting_row *row = &rp_setting_table[setting];
        char flag[48];
        RP_FORMAT(flag, "--%s=%s", row->name, row->argument);
        printf("  %-22s%s (default: %s);\n  %-22stakes %s\n", flag, row->help, row->fallback, "",
               row->accepts);
    }
}

/* Word processors turn two hyphens into a dash. */
static bool is_flag(const char *word)
{
    char first[2];
    rp_tidy(first, sizeof first, rp_span_of(word));
    return *first == '-';
}

/* Takes "--key=value" or "--key value", and moves past it. */
static reprieve_status take_flag(rp_settings *settings, char ***words)
{
    const char *flag = *(*words)++;
    if (strchr(flag, '='))
        return rp_settings_assign(settings, flag, RP_FROM_FLAG);
    char assignment[256];
    RP_FORMAT(assignment, "%s=%s", flag, **words ? *(*words)++ : "");
    return rp_settings_assign(settings, assignment, RP_FROM_FLAG);
}

static void export(void *context, const char *name, const char *value, bool overwrite)
{
    (void)context;
    setenv(name, value, overwrite);
}

static reprieve_status start_warden(const rp_settings *settings)
{
    /* A build may be used on a cluster other than the one it was made on. */
    return rp_launch_warden(&(rp_launch_plan){
        .warden = "/proc/self/exe",
        .scontrol = access(RP_SCONTROL, X_OK) ? "scontrol" : RP_SCONTROL,
        .environment = environ,
        .settings = settings,
        .pmi_fd = getenv("PMI_FD"),
        .export = export,
    });
}

int rp_run_main(int argc, char **argv)
{
    (void)argc;
    rp_settings settings;
    rp_settings_init(&settings);
    reprieve_status status = REPRIEVE_OK;
    char **words = argv + 1;
    while (!status && *words && is_flag(*words)) {
        if (!strcmp(*words, "--help") || !strcmp(*words, "-h")) {
            print_help();
            return EXIT_SUCCESS;
        }
        if (!strcmp(*words, "--")) {
            words++;
            break;
        }
        status = take_flag(&settings, &words);
    }
    if (status || rp_settings_read_environment(&settings)) {
        rp_log("%s", rp_error());
        return RP_EXIT_USAGE;
    }
    if (!*words) {
        rp_log("run: no command given; see `reprieve run --help`");
        return RP_EXIT_USAGE;
    }
    if (!rp_wire_hand_over(&settings) && start_warden(&settings)) {
        rp_log("%s", rp_error());
        return EXIT_FAILURE;
    }
    execvp(*words, words);
    rp_log("cannot run %s: %m", *words);
    return errno == ENOENT ? RP_EXIT_NOT_FOUND : RP_EXIT_CANNOT_RUN;
}
