#include "doctor/doctor.h"

#include <getopt.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "command/arguments.h"
#include "command/command.h"
#include "command/display.h"
#include "command/printable.h"

#define INDENT 9

static const char help[] =
    "usage: reprieve doctor [OPTION...] [DIRECTORY]\n\n"
    "Says what a job will and will not survive here, with the remedy. DIRECTORY is the run\n"
    "directory, which need not exist yet; by default, this one. It times a trial save there, and\n"
    "removes it. Exits 1 if something will lose work, or could not be examined.\n\n"
    "  --size=SIZE         of a checkpoint, over all ranks (default: that of the newest one)\n"
    "  --partition=NAME    the one that the job will use (default: all)\n"
    "  --timeout=DURATION  how long to wait for each of Slurm's commands (default 15s)\n"
    "  --json              print JSON\n";

static void parse_request(rp_doctor *doctor, bool *json, int argc, char **argv)
{
    static const struct option options[] = {
        {"size", required_argument, NULL, 's'},    {"partition", required_argument, NULL, 'p'},
        {"timeout", required_argument, NULL, 't'}, {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},          {0}};
    for (int letter; (letter = getopt_long(argc, argv, ":hp:", options, NULL)) != -1;) {
        if (letter == 'h') {
            fputs(help, stdout);
            exit(EXIT_SUCCESS);
        }
        if (letter == 's' && !rp_parse_size(optarg, &doctor->size))
            rp_refuse("doctor", "--size takes a size such as 500M or 80G, not ", optarg);
        if (letter == 't' &&
            (!rp_parse_duration(optarg, &doctor->timeout_ms) || !doctor->timeout_ms))
            rp_refuse("doctor", "--timeout takes a duration such as 90s or 5m, not ", optarg);
        if (letter == ':' || letter == '?')
            rp_refuse_option(letter, argv);
        if (letter == 'p')
            doctor->partition = optarg;
        *json |= letter == 'j';
    }
    if (argc - optind > 1)
        rp_refuse("doctor", "give one directory, and not also ", argv[optind + 1]);
    if (optind < argc && !*argv[optind])
        rp_refuse("doctor", "the directory's name is empty", "");
    doctor->directory = optind < argc ? argv[optind] : ".";
}

static void print_finding(const json_t *finding)
{
    char line[2 * RP_LOG_MAX];
    const char *remedy = json_string_value(json_object_get(finding, "remedy"));
    printf("%-*s", INDENT, json_string_value(json_object_get(finding, "verdict")));
    RP_FORMAT(line, "%s: %s", json_string_value(json_object_get(finding, "subject")),
              json_string_value(json_object_get(finding, "text")));
    rp_print_wrapped(INDENT, line);
    if (remedy) {
        printf("%*s-> ", INDENT, "");
        rp_print_wrapped(INDENT + 3, remedy);
    }
}

int rp_doctor_main(int argc, char **argv)
{
    rp_doctor doctor = {.timeout_ms = 15 * RP_SECOND_MS, .size = RP_NONE};
    bool json = false;
    parse_request(&doctor, &json, argc, argv);
    rp_doctor_examine(&doctor);
    if (json)
        rp_print_json(json_incref(doctor.findings));
    for (size_t i = 0; !json && i < json_array_size(doctor.findings); i++)
        print_finding(json_array_get(doctor.findings, i));
    rp_doctor_release(&doctor);
    return rp_conclude(REPRIEVE_OK) || doctor.faults ? EXIT_FAILURE : EXIT_SUCCESS;
}
