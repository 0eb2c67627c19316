#include "store/redirect.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"

static bool read_if_drill(const rp_process *process, void *context)
{
    rp_path *scratch = context;
    char link[48];
    RP_FORMAT(link, "/proc/%d/fd/%d", process->pid, RP_DRILL_FD);
    return !strcmp(process->name, RP_DRILL_NAME) &&
           readlink(link, scratch->text, sizeof scratch->text - 1) > 0;
}

rp_path rp_drill_scratch(void)
{
    rp_path scratch = {""};
    const char *given = getenv(RP_DRILL_VARIABLE);
    RP_COPY(scratch.text, given ? given : "");
    if (!*scratch.text)
        rp_search_ancestors(read_if_drill, &scratch);
    return scratch;
}

/* As realpath(), for a path that need not exist. Empty on failure. */
static rp_path resolve(const char *path)
{
    rp_path done = {""}, rest, real;
    if (!RP_COPY(rest.text, path) || (*path != '/' && !getcwd(done.text, sizeof done.text)))
        return (rp_path){""};
    for (char *at = rest.text, *name; (name = strsep(&at, "/"));) {
        char *slash = strrchr(done.text, '/');
        if (!strcmp(name, "..") && slash)
            *slash = '\0';
        if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
            continue;
        if (!RP_APPEND(done.text, "/%s", name))
            return (rp_path){""};
        if (realpath(done.text, real.text))
            done = real;
    }
    return *done.text ? done : (rp_path){"/"};
}

static rp_path twin_of(const rp_path *scratch, const char *directory)
{
    rp_path real = resolve(directory);
    const char *rest = rp_after(real.text, rp_join(scratch->text, RP_DRILL_TWINS).text);
    if (!*real.text || (rest && *rest == '/'))
        return real;
    rp_path twin;
    bool fits = RP_FORMAT(twin.text, "%s/" RP_DRILL_TWINS "%s", scratch->text, real.text);
    return fits ? twin : (rp_path){""};
}

rp_path rp_redirect(const char *directory)
{
    rp_path scratch = rp_drill_scratch(), same;
    if (*scratch.text)
        return twin_of(&scratch, directory);
    return RP_COPY(same.text, directory) ? same : (rp_path){""};
}

static bool holds_run(const rp_path *twin)
{
    return *twin->text && !access(rp_join(twin->text, "journal").text, F_OK);
}

const char *reprieve_locate(const char *path)
{
    static _Thread_local rp_path twin;
    rp_path scratch = rp_drill_scratch(), folder;
    if (!path || !*scratch.text || !RP_COPY(folder.text, path))
        return path;
    rp_path whole = twin_of(&scratch, path);
    if (holds_run(&whole)) {
        twin = whole;
        return twin.text;
    }

    /* One of its checkpoints, whose name must not be resolved among the real ones. */
    for (size_t length = strlen(folder.text); length > 1 && folder.text[length - 1] == '/';)
        folder.text[--length] = '\0';
    char *slash = strrchr(folder.text, '/');
    const char *name = slash ? slash + 1 : folder.text;
    if (slash)
        *slash = '\0';
    rp_path parent = twin_of(&scratch, slash ? folder.text : ".");
    if (!holds_run(&parent) || (strcmp(name, "latest") != 0 && !rp_after(name, "step-")))
        return path;
    twin = rp_join(parent.text, name);
    return twin.text;
}

static reprieve_status take_orders(const rp_path *scratch, rp_settings *settings)
{
    json_t *orders;
    struct stat info;
    if (rp_read_object(rp_join(scratch->text, RP_DRILL_ORDERS).text, &orders, &info))
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "cannot reach the drill (%s); it runs on one node, and a container must "
                       "mount its scratch folder",
                       rp_error());
    const char *words = json_string_value(json_object_get(orders, "settings"));
    rp_settings_merge(settings, words ? words : "");
    json_decref(orders);
    return REPRIEVE_OK;
}

reprieve_status rp_redirect_run(char *directory, size_t size, rp_settings *settings)
{
    rp_path scratch = rp_drill_scratch();
    if (!*scratch.text)
        return REPRIEVE_OK;
    reprieve_status status = take_orders(&scratch, settings);
    if (status)
        return status;
    rp_path twin = twin_of(&scratch, directory);
    if (!*twin.text || !rp_format(directory, size, "%s", twin.text))
        return rp_fail(REPRIEVE_ERR_USAGE, "the run directory's path is too long for a drill");

    char entry[PATH_MAX + 16];
    RP_FORMAT(entry, "%d %s", getpid(), twin.text);
    int file = open(rp_join(scratch.text, RP_DRILL_OPENED).text, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0 || write(file, entry, strlen(entry) + 1) < 0)
        status = rp_fail_errno("cannot write to the drill's folder, %s", scratch.text);
    if (file >= 0)
        close(file);
    return status;
}
