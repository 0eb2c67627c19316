#include "warden/scontrol.h"

#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

/* Longer than scontrol's own wait for a silent controller, so that its message gets through. */
#define TIMEOUT_MS (30 * RP_SECOND_MS)
#define OUTPUT_MAX 32768

/* The rest of the user's environment could change what scontrol prints, or whom it asks. */
static const char *const inherited[] = {"SLURM_CONF=", "SLURM_CONF_SERVER=", "LD_LIBRARY_PATH="};

void rp_scontrol_init(rp_scontrol *scontrol, const char *program, const rp_job *job)
{
    *scontrol = (rp_scontrol){.program = program, .deadline_ms = RP_NEVER};
    /* One task of an array has the array's own id, which alone would name every task. The others
     * go by their own ids: the array's variables may have been inherited from another job. */
    if (job->id == job->array_id && job->array_task != RP_NONE)
        RP_FORMAT(scontrol->job, "%" PRId64 "_%" PRId64, job->id, job->array_task);
    else
        RP_FORMAT(scontrol->job, "%" PRId64, job->id);
}

static char *inherit(const char *prefix)
{
    for (char **entry = environ; *entry; entry++)
        if (rp_starts_with(*entry, prefix))
            return *entry;
    return NULL;
}

/* The child keeps our mask, so the signals that Slurm sends to every process do not end it. */
static int spawn(rp_scontrol *scontrol, char *verb, char *object)
{
    char format[48];
    RP_FORMAT(format, "SLURM_TIME_FORMAT=%s%%s", scontrol->mark);
    char *environment[RP_COUNT(inherited) + 3] = {format, "TZ=UTC0"};
    for (size_t i = 0, count = 2; i < RP_COUNT(inherited); i++)
        if ((environment[count] = inherit(inherited[i])))
            count++;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, scontrol->output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, scontrol->output, STDERR_FILENO);
    int error =
        posix_spawnp(&scontrol->child, scontrol->program, &actions, NULL,
                     (char *[]){"scontrol", verb, object, scontrol->job, NULL}, environment);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static bool start(rp_scontrol *scontrol, char *verb, char *object)
{
    uint32_t nonce = 0;
    (void)!getrandom(&nonce, sizeof nonce, 0);
    RP_FORMAT(scontrol->mark, "@%08" PRIx32 "@", nonce);
    scontrol->output = memfd_create("scontrol", MFD_CLOEXEC);
    int error = scontrol->output < 0 ? errno : spawn(scontrol, verb, object);
    if (error) {
        RP_FORMAT(scontrol->problem, "cannot run %s: %s", scontrol->program, strerror(error));
        close(scontrol->output);
        scontrol->child = 0;
        return false;
    }
    scontrol->deadline_ms = rp_now_ms() + TIMEOUT_MS;
    return true;
}

bool rp_scontrol_query(rp_scontrol *scontrol)
{
    scontrol->asking = true;
    return start(scontrol, "show", "job");
}

bool rp_scontrol_requeue(rp_scontrol *scontrol)
{
    /* Without "Incomplete" this would also revive a job that has just been cancelled. */
    scontrol->asking = false;
    return start(scontrol, "requeue", "Incomplete");
}

int64_t rp_scontrol_expire(rp_scontrol *scontrol, int64_t now_ms)
{
    if (now_ms >= scontrol->deadline_ms) {
        kill(scontrol->child, SIGKILL);
        scontrol->deadline_ms = RP_NEVER;
    }
    return scontrol->deadline_ms;
}

static void note_problem(rp_scontrol *scontrol, int status, const char *output)
{
    if (WIFSIGNALED(status))
        RP_COPY(scontrol->problem, "scontrol gave no answer");
    else
        RP_FORMAT(scontrol->problem, "scontrol says \"%.*s\"", (int)strcspn(output, "\n"), output);
}

bool rp_scontrol_finish(rp_scontrol *scontrol, int status, rp_facts *facts)
{
    char output[OUTPUT_MAX];
    ssize_t length = pread(scontrol->output, output, sizeof output - 1, 0);
    output[length > 0 ? length : 0] = '\0';
    close(scontrol->output);
    scontrol->child = 0;
    scontrol->deadline_ms = RP_NEVER;

    /* Warnings about the configuration may come before the record. */
    const char *record = strstr(output, "JobId=");
    if (status ||
        (scontrol->asking &&
         !(record && rp_facts_parse(record, scontrol->mark, rp_now_ms() - rp_wall_ms(), facts)))) {
        note_problem(scontrol, status, output);
        return false;
    }
    if (scontrol->asking && facts->leader != RP_NONE)
        RP_FORMAT(scontrol->job, "%" PRId64, facts->leader);
    /* The script may have cleared the array's variables. Our own record comes first. */
    if (scontrol->asking && facts->array_task != RP_NONE && !strchr(scontrol->job, '_'))
        RP_APPEND(scontrol->job, "_%" PRId64, facts->array_task);
    return true;
}
