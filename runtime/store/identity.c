#include "store/identity.h"

#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/text.h"
#include "journal/journal.h"

static void locate_self(rp_identity *self)
{
    rp_boot boot = rp_boot_id();
    rp_process us = rp_own_process();
    struct stat space;
    self->pid = getpid();
    /* A /proc that knows us by another number belongs to another namespace. */
    if (*boot.text && !stat("/proc/self/ns/pid", &space) && us.pid == self->pid) {
        RP_FORMAT(self->pid_space, "%s/%llu", boot.text, (unsigned long long)space.st_ino);
        self->started = us.birth;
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
    rp_process found = rp_process_of((pid_t)who->pid);
    /* A process whose first thread has left looks like a zombie while the others run on. */
    return found.pid && (found.birth != who->started || (found.state == 'Z' && found.threads <= 1));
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
