#include "warden/family.h"

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"

#define DEPTH_MAX 256

/* From /proc/PID/status, which has what rp_process lacks. */
typedef struct {
    pid_t pid;
    pid_t parent;
    uint64_t caught;
    bool is_in_debugger;
    bool is_dumping_core;
    char name[32];
} process;

/* These catch signals in order to clean up or to tear down what they started, not to save. */
static const char *const go_betweens[] = {
    "sh",           "ash",
    "bash",         "busybox",
    "csh",          "dash",
    "fish",         "ksh",
    "tcsh",         "zsh",
    "srun",         "mpirun",
    "mpiexec",      "mpiexec.hydra",
    "orterun",      "hydra_pmi_proxy",
    "orted",        "prterun",
    "prted",        "torchrun",
    "pt_elastic",   "accelerate",
    "deepspeed",    "apptainer",
    "singularity",  "starter",
    "starter-suid", "timeout",
    "tini",         "uv",
};

static FILE *open_entry(pid_t pid, const char *entry)
{
    char path[64];
    RP_FORMAT(path, "/proc/%d/%s", pid, entry);
    return fopen(path, "re");
}

static bool read_process(pid_t pid, process *found)
{
    FILE *status = open_entry(pid, "status");
    if (!status)
        return false;
    *found = (process){.pid = pid};
    char line[256];
    for (const char *value; fgets(line, sizeof line, status);) {
        if ((value = rp_after(line, "Name:\t")))
            RP_FORMAT(found->name, "%.*s", (int)strcspn(value, "\n"), value);
        else if ((value = rp_after(line, "PPid:\t")))
            found->parent = (pid_t)strtol(value, NULL, 10);
        else if ((value = rp_after(line, "State:\t")))
            found->is_in_debugger = *value == 't';
        else if ((value = rp_after(line, "CoreDumping:\t")))
            found->is_dumping_core = *value == '1';
        else if ((value = rp_after(line, "SigCgt:\t")))
            found->caught = strtoull(value, NULL, 16);
    }
    fclose(status);
    return true;
}

bool rp_descends_from(pid_t pid, pid_t ancestor)
{
    process at;
    for (int depth = 0; pid != ancestor; pid = at.parent)
        if (depth++ == DEPTH_MAX || !read_process(pid, &at) || !strcmp(at.name, RP_WARDEN_NAME))
            return false;
    return true;
}

bool rp_is_in_debugger(pid_t pid)
{
    process found;
    return read_process(pid, &found) && found.is_in_debugger;
}

bool rp_is_dumping_core(pid_t pid)
{
    process found;
    return read_process(pid, &found) && found.is_dumping_core;
}

/* Gives the next descendant in the listing of /proc, and closes that after the last. */
static bool next_descendant(DIR *all, process *found)
{
    for (pid_t pid; (pid = rp_next_pid(all));)
        if (read_process(pid, found) && rp_descends_from(found->parent, getpid()))
            return true;
    return false;
}

bool rp_has_loaded(pid_t pid, const char *library)
{
    FILE *maps = open_entry(pid, "maps");
    if (!maps)
        return false;
    bool found = false;
    for (char line[PATH_MAX]; !found && fgets(line, sizeof line, maps);)
        found = strstr(line, library);
    fclose(maps);
    return found;
}

bool rp_family_is_linked(void)
{
    bool linked = false;
    DIR *all = opendir("/proc");
    for (process member; next_descendant(all, &member);)
        linked = linked || rp_has_loaded(member.pid, "/libreprieve");
    return linked;
}

/* A script's process is named after the script, so its interpreter counts too. */
static bool is_go_between(const process *member)
{
    char link[64];
    char program[PATH_MAX] = "";
    RP_FORMAT(link, "/proc/%d/exe", member->pid);
    (void)!readlink(link, program, sizeof program - 1);
    for (size_t i = 0; i < RP_COUNT(go_betweens); i++)
        if (!strcmp(member->name, go_betweens[i]) || !strcmp(basename(program), go_betweens[i]))
            return true;
    return false;
}

static bool catches(const process *member, int signal)
{
    return member->caught >> (signal - 1) & 1 && !is_go_between(member);
}

static bool is_below_catcher(process member, int signal)
{
    for (int depth = 0; depth < DEPTH_MAX; depth++) {
        if (member.parent == getpid() || !read_process(member.parent, &member))
            break;
        if (catches(&member, signal))
            return true;
    }
    return false;
}

rp_catchers rp_signal_catchers(int signal)
{
    /* Choose them all first: one that exits at once would leave its children topmost. */
    pid_t chosen[1024];
    rp_catchers catchers = {0};
    DIR *all = opendir("/proc");
    for (process member; next_descendant(all, &member);) {
        catchers.has_steps |= !strcmp(member.name, "srun");
        if (catchers.signalled < (int)RP_COUNT(chosen) && catches(&member, signal) &&
            !is_below_catcher(member, signal))
            chosen[catchers.signalled++] = member.pid;
    }
    for (int i = 0; i < catchers.signalled; i++)
        kill(chosen[i], signal);
    return catchers;
}
