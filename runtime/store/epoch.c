/* Looking at epochs, which needs no ownership. */
#include "store/epoch.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/text.h"

void rp_epoch_path(char path[PATH_MAX], const char *directory, uint64_t epoch)
{
    rp_format(path, PATH_MAX, "%s/" RP_PRIVATE_FOLDER "/" RP_EPOCH_PREFIX "%06" PRIu64, directory,
              epoch);
}

void rp_staging_path(char path[PATH_MAX], const char *directory, uint64_t epoch, uint64_t step,
                     uint32_t serial)
{
    rp_epoch_path(path, directory, epoch);
    rp_append(path, PATH_MAX, "/" RP_STAGING_PREFIX "%" PRIu64 "-%" PRIu32, step, serial);
}

uint64_t rp_epoch_number(const char *name)
{
    int64_t number = 0;
    rp_parse_count(rp_after(name, RP_EPOCH_PREFIX), &number);
    return number < INT64_MAX ? number : 0;
}

reprieve_status rp_epoch_find_newest(const char *directory, uint64_t *newest)
{
    rp_path path = rp_join(directory, RP_PRIVATE_FOLDER);
    DIR *folder = opendir(path.text);
    *newest = 0;
    for (const char *name; (name = rp_next_name(folder));)
        *newest = MAX(*newest, rp_epoch_number(name));
    rp_close_folder(folder);
    return errno ? rp_fail_errno("cannot list %s", path.text) : REPRIEVE_OK;
}

uint64_t rp_epoch_newest(const char *directory)
{
    uint64_t newest;
    rp_epoch_find_newest(directory, &newest);
    return newest;
}

/* False if the file surely does not exist. Opening it makes NFS fetch its current times. */
static bool read_holder(const char *folder, const char *name, rp_holder *holder)
{
    rp_path path = rp_join(folder, name);
    json_t *content;
    struct stat info = {0};
    reprieve_status status = rp_read_object(path.text, &content, &info);
    holder->known = !status && rp_identity_decode(content, &holder->who);
    json_decref(content);
    if (status && stat(path.text, &info) && (errno == ENOENT || errno == ENOTDIR))
        return false;
    holder->beat = info.st_mtim;
    return true;
}

rp_holder rp_epoch_holder(const char *directory, uint64_t epoch)
{
    char folder[PATH_MAX];
    rp_epoch_path(folder, directory, epoch);
    rp_holder holder = {0};
    if (read_holder(folder, RP_OWNER_FILE, &holder))
        holder.held = !holder.known || !rp_identity_is_dead(&holder.who);
    else
        read_holder(folder, RP_RELEASED_FILE, &holder);
    return holder;
}

bool rp_epoch_is_held(const char *directory, uint64_t epoch)
{
    return rp_epoch_holder(directory, epoch).held;
}
