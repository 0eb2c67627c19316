#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "doctor/doctor.h"
#include "settings/quantity.h"

#define POLL_US 2000

static void be_child(char *const *command, void (*body)(void), int output)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    if (body) {
        body();
        _exit(fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    execvp(*command, command);
    dprintf(output, "cannot run %s: %m", *command);
    _exit(RP_EXIT_NOT_FOUND);
}

/* One that is stuck in a driver may never die, so it is not waited for. */
static bool await_child(pid_t child, int64_t timeout_ms, int *status)
{
    for (int64_t end_ms = rp_now_ms() + timeout_ms; rp_now_ms() < end_ms; usleep(POLL_US))
        if (waitpid(child, status, WNOHANG))
            return true;
    kill(child, SIGKILL);
    return false;
}

static char *read_output(int output)
{
    off_t size = lseek(output, 0, SEEK_END);
    char *text = size < 0 ? NULL : calloc(size + 1, 1);
    if (text)
        (void)!pread(output, text, size, 0);
    return text;
}

static void quote_failure(const char *name, char *text)
{
    char joined[RP_ERROR_MAX] = "";
    for (const char *line; (line = strsep(&text, "\n"));)
        if (*line)
            RP_APPEND(joined, "%s%s", *joined ? "; " : "", line);
    if (*joined)
        rp_set_error("%.500s", joined);
    else
        rp_set_error("%s failed", name);
}

static char *ask(char *const *command, void (*body)(void), int64_t timeout_ms)
{
    signal(SIGCHLD, SIG_DFL);
    int output = memfd_create("answer", MFD_CLOEXEC), status = 0;
    pid_t child = output < 0 ? -1 : fork();
    if (!child)
        be_child(command, body, output);
    char *text = NULL;
    if (child > 0 && !await_child(child, timeout_ms, &status)) {
        rp_set_error("%s gave no answer within %s", *command, rp_show_duration(timeout_ms).text);
    } else if (child < 0 || !(text = read_output(output))) {
        rp_set_system_error("cannot run %s", *command);
    } else if (status) {
        quote_failure(*command, text);
        free(text);
        text = NULL;
    }
    if (output >= 0)
        close(output);
    return text;
}

char *rp_ask_program(char *const *command, int64_t timeout_ms)
{
    return ask(command, NULL, timeout_ms);
}

char *rp_ask_function(const char *name, void (*body)(void), int64_t timeout_ms)
{
    return ask((char *[]){(char *)name, NULL}, body, timeout_ms);
}
