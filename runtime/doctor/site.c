/* Slurm's own settings. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "doctor/doctor.h"
#include "journal/journal.h"
#include "settings/quantity.h"
#include "store/files.h"

/* With no file, Slurm's commands look for a controller in the DNS, which can take long to fail. */
#define SEARCH_PATIENCE_MS (2 * RP_SECOND_MS)

const char *rp_site_text(const json_t *settings, const char *key)
{
    const char *text = json_string_value(json_object_get(settings, key));
    return text && strcmp(text, "(null)") != 0 ? text : "";
}

int64_t rp_site_seconds_ms(const json_t *settings, const char *key)
{
    return (int64_t)(uint32_t)strtoul(rp_site_text(settings, key), NULL, 10) * RP_SECOND_MS;
}

long rp_partition_tier(const json_t *partition)
{
    return strtol(rp_site_text(partition, "PriorityTier"), NULL, 10);
}

/* Takes "Key=value" and "Key   = value". The first of two holds. */
static void take_setting(json_t *settings, char *text)
{
    char *key = strsep(&text, "=");
    key[strcspn(key, " ")] = '\0';
    if (text && !json_object_get(settings, key))
        json_object_set_new(settings, key, rp_json_text(text + strspn(text, " ")));
}

static json_t *parse_settings(char *text, const char *separator)
{
    json_t *settings = json_object();
    for (char *item; (item = strsep(&text, separator));)
        take_setting(settings, item);
    return settings;
}

/* NULL after a failure. */
static json_t *ask_for_partitions(const rp_doctor *doctor, char *which)
{
    char *text = rp_ask_program(
        (char *[]){"scontrol", "--oneliner", which, "show", "partition", NULL}, doctor->timeout_ms);
    json_t *partitions = text ? json_array() : NULL;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (rp_after(line, "PartitionName="))
            json_array_append_new(partitions, parse_settings(line, " "));
    free(text);
    return partitions;
}

static json_t *find_partition(const json_t *partitions, const char *name)
{
    for (size_t i = 0; i < json_array_size(partitions); i++)
        if (!strcmp(rp_site_text(json_array_get(partitions, i), "PartitionName"), name))
            return json_array_get(partitions, i);
    return NULL;
}

/* A list, as sbatch takes it. */
static json_t *choose_partitions(rp_doctor *doctor, const json_t *all)
{
    json_t *chosen = json_array();
    char *names = strdup(doctor->partition);
    for (char *rest = names, *name; (name = strsep(&rest, ","));)
        if (json_array_append(chosen, find_partition(all, name))) {
            rp_find(doctor, "Slurm", RP_FAULTY, "it lists no partition %.100s", name);
            rp_prescribe(doctor, "see \"sinfo --summarize\"");
        }
    free(names);
    return chosen;
}

/* Slurm hides the partitions that are closed to a user, and it is those that preempt. */
static bool read_partitions(rp_doctor *doctor)
{
    json_t *all = ask_for_partitions(doctor, "--all");
    if (!all)
        return false;
    for (size_t i = 0; i < json_array_size(all); i++)
        doctor->top_tier = MAX(doctor->top_tier, rp_partition_tier(json_array_get(all, i)));
    doctor->partitions =
        doctor->partition ? choose_partitions(doctor, all) : ask_for_partitions(doctor, "--hide");
    json_decref(all);
    if (!doctor->partition && doctor->partitions && !json_array_size(doctor->partitions)) {
        rp_find(doctor, "Slurm", RP_FAULTY, "it shows you no partition");
        rp_prescribe(doctor, "name the job's with --partition");
    }
    return doctor->partitions;
}

static bool count_hosts(rp_doctor *doctor)
{
    char *text = rp_ask_program((char *[]){"sinfo", "--all", "--noheader", "--format=%n", NULL},
                                doctor->timeout_ms);
    json_t *hosts = json_object();
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (*line && !strchr(line, ' '))
            json_object_set(hosts, line, json_null());
    doctor->hosts = json_object_size(hosts);
    json_decref(hosts);
    bool answered = text;
    free(text);
    return answered;
}

static bool has_sign_of_slurm(void)
{
    return getenv("SLURM_CONF") || getenv("SLURM_CONF_SERVER") ||
           !access("/etc/slurm/slurm.conf", F_OK) || !access("/run/slurm/conf/slurm.conf", F_OK);
}

static char *ask_for_config(rp_doctor *doctor)
{
    /* scontrol would wait a minute for it to appear. */
    const char *file = getenv("SLURM_CONF");
    if (file && access(file, R_OK)) {
        rp_find(doctor, "Slurm", RP_FAULTY, "cannot read %s, which SLURM_CONF names: %m", file);
        rp_prescribe(doctor, "mend or unset SLURM_CONF");
        return NULL;
    }
    bool expected = has_sign_of_slurm();
    char *text =
        rp_ask_program((char *[]){"scontrol", "show", "config", NULL},
                       expected ? doctor->timeout_ms : MIN(doctor->timeout_ms, SEARCH_PATIENCE_MS));
    if (text)
        return text;
    if (expected) {
        rp_find(doctor, "Slurm", RP_FAULTY, "cannot read its settings: %s", rp_error());
        rp_prescribe(doctor, "try again when \"scontrol ping\" answers; --timeout allows longer");
    } else {
        rp_find(doctor, "Slurm", RP_RISKY,
                "none answers here; a run saves on SIGTERM and at its period, but nothing will "
                "restart it");
        rp_prescribe(doctor,
                     "for a cluster, run this on a login node, with SLURM_CONF set if need be");
    }
    return NULL;
}

static void judge_config(rp_doctor *doctor)
{
    const json_t *config = doctor->config;
    rp_find(doctor, "Slurm", RP_FINE, "release %s, with KillWait=%s",
            rp_site_text(config, "SLURM_VERSION"),
            rp_show_duration(rp_site_seconds_ms(config, "KillWait")).text);
    if (!strcmp(rp_site_text(config, "JobRequeue"), "0")) {
        rp_find(doctor, "Slurm", RP_RISKY,
                "JobRequeue=0, so a job saves but is never requeued unless it asks");
        rp_prescribe(doctor, "add \"#SBATCH --requeue\"");
    }
    if (strstr(rp_site_text(config, "ProctrackType"), "pgid")) {
        rp_find(doctor, "Slurm", RP_RISKY,
                "proctrack/pgid loses track of processes that leave their group, as torchrun's "
                "workers do");
        rp_prescribe(doctor, "have the site use proctrack/cgroup or proctrack/linuxproc");
    }
}

void rp_examine_slurm(rp_doctor *doctor)
{
    char *text = ask_for_config(doctor);
    if (!text)
        return;
    doctor->config = parse_settings(text, "\n");
    free(text);
    judge_config(doctor);
    /* It would hide the other nodes. */
    unsetenv("SINFO_PARTITION");
    if (!read_partitions(doctor) || !count_hosts(doctor)) {
        rp_find(doctor, "Slurm", RP_FAULTY, "cannot read its partitions: %s", rp_error());
        rp_prescribe(doctor, "try again when \"scontrol ping\" answers; --timeout allows longer");
    }
}
