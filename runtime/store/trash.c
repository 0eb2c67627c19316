#include "store/trash.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

/* Followed by the commit's number of ranks and its name. */
#define PRUNED_PREFIX "pruned-"
/* Followed by the name that a commit is being set aside under. */
#define ASIDE_PREFIX "aside-"
#define RANKS_MAX (1 << 24)
/* A deposed run may still be adding files to a folder that we are emptying. */
#define PASSES_MAX 8

static rp_path bin_path(const rp_owner *owner, uint64_t number)
{
    char name[32];
    RP_FORMAT(name, "trash-%" PRIu64, number);
    return rp_join(owner->folder.text, name);
}

reprieve_status rp_trash_add(rp_owner *owner, const char *path)
{
    if (rename(path, bin_path(owner, owner->trash_added++).text) && errno != ENOENT)
        return rp_fail_errno("cannot remove %s", path);
    return REPRIEVE_OK;
}

reprieve_status rp_trash_add_all(rp_owner *owner, const char *folder, const char *prefix)
{
    DIR *entries = opendir(folder);
    reprieve_status status = REPRIEVE_OK;
    for (const char *name; !status && (name = rp_next_name(entries));)
        if (rp_after(name, prefix))
            status = rp_trash_add(owner, rp_join(folder, name).text);
    if (!status && errno)
        status = rp_fail_errno("cannot list %s", folder);
    rp_close_folder(entries);
    return status;
}

/* Folders inside are moved out before they are touched. Through a path that it had already looked
 * up, a deposed run could otherwise commit a save that we have half deleted. */
static void empty_bin(rp_owner *owner, const char *bin)
{
    DIR *entries = opendir(bin);
    for (const char *name; (name = rp_next_name(entries));) {
        rp_path path = rp_join(bin, name);
        struct stat info;
        if (rp_after(name, PRUNED_PREFIX) || rp_after(name, ASIDE_PREFIX))
            rename(path.text, rp_join(owner->folder.text, name).text);
        else if (!lstat(path.text, &info) && S_ISDIR(info.st_mode))
            rp_trash_add(owner, path.text);
        else
            unlink(path.text);
    }
    rp_close_folder(entries);
}

void rp_trash_empty(rp_owner *owner)
{
    for (; owner->trash_emptied < owner->trash_added; owner->trash_emptied++) {
        rp_path bin = bin_path(owner, owner->trash_emptied);
        for (int pass = 0; pass < PASSES_MAX; pass++) {
            empty_bin(owner, bin.text);
            if (!remove(bin.text) || errno == ENOENT)
                break;
        }
    }
}

static reprieve_status take_commit(const rp_owner *owner, const char *prefix, const char *name)
{
    rp_path from = rp_join(owner->directory, name);
    rp_path to = rp_join(owner->folder.text, prefix);
    RP_APPEND(to.text, "%s", name);
    if (!rename(from.text, to.text))
        return REPRIEVE_OK;
    return errno == ENOENT ? rp_owner_check(owner) : rp_fail_errno("cannot move %s", from.text);
}

reprieve_status rp_trash_add_commit(rp_owner *owner, const rp_commit *commit)
{
    char prefix[32];
    RP_FORMAT(prefix, PRUNED_PREFIX "%" PRIu32 "-", commit->manifest.ranks);
    return take_commit(owner, prefix, commit->name);
}

reprieve_status rp_trash_set_aside(rp_owner *owner, const char *name, const char *mark)
{
    char prefix[32];
    RP_FORMAT(prefix, ASIDE_PREFIX "%s-", mark);
    reprieve_status status = take_commit(owner, prefix, name);
    return status ? status : rp_trash_empty_commits(owner);
}

/* Renames `from` into the run directory, under a name that is numbered if it is taken. */
static reprieve_status give_back(const rp_owner *owner, const char *from, const char *name,
                                 const char *prefix)
{
    rp_path to;
    struct stat info;
    unsigned repeat = 1;
    do {
        RP_FORMAT(to.text, "%s/%s%s", owner->directory, prefix, name);
        if (repeat > 1)
            RP_APPEND(to.text, ".%u", repeat);
    } while (!lstat(to.text, &info) && ++repeat);
    return rename(from, to.text) ? rp_fail_errno("cannot rename %s", from) : REPRIEVE_OK;
}

static bool remove_file(const char *folder, const char *name)
{
    return !unlink(rp_join(folder, name).text) || errno == ENOENT || errno == EISDIR;
}

static reprieve_status delete_commit(const rp_owner *owner, const char *folder,
                                     const char *ranks_and_name)
{
    char *dash;
    unsigned long ranks = strtoul(ranks_and_name, &dash, 10);
    bool removed = remove_file(folder, RP_MANIFEST_FILE);
    for (uint32_t rank = 0; removed && rank < ranks && rank < RANKS_MAX; rank++)
        removed = remove_file(folder, rp_shard_name(rank).text);
    if (removed && !rmdir(folder))
        return REPRIEVE_OK;
    if (removed && (errno == ENOTEMPTY || errno == EEXIST) && *dash)
        return give_back(owner, folder, dash + 1, "kept-");
    return rp_fail_errno("cannot remove %s", folder);
}

reprieve_status rp_trash_empty_commits(rp_owner *owner)
{
    DIR *entries = opendir(owner->folder.text);
    reprieve_status status = REPRIEVE_OK;
    bool synced = false;
    for (const char *name; (name = rp_next_name(entries));) {
        rp_path path = rp_join(owner->folder.text, name);
        const char *aside = rp_after(name, ASIDE_PREFIX);
        if (aside && give_back(owner, path.text, aside, ""))
            status = REPRIEVE_ERR_SYSTEM;
        const char *rest = rp_after(name, PRUNED_PREFIX);
        if (!rest)
            continue;
        /* Else a power cut could bring the folder back under its name, without its files. */
        synced = synced || !rp_sync_folder(owner->directory);
        if (!synced || delete_commit(owner, path.text, rest))
            status = REPRIEVE_ERR_SYSTEM;
    }
    rp_close_folder(entries);
    return status;
}
