/* Whether the plugin is listed, in the right place and with the right words, and whether it loads.
 */
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "doctor/doctor.h"
#include "store/files.h"

#define INCLUDES_MAX 256 /* files may include each other */
#define BLANKS " \t\r\n"
#define SUBJECT "plugin"

typedef struct {
    rp_doctor *doctor;
    size_t files;
    size_t listings;
    char place[PATH_MAX + 16];
    char container[NAME_MAX]; /* the first such plugin before ours */
    char problem[RP_ERROR_MAX];
    rp_path warden, scontrol;
} stack;

static bool enters_container(const char *name)
{
    static const char *const known[] = {"pyxis",       "enroot",    "shifter", "sarus",
                                        "singularity", "apptainer", "podman",  "container"};
    for (size_t i = 0; i < RP_COUNT(known); i++)
        if (strcasestr(name, known[i]))
            return true;
    return false;
}

static reprieve_status take_argument(stack *seen, char *word)
{
    char *value = strchr(word, '=');
    bool is_default = !strncasecmp(word, "default=", strlen("default="));
    rp_path *path = !strncasecmp(word, "warden=", strlen("warden="))       ? &seen->warden
                    : !strncasecmp(word, "scontrol=", strlen("scontrol=")) ? &seen->scontrol
                                                                           : NULL;
    if (!value || !(path || is_default))
        return rp_settings_assign(&seen->doctor->settings, word, RP_FROM_SITE);
    *value++ = '\0';
    size_t length = strlen(value);
    if (length > 1 && strchr("\"'", *value) && value[length - 1] == *value) {
        value[length - 1] = '\0';
        value++;
    }
    if (path ? *value == '/' && RP_COPY(path->text, value)
             : !strcasecmp(value, "on") || !strcasecmp(value, "off"))
        return REPRIEVE_OK;
    return rp_fail(REPRIEVE_ERR_SETTING, "%s: cannot use \"%.80s\"; give %s", word, value,
                   path ? "an absolute path" : "on or off");
}

static rp_path beside(const char *file, const char *name)
{
    rp_path path;
    RP_COPY(path.text, *name == '/' ? name : file);
    return *name == '/' ? path : rp_join(dirname(path.text), name);
}

static void take_plugin(stack *seen, const char *file, size_t number, char *plugin, char **rest)
{
    const char *name = basename(plugin);
    if (!strstr(name, "reprieve")) {
        if (!seen->listings && !*seen->container && enters_container(name))
            RP_COPY(seen->container, name);
        return;
    }
    if (seen->listings++)
        return;
    RP_FORMAT(seen->place, "%s:%zu", file, number);
    for (char *word; !*seen->problem && (word = strtok_r(NULL, BLANKS, rest));)
        if (take_argument(seen, word))
            RP_COPY(seen->problem, rp_error());
}

/* NOLINTNEXTLINE(misc-no-recursion): INCLUDES_MAX bounds it */
static void read_stack(stack *seen, const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && seen->files++ < INCLUDES_MAX; i++) {
        const char *path = found.gl_pathv[i];
        FILE *file = fopen(path, "re");
        char line[PATH_MAX], *rest;
        for (size_t number = 1; file && fgets(line, sizeof line, file); number++) {
            line[strcspn(line, "#")] = '\0';
            const char *kind = strtok_r(line, BLANKS, &rest);
            char *target = kind ? strtok_r(NULL, BLANKS, &rest) : NULL;
            if (target && rp_after(kind, "include"))
                read_stack(seen, beside(path, target).text);
            else if (target)
                take_plugin(seen, path, number, target, &rest);
        }
        if (file)
            fclose(file);
    }
    globfree(&found);
}

static bool runs(rp_doctor *doctor, const char *role, char *program)
{
    char *answer = rp_ask_program((char *[]){program, "--version", NULL}, doctor->timeout_ms);
    bool answered = answer;
    free(answer);
    if (!answered) {
        rp_find(doctor, SUBJECT, RP_FAULTY, "its %s does not run on this node: %s", role,
                rp_error());
        rp_prescribe(doctor,
                     "have the site install it on every node, or mend %s= in plugstack.conf", role);
    }
    return answered;
}

static void judge_listing(stack *seen)
{
    rp_doctor *doctor = seen->doctor;
    size_t faults = doctor->faults;
    if (*seen->problem) {
        rp_find(doctor, SUBJECT, RP_FAULTY, "%s: %s", seen->place, seen->problem);
        rp_prescribe(
            doctor,
            "have the site mend that line; until then, start the program with \"reprieve run\"");
    }
    if (*seen->container) {
        rp_find(doctor, SUBJECT, RP_FAULTY,
                "it comes after %s, so the warden would start inside the container, where it "
                "cannot reach Slurm",
                seen->container);
        rp_prescribe(doctor, "have the site list it first, as 00-reprieve.conf");
    }
    if (seen->listings > 1) {
        rp_find(doctor, SUBJECT, RP_RISKY, "it is listed %zu times", seen->listings);
        rp_prescribe(doctor, "have the site keep only the line at %s", seen->place);
    }
    if (!*seen->problem && runs(doctor, "warden", seen->warden.text))
        runs(doctor, "scontrol", seen->scontrol.text);
    if (faults == doctor->faults)
        rp_find(doctor, SUBJECT, RP_FINE, "it loads, from %s", seen->place);
}

void rp_examine_plugin(rp_doctor *doctor)
{
    stack seen = {.doctor = doctor, .warden = {RP_WARDEN}, .scontrol = {RP_SCONTROL}};
    const char *given = rp_site_text(doctor->config, "PlugStackConfig");
    rp_path file =
        beside(rp_site_text(doctor->config, "SLURM_CONF"), *given ? given : "plugstack.conf");
    read_stack(&seen, file.text);

    /* Only Slurm can tell whether it takes the plugin. If it does, it lists its flags. */
    char *help = rp_ask_program((char *[]){"sbatch", "--help", NULL}, doctor->timeout_ms);
    bool loads = help && strstr(help, "--no-reprieve");
    if (!help) {
        rp_find(doctor, SUBJECT, RP_FAULTY, "sbatch does not start: %s", rp_error());
        rp_prescribe(
            doctor,
            "have the site rebuild its plugins for this release, and list them as optional");
    } else if (loads && seen.listings) {
        judge_listing(&seen);
    } else if (loads) {
        rp_find(
            doctor, SUBJECT, RP_WORTH_KNOWING,
            "it loads, but %s does not list it here, so its order and arguments are not checked",
            file.text);
    } else if (seen.listings) {
        rp_find(doctor, SUBJECT, RP_FAULTY,
                "%s lists it, but Slurm does not load it: it is missing, or was built for another "
                "release",
                seen.place);
        rp_prescribe(doctor,
                     "have the site rebuild it for Slurm %s; until then, start the program with "
                     "\"reprieve run\"",
                     rp_site_text(doctor->config, "SLURM_VERSION"));
    } else {
        rp_find(doctor, SUBJECT, RP_RISKY,
                "%s does not list it, so --reprieve is refused, and what follows holds only under "
                "\"reprieve run\"",
                file.text);
        rp_prescribe(doctor,
                     "use \"srun reprieve run -- PROGRAM\" and \"#SBATCH --open-mode=append\"");
    }
    free(help);
}
