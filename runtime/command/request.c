/* `reprieve save` and `reprieve stop`. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/reason.h"
#include "command/arguments.h"
#include "command/command.h"
#include "run/requests.h"
#include "settings/quantity.h"
#include "store/redirect.h"

static int request(int argc, char **argv, uint32_t reason, const char *purpose)
{
    static const struct option options[] = {
        {"timeout", required_argument, NULL, 't'}, {"help", no_argument, NULL, 'h'}, {0}};
    int64_t timeout_ms = 30 * RP_MINUTE_MS;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == 'h') {
            printf("usage: reprieve %s [--timeout=DURATION] DIRECTORY\n\n%s\n"
                   "It works from any node that sees the directory.\n\n"
                   "  --timeout=DURATION  how long to wait for the answer (default 30m)\n",
                   argv[0], purpose);
            return EXIT_SUCCESS;
        }
        if (option != 't')
            rp_refuse_option(option, argv);
        if (!rp_parse_duration(optarg, &timeout_ms))
            rp_refuse(argv[0], "--timeout takes a duration such as 90s or 5m, not ", optarg);
    }
    if (optind != argc - 1)
        rp_refuse(argv[0], "give one run directory", "");

    char answer[RP_ANSWER_MAX];
    if (rp_request(rp_redirect(argv[optind]).text, reason, timeout_ms, answer)) {
        rp_log("%s", rp_error());
        return EXIT_FAILURE;
    }
    puts(answer);
    return EXIT_SUCCESS;
}

int rp_save_main(int argc, char **argv)
{
    return request(argc, argv, RP_REQUEST,
                   "Has the run in DIRECTORY save at its next step, and waits for the commit.");
}

int rp_stop_main(int argc, char **argv)
{
    return request(argc, argv, RP_STOP,
                   "Has the run in DIRECTORY save and exit, with no requeue, and waits for that.");
}
