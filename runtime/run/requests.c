#include "run/requests.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/reason.h"
#include "base/text.h"
#include "journal/journal.h"
#include "settings/quantity.h"

/* A request's file is REASON-STAGE-ID. */
#define WAITING "waiting"
#define TAKEN "taken"
#define ANSWERED "answered"

#define ANSWER_POLL_MS 20

static void path_of(char path[PATH_MAX], const char *folder, uint32_t reason, const char *stage,
                    const char *id)
{
    rp_format(path, PATH_MAX, "%s/%s-%s-%s", folder, rp_name_reasons(reason).text, stage, id);
}

/* Moves every request at one stage on to the next, with `answer` as its content if one is given. */
static bool advance_all(const char *folder, uint32_t reason, const char *from, const char *to,
                        rp_owner *owner, const json_t *answer)
{
    char prefix[32];
    RP_FORMAT(prefix, "%s-%s-", rp_name_reasons(reason).text, from);
    bool any = false;
    DIR *listing = opendir(folder);
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!rp_starts_with(entry->d_name, prefix))
            continue;
        char next[PATH_MAX];
        path_of(next, folder, reason, to, entry->d_name + strlen(prefix));
        if (answer) {
            rp_owner_publish(owner, next, answer, 0666);
            unlinkat(dirfd(listing), entry->d_name, 0);
        } else {
            any |= !renameat(dirfd(listing), entry->d_name, AT_FDCWD, next);
        }
    }
    if (listing)
        closedir(listing);
    return any;
}

bool rp_requests_take(const char *directory, const rp_owner *owner, uint32_t reason)
{
    char folder[PATH_MAX];
    rp_epoch_path(folder, directory, rp_owner_epoch(owner));
    return advance_all(folder, reason, WAITING, TAKEN, NULL, NULL);
}

void rp_requests_answer(const char *directory, rp_owner *owner, uint32_t reason,
                        reprieve_status status, const char *answer)
{
    char folder[PATH_MAX];
    rp_epoch_path(folder, directory, rp_owner_epoch(owner));
    json_t *content = json_pack("{siso}", "status", status, "text", rp_json_text(answer));
    if (content)
        advance_all(folder, reason, TAKEN, ANSWERED, owner, content);
    json_decref(content);
}

static bool take_answer(const char *path, reprieve_status *status, char answer[RP_ANSWER_MAX])
{
    json_t *content = json_load_file(path, 0, NULL);
    int number;
    const char *text;
    bool answered = !json_unpack(content, "{siss}", "status", &number, "text", &text);
    if (answered) {
        rp_format(answer, RP_ANSWER_MAX, "%s", text);
        *status = number < 0 ? rp_fail(number, "%s", text) : REPRIEVE_OK;
        unlink(path);
    }
    json_decref(content);
    return answered;
}

reprieve_status rp_request(const char *directory, uint32_t reason, int64_t timeout_ms,
                           char answer[RP_ANSWER_MAX])
{
    if (strlen(directory) >= RP_DIRECTORY_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "the path is too long: %.80s...", directory);
    if (access(directory, R_OK | X_OK))
        return rp_fail_errno("cannot open \"%s\"", directory);
    uint64_t epoch = rp_epoch_newest(directory);
    if (!epoch || !rp_epoch_is_held(directory, epoch))
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "no run is open in \"%s\"; give the directory of a running job (to end one "
                       "that is queued, use scancel)",
                       directory);

    char folder[PATH_MAX];
    char id[48];
    char request[PATH_MAX];
    char reply[PATH_MAX];
    rp_epoch_path(folder, directory, epoch);
    RP_FORMAT(id, "%" PRId64 "-%d", rp_wall_ms(), getpid());
    path_of(request, folder, reason, WAITING, id);
    path_of(reply, folder, reason, ANSWERED, id);
    int file = open(request, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0)
        return rp_fail_errno("cannot leave a request in \"%s\"", directory);
    close(file);

    for (int64_t deadline_ms = rp_now_ms() + timeout_ms; rp_now_ms() < deadline_ms;) {
        /* A run answers before it lets go, so look in the opposite order. */
        bool held = rp_epoch_is_held(directory, epoch);
        reprieve_status status;
        if (take_answer(reply, &status, answer))
            return status;
        if (!held)
            return rp_fail(REPRIEVE_ERR_PEER,
                           "the run ended before it could answer; see its output");
        usleep(ANSWER_POLL_MS * 1000);
    }
    return rp_fail(
        REPRIEVE_ERR_PEER,
        "no answer within %s; the request stands, and a run that is alive will act on it "
        "at its next step",
        rp_show_duration(timeout_ms).text);
}
