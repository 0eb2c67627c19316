#include "store/commit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"
#include "store/keep.h"
#include "store/manifest.h"
#include "store/trash.h"

static const rp_commit *newest_whole(const rp_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        if (!catalog->commits[i].damage)
            return &catalog->commits[i];
    return NULL;
}

/* Brings the owner's catalog, and what follows from it, up to date. */
static reprieve_status survey(rp_owner *owner)
{
    reprieve_status status = rp_catalog_refresh(owner->directory, &owner->catalog);
    if (status)
        return status;
    const rp_commit *newest = newest_whole(&owner->catalog);
    if (newest && newest->manifest.sequence > owner->sequence) {
        owner->sequence = newest->manifest.sequence;
        owner->earlier_run_ms = newest->manifest.run_ms;
    }
    owner->surveyed = true;
    return REPRIEVE_OK;
}

/* The link is a convenience that nothing of ours reads, so a failure here fails nothing else. */
void rp_mend_latest(rp_owner *owner, const char *name)
{
    if (!name) {
        if (survey(owner))
            return;
        const rp_commit *newest = newest_whole(&owner->catalog);
        name = newest ? newest->name : "";
    }
    rp_path link = rp_join(owner->directory, "latest");
    char target[RP_COMMIT_NAME_MAX] = "";
    bool exists = readlink(link.text, target, sizeof target - 1) >= 0 || errno != ENOENT;
    bool users_own = exists && !rp_after(target, "step-");
    if (users_own || !strcmp(target, name))
        return;

    rp_path draft = rp_join(owner->folder.text, "latest");
    unlink(draft.text);
    if (!*name)
        rename(link.text, draft.text);
    else if (!symlink(name, draft.text))
        rename(draft.text, link.text);
}

static reprieve_status choose_name(const rp_owner *owner, uint64_t step,
                                   char name[RP_COMMIT_NAME_MAX])
{
    struct stat info;
    uint32_t repeat = 1;
    do
        rp_commit_name(name, step, repeat);
    while (!lstat(rp_join(owner->directory, name).text, &info) && ++repeat);
    return errno == ENOENT ? REPRIEVE_OK : rp_fail_errno("cannot look in %s", owner->directory);
}

static reprieve_status commit(rp_owner *owner, const char *staging, rp_manifest *manifest,
                              char name[RP_COMMIT_NAME_MAX])
{
    reprieve_status status = rp_owner_check(owner);
    if (status || (!owner->surveyed && (status = survey(owner))) ||
        (status = choose_name(owner, manifest->step, name)))
        return status;
    manifest->sequence = ++owner->sequence;
    manifest->time_ms = rp_wall_ms();
    manifest->run_ms = owner->earlier_run_ms + (rp_now_ms() - owner->claimed_ms);
    if ((status = rp_manifest_write(staging, name, manifest)) || (status = rp_sync_folder(staging)))
        return status;

    rp_path folder = rp_join(owner->directory, name);
    if (rename(staging, folder.text))
        return rp_fail_errno("cannot create %s", folder.text);
    rp_mend_latest(owner, name);
    /* The run directory itself may be new. We need not be allowed to read its parent. */
    if (manifest->sequence == 1)
        rp_sync_folder(rp_join(owner->directory, "..").text);
    return rp_sync_folder(owner->directory);
}

reprieve_status rp_commit_staged(rp_owner *owner, uint32_t serial, rp_manifest *manifest,
                                 char name[RP_COMMIT_NAME_MAX])
{
    char staging[PATH_MAX];
    rp_staging_path(staging, owner->directory, owner->epoch, manifest->step, serial);
    reprieve_status status = commit(owner, staging, manifest, name);
    if (!status && !*manifest->tag)
        owner->durable = manifest->sequence;
    return rp_owner_explain(owner, status);
}

void rp_discard_staged(rp_owner *owner, uint64_t step, uint32_t serial)
{
    char staging[PATH_MAX];
    rp_staging_path(staging, owner->directory, owner->epoch, step, serial);
    if (!rp_owner_check(owner) && !rp_trash_add(owner, staging))
        rp_trash_empty(owner);
}

reprieve_status rp_set_aside(rp_owner *owner, const char *name)
{
    reprieve_status status = rp_owner_check(owner);
    if (!status)
        status = rp_trash_set_aside(owner, name, RP_ASIDE_DAMAGED);
    if (!status)
        rp_mend_latest(owner, NULL);
    return rp_owner_explain(owner, status);
}

static reprieve_status remove_unwanted(rp_owner *owner, const rp_value *keep)
{
    const rp_catalog *catalog = &owner->catalog;
    bool *unwanted = calloc(catalog->count + 1, sizeof *unwanted);
    if (!unwanted)
        return rp_fail_memory();
    rp_choose_unwanted(catalog, keep, unwanted);

    /* A run that was killed may have left its last commit visible, yet not durable. */
    reprieve_status status = owner->durable ? REPRIEVE_OK : rp_sync_folder(owner->directory);
    for (size_t i = 0; i < catalog->count; i++)
        if (status || catalog->commits[i].manifest.sequence == owner->durable)
            unwanted[i] = false;
    /* One that cannot be removed must not make the others pile up. */
    for (size_t i = 0; i < catalog->count; i++)
        if (unwanted[i] && rp_trash_add_commit(owner, &catalog->commits[i]))
            status = REPRIEVE_ERR_SYSTEM;
    free(unwanted);
    reprieve_status emptied = rp_trash_empty_commits(owner);
    return status ? status : emptied;
}

reprieve_status rp_prune(rp_owner *owner, const rp_value *keep)
{
    reprieve_status status = rp_owner_check(owner);
    if (status || keep->form == RP_ALL || (status = survey(owner)))
        return status;
    return rp_owner_explain(owner, remove_unwanted(owner, keep));
}
