#include "store/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

static reprieve_status refuse_taken(const rp_output *output)
{
    return rp_fail(REPRIEVE_ERR_USAGE, "%s exists; choose another name, or add --force",
                   output->path);
}

static rp_file_name link_to_self(const rp_output *output)
{
    rp_file_name link;
    RP_FORMAT(link.text, "/proc/self/fd/%d", output->fd);
    return link;
}

reprieve_status rp_output_open(rp_output *output, const char *path, bool replace)
{
    *output = (rp_output){.fd = -1, .path = path, .replace = replace};
    struct stat info;
    if (!lstat(path, &info)) {
        if (!S_ISREG(info.st_mode))
            return rp_fail(REPRIEVE_ERR_USAGE, "%s is not a plain file; choose another name", path);
        if (!replace)
            return refuse_taken(output);
    } else if (errno != ENOENT || !*path) {
        return rp_fail_errno("cannot create %s", path);
    }
    rp_path copy;
    RP_COPY(copy.text, path);
    RP_COPY(output->folder.text, dirname(copy.text));
    RP_FORMAT(output->draft.text, "%s/.reprieve-partial-%" PRId64 "-%d", output->folder.text,
              rp_wall_ms(), getpid());

    output->fd = open(output->folder.text, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (output->fd >= 0 && !access(link_to_self(output).text, F_OK))
        return REPRIEVE_OK;
    rp_output_close(output);
    output->fd = open(output->draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    output->has_draft = output->fd >= 0;
    return output->has_draft ? REPRIEVE_OK : rp_fail_errno("cannot create %s", path);
}

static bool link_as(const rp_output *output, const char *path)
{
    return !linkat(AT_FDCWD, link_to_self(output).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

static bool give_name(rp_output *output)
{
    const char *draft = output->draft.text;
    if (output->replace) {
        output->has_draft = output->has_draft || link_as(output, draft);
        return output->has_draft && !rename(draft, output->path);
    }
    if (!output->has_draft)
        return link_as(output, output->path);
    /* NFS has only the first of these, and some file systems only the second. */
    return !link(draft, output->path) ||
           (errno != EEXIST &&
            !renameat2(AT_FDCWD, draft, AT_FDCWD, output->path, RENAME_NOREPLACE));
}

reprieve_status rp_output_publish(rp_output *output)
{
    if (fdatasync(output->fd))
        return rp_fail_errno("cannot write %s", output->path);
    if (!give_name(output))
        return errno == EEXIST ? refuse_taken(output)
                               : rp_fail_errno("cannot create %s", output->path);
    /* The file is whole either way, and we need not be allowed to read its folder. */
    rp_sync_folder(output->folder.text);
    return REPRIEVE_OK;
}

void rp_output_close(rp_output *output)
{
    if (output->fd >= 0)
        close(output->fd);
    if (output->has_draft)
        unlink(output->draft.text);
    output->fd = -1;
    output->has_draft = false;
}
