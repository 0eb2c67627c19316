/* Whether the plugin is listed, in the right place and with the right words, and whether it loads.
 */
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "doctor/doctor.h"
#include "settings/site.h"
#include "settings/typed.h"
#include "store/files.h"

#define INCLUDES_MAX 256 /* files may include each other */
#define BLANKS " \t\n"   /* as Slurm has them */
#define SUBJECT "plugin"

typedef struct {
    rp_doctor *doctor;
    size_t files;
    size_t listings;
    char place[PATH_MAX + 16];
    char container[NAME_MAX]; /* the first such plugin before ours */
    char problem[RP_ERROR_MAX];
    bool misread; /* by Slurm, for a character that cannot be seen */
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

static rp_path beside(const char *file, const char *name)
{
    rp_path path;
    RP_COPY(path.text, *name == '/' ? name : file);
    return *name == '/' ? path : rp_join(dirname(path.text), name);
}

static bool has_blank(const char *word)
{
    while (*word && !rp_blank_size(word))
        word++;
    return *word;
}

static void take_plugin(stack *seen, const char *file, size_t number, const char *kind,
                        char *plugin, const char *rest)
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
    seen->misread = has_blank(kind) || has_blank(plugin);
    bool by_default;
    rp_site_choices site = {&by_default, seen->warden.text, seen->scontrol.text,
                            &seen->doctor->settings};
    if (rp_read_site_line(&site, rest ? rest : ""))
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
                take_plugin(seen, path, number, kind, target, rest);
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
    } else if (seen.misread) {
        rp_find(doctor, SUBJECT, RP_FAULTY,
                "Slurm cannot read %s, which has a DOS line end, a byte-order mark or a "
                "non-breaking space",
                seen.place);
        rp_prescribe(doctor, "have the site save that file as plain text");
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
