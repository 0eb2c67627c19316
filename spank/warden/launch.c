#include "warden/launch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "wire/wire.h"

/* torchrun kills its workers 30 s after a SIGTERM, even in the middle of a save. */
#define TORCHRUN_PATIENCE_S "600"

typedef struct {
    char text[16];
} decimal;

static decimal in_decimal(int number)
{
    decimal digits;
    RP_FORMAT(digits.text, "%d", number);
    return digits;
}

/* The task is to find one end of `pair` where its PMI socket was. All are -1 for no relay. */
typedef struct {
    int slurm;
    int pair[2];
} pmi_detour;

/* A job that an MPI rank submits inherits PMI_FD, which may then name a socket of slurmstepd's. */
static bool is_stream_for_task(int fd)
{
    int type;
    return fd > STDERR_FILENO && !fcntl(fd, F_GETFD) &&
           !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) &&
           type == SOCK_STREAM;
}

static pmi_detour plan_detour(const rp_launch_plan *plan)
{
    pmi_detour detour;
    int64_t fd;
    if (plan->dormant || !rp_parse_count(plan->pmi_fd, &fd) || fd > INT_MAX ||
        !is_stream_for_task((int)fd) || socketpair(AF_UNIX, SOCK_STREAM, 0, detour.pair))
        return (pmi_detour){-1, {-1, -1}};
    detour.slurm = (int)fd;
    return detour;
}

static void become_task(const rp_launch_plan *plan, int gate, const char *socket)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char go;
    if (TEMP_FAILURE_RETRY(read(gate, &go, 1)) != 1)
        _exit(EXIT_FAILURE);

    plan->export(plan->context, RP_WARDEN_VARIABLE, socket, true);
    plan->export(plan->context, "SLURM_TASK_PID", in_decimal(getpid()).text, true);
    if (plan->script_of)
        plan->export(plan->context, RP_BATCH_VARIABLE, socket, true);
    if (plan->dormant)
        return;
    plan->export(plan->context, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", TORCHRUN_PATIENCE_S, false);
    if (plan->script_of)
        plan->export(plan->context, RP_GREETED_VARIABLE, plan->script_of, true);
}

/* Returns only on failure, with the task ended. */
static reprieve_status become_warden(const rp_launch_plan *plan, pid_t task, int gate,
                                     const pmi_detour *detour, const char *socket)
{
    char settings[RP_SETTINGS_TEXT_MAX];
    rp_settings_encode(plan->settings, settings);
    if (plan->script_of)
        setpgid(task, task);
    fcntl(gate, F_SETFD, 0);
    execle(plan->warden, "reprieve", "warden", in_decimal(task).text, in_decimal(gate).text,
           in_decimal(detour->pair[1]).text, in_decimal(detour->slurm).text, socket, plan->scontrol,
           plan->dormant ? "dormant" : "awake", settings, (char *)NULL, plan->environment);

    reprieve_status status = rp_fail_errno("cannot start the warden %s", plan->warden);
    kill(task, SIGKILL);
    waitpid(task, NULL, 0);
    return status;
}

/* A warden that is executed and then cannot load, as on a node that lacks one of its libraries,
 * takes the task with it. A job that has not asked for a warden must be spared that. */
static bool warden_loads(const rp_launch_plan *plan)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t trial;
    int status = 0;
    int error = posix_spawn(&trial, plan->warden, &actions, NULL,
                            (char *[]){"reprieve", "--version", NULL}, plan->environment);
    posix_spawn_file_actions_destroy(&actions);
    if (!error)
        TEMP_FAILURE_RETRY(waitpid(trial, &status, 0));
    return !error && !status;
}

reprieve_status rp_launch_warden(const rp_launch_plan *plan)
{
    if (plan->dormant && !warden_loads(plan))
        return rp_fail(REPRIEVE_ERR_SETTING, "the warden %s does not start", plan->warden);

    /* Anyone may take any name, so ours must not be foreseeable. */
    uint64_t nonce;
    int gate[2];
    if (getrandom(&nonce, sizeof nonce, 0) < 0 || pipe2(gate, O_CLOEXEC))
        return rp_fail_errno("cannot prepare the warden");
    char socket[64];
    RP_FORMAT(socket, RP_WARDEN_SOCKET_PREFIX "%d-%" PRIx64, getpid(), nonce);

    /* The warden reads its signals, and none may kill it before it does. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);

    reprieve_status status = REPRIEVE_OK;
    pmi_detour detour = plan_detour(plan);
    pid_t task = fork();
    if (task < 0)
        status = rp_fail_errno("cannot fork the warden");
    else if (task)
        status = become_warden(plan, task, gate[1], &detour, socket);
    close(gate[1]);
    if (detour.slurm >= 0) {
        if (!task)
            dup2(detour.pair[0], detour.slurm);
        close(detour.pair[0]);
        close(detour.pair[1]);
    }
    if (!task)
        become_task(plan, gate[0], socket);
    close(gate[0]);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status;
}
