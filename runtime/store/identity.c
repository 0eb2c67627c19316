#include "store/identity.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "journal/journal.h"

typedef struct {
    long long pid;
    char state;
    long threads;
    long long started;
} process;

static bool read_text(const char *path, char *text, size_t size)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    size_t length = fread(text, 1, size - 1, file);
    text[length] = '\0';
    fclose(file);
    return length;
}

static bool read_process(const char *path, process *found)
{
    char text[1024];
    const char *after_name = read_text(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!after_name)
        return false;
    found->pid = strtoll(text, NULL, 10);
    return sscanf(after_name,
                  ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %ld %*s "
                  "%lld",
                  &found->state, &found->threads, &found->started) == 3;
}

static void locate_self(rp_identity *self)
{
    char boot[37];
    struct stat space;
    process us;
    self->pid = getpid();
    /* A /proc that knows us by another number belongs to another namespace. */
    if (read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot) &&
        !stat("/proc/self/ns/pid", &space) && read_process("/proc/self/stat", &us) &&
        us.pid == self->pid) {
        RP_FORMAT(self->pid_space, "%s/%llu", boot, (unsigned long long)space.st_ino);
        self->started = us.started;
    }
}

rp_identity rp_identity_of_self(const rp_job *job)
{
    rp_identity self = {.token = rp_wall_ms(), .job = job->id, .restarts = job->restarts};
    (void)!getrandom(&self.token, sizeof self.token, GRND_NONBLOCK);
    self.token &= INT64_MAX;
    RP_COPY(self.node, job->node);
    locate_self(&self);
    return self;
}

bool rp_identity_is_dead(const rp_identity *who)
{
    rp_identity self = {0};
    locate_self(&self);
    if (!*self.pid_space || strcmp(self.pid_space, who->pid_space) != 0)
        return false;
    if (kill((pid_t)who->pid, 0) && errno == ESRCH)
        return true;
    char path[48];
    RP_FORMAT(path, "/proc/%lld/stat", (long long)who->pid);
    process found;
    /* A process whose first thread has left looks like a zombie while the others run on. */
    return read_process(path, &found) &&
           (found.started != who->started || (found.state == 'Z' && found.threads <= 1));
}

json_t *rp_identity_encode(const rp_identity *who)
{
    return json_pack("{sI sI sI sI sI so ss}", "token", who->token, "job", who->job, "restarts",
                     who->restarts, "pid", who->pid, "started", who->started, "node",
                     rp_json_text(who->node), "pid_space", who->pid_space);
}

bool rp_identity_decode(json_t *content, rp_identity *who)
{
    const char *node;
    const char *pid_space;
    return !json_unpack(content, "{sI sI sI sI sI ss ss}", "token", &who->token, "job", &who->job,
                        "restarts", &who->restarts, "pid", &who->pid, "started", &who->started,
                        "node", &node, "pid_space", &pid_space) &&
           who->pid > 0 && who->pid <= INT32_MAX && RP_COPY(who->node, node) &&
           RP_COPY(who->pid_space, pid_space);
}
