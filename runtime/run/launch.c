#include "run/launch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "link/uninherited.h"
#include "settings/typed.h"
#include "store/owner.h"
#include "store/redirect.h"
#include "wire/wire.h"

typedef struct {
    const char *rank;
    const char *ranks;
} rank_texts;

/* Innermost first: torchrun may run under mpirun, and either under srun. */
static const struct {
    rank_texts variables;
    const char *marks[2]; /* variables that tell one launch from the next */
} launchers[] = {
    {{"RANK", "WORLD_SIZE"}, {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMIX_NAMESPACE"}},
    {{"PMI_RANK", "PMI_SIZE"}, {NULL}},
};

static reprieve_status read_settings(rp_settings *settings, const char *const *assignments,
                                     rank_texts *given)
{
    rp_settings_init(settings);
    reprieve_status status = REPRIEVE_OK;
    for (; !status && assignments && *assignments; assignments++) {
        const char *value;
        if ((value = rp_value_for(*assignments, "rank")))
            given->rank = value;
        else if ((value = rp_value_for(*assignments, "world_size")))
            given->ranks = value;
        else
            status = rp_settings_assign(settings, *assignments, RP_FROM_PROGRAM);
    }
    return status ? status : rp_settings_read_environment(settings);
}

static bool read_count(const char *text, int64_t *count)
{
    char plain[24];
    return text && rp_tidy(plain, sizeof plain, rp_span_of(text)) && rp_parse_count(plain, count);
}

static reprieve_status set_rank(rp_launch *launch, rank_texts names, rank_texts texts)
{
    int64_t rank;
    int64_t ranks;
    if (!read_count(texts.rank, &rank) || !read_count(texts.ranks, &ranks) || rank >= ranks ||
        ranks > RP_RANKS_MAX)
        return rp_fail(
            REPRIEVE_ERR_SETTING,
            "cannot use %s=%.40s with %s=%.40s; give both, with the rank below the world "
            "size, and that at most %d",
            names.rank, texts.rank ? texts.rank : "", names.ranks, texts.ranks ? texts.ranks : "",
            RP_RANKS_MAX);
    launch->rank = (uint32_t)rank;
    launch->ranks = (uint32_t)ranks;
    return REPRIEVE_OK;
}

static reprieve_status find_rank(rp_launch *launch, rank_texts given)
{
    const rp_job *job = &launch->job;
    RP_FORMAT(launch->identity, "%" PRId64 "/%" PRId64, job->id, job->restarts);
    if (given.rank || given.ranks)
        return set_rank(launch, (rank_texts){"rank", "world_size"}, given);

    for (size_t i = 0; i < RP_COUNT(launchers); i++) {
        rank_texts names = launchers[i].variables;
        rank_texts texts = {getenv(names.rank), getenv(names.ranks)};
        if (!texts.rank || !texts.ranks)
            continue;
        for (size_t j = 0; j < RP_COUNT(launchers[i].marks) && launchers[i].marks[j]; j++) {
            const char *mark = getenv(launchers[i].marks[j]);
            RP_APPEND(launch->identity, "/%s", mark ? mark : "");
        }
        return set_rank(launch, names, texts);
    }

    bool in_step = job->task != RP_NONE && job->task < job->tasks && job->tasks <= RP_RANKS_MAX;
    launch->rank = in_step ? (uint32_t)job->task : 0;
    launch->ranks = in_step ? (uint32_t)job->tasks : 1;
    RP_APPEND(launch->identity, "/%" PRId64, job->step);
    return REPRIEVE_OK;
}

static void find_place(rp_launch *launch)
{
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    RP_FORMAT(launch->place, "%s/%ju/%s", rp_boot_id().text, (uintmax_t)network.st_ino,
              launch->job.node);
}

/* Outside an array, and outside Slurm, these stand for 0, so that one script serves everywhere. */
static int64_t placeholder(char letter, const rp_job *job)
{
    int64_t number = letter == 'a'                               ? job->array_task
                     : letter == 'A' && job->array_id != RP_NONE ? job->array_id
                                                                 : job->id;
    return number == RP_NONE ? 0 : number;
}

static reprieve_status expand(char path[RP_DIRECTORY_MAX], const char *pattern, const rp_job *job)
{
    bool fits = true;
    for (const char *at = pattern; fits && *at; at++) {
        if (*at == '%' && at[1] && strchr("jAa", at[1]))
            fits = rp_append(path, RP_DIRECTORY_MAX, "%" PRId64, placeholder(*++at, job));
        else
            fits =
                rp_append(path, RP_DIRECTORY_MAX, "%c", *at == '%' && at[1] == '%' ? *at++ : *at);
    }
    return fits ? REPRIEVE_OK
                : rp_fail(REPRIEVE_ERR_USAGE, "the run directory's path is too long: %.80s...",
                          pattern);
}

static bool make_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool exists = !mkdir(path, 0777) || errno == EEXIST || !access(path, F_OK);
        *slash = '/';
        if (!exists)
            return false;
    }
    return !mkdir(path, 0777) || errno == EEXIST;
}

static reprieve_status prepare_directory(rp_launch *launch, const char *pattern)
{
    char path[RP_DIRECTORY_MAX] = "";
    reprieve_status status = expand(path, pattern, &launch->job);
    if (status || (status = rp_check_typed_path(path)) ||
        (status = rp_redirect_run(path, sizeof path, &launch->settings)))
        return status;
    /* Through "/.", a plain file is refused for what it is. */
    char inside[PATH_MAX];
    RP_FORMAT(inside, "%s/.", path);
    if (!make_folders(path) || access(inside, R_OK | W_OK | X_OK) ||
        !realpath(path, launch->directory))
        return rp_fail_errno("cannot use \"%s\" as the run directory", path);
    if (strlen(launch->directory) >= RP_DIRECTORY_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "the run directory's path is too long: %.80s...",
                       launch->directory);
    return REPRIEVE_OK;
}

reprieve_status rp_launch_discover(rp_launch *launch, const char *directory,
                                   const char *const *settings, int *warden)
{
    *warden = -1;
    if (!directory || !*directory)
        return rp_fail(REPRIEVE_ERR_USAGE, "the run directory has no name; give it a path");
    rank_texts given = {0};
    reprieve_status status = read_settings(&launch->settings, settings, &given);
    if (status)
        return status;

    rp_wire_message welcome;
    /* A warden would requeue the job that a drill runs in. */
    bool is_drill = *rp_drill_scratch().text;
    if (!is_drill)
        *warden = rp_uninherited(rp_wire_find_warden(&launch->settings, &welcome));
    launch->job = *warden < 0 ? rp_job_from_environment() : welcome.job;
    if (*warden >= 0)
        rp_settings_merge(&launch->settings, welcome.settings);
    find_place(launch);
    if ((status = find_rank(launch, given)))
        return status;
    if (*warden < 0 && launch->job.id != RP_NONE && launch->rank == 0 && !is_drill)
        rp_log("this job has no warden, so nothing will requeue it; add \"#SBATCH --reprieve\", or "
               "start the program with \"reprieve run\"");
    return prepare_directory(launch, directory);
}
