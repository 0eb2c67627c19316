/* What an owner does with its epoch once it has one. */
#include "store/owner.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "store/trash.h"

/* The token matters if the user has deleted the directory, and a new run has counted from 1. */
reprieve_status rp_owner_check(const rp_owner *owner)
{
    json_t *content;
    struct stat info;
    reprieve_status status =
        rp_read_object(rp_join(owner->folder.text, RP_OWNER_FILE).text, &content, &info);
    if (status == REPRIEVE_ERR_SYSTEM && errno != ESTALE)
        return status;
    rp_identity who;
    bool ours = !status && rp_identity_decode(content, &who) && who.token == owner->self.token;
    json_decref(content);
    if (ours)
        return REPRIEVE_OK;
    return rp_fail(REPRIEVE_ERR_OWNED,
                   "another run has taken over %s, or it was deleted, so this run can save no "
                   "more; give each run its own directory",
                   owner->directory);
}

reprieve_status rp_owner_explain(const rp_owner *owner, reprieve_status status)
{
    if (!status)
        return status;
    char cause[RP_ERROR_MAX];
    RP_COPY(cause, rp_error());
    if (rp_owner_check(owner) == REPRIEVE_ERR_OWNED)
        return REPRIEVE_ERR_OWNED;
    return rp_fail(status, "%s", cause);
}

reprieve_status rp_owner_beat(rp_owner *owner)
{
    rp_path path = rp_join(owner->folder.text, RP_OWNER_FILE);
    reprieve_status status = rp_owner_check(owner);
    if (!status && utimensat(AT_FDCWD, path.text, NULL, 0))
        status = rp_owner_explain(owner, rp_fail_errno("cannot touch %s", path.text));
    return status;
}

void rp_owner_release(rp_owner *owner)
{
    if (!owner)
        return;
    /* Callers release on their way out of a failure, whose message must survive. */
    char cause[RP_ERROR_MAX];
    RP_COPY(cause, rp_error());
    if (!rp_owner_check(owner)) {
        rp_trash_add_all(owner, owner->folder.text, RP_STAGING_PREFIX);
        rp_trash_empty(owner);
        rename(rp_join(owner->folder.text, RP_OWNER_FILE).text,
               rp_join(owner->folder.text, RP_RELEASED_FILE).text);
    }
    rp_catalog_free(&owner->catalog);
    free(owner);
    rp_set_error("%s", cause);
}

uint64_t rp_owner_epoch(const rp_owner *owner)
{
    return owner->epoch;
}

reprieve_status rp_owner_publish(rp_owner *owner, const char *path, const json_t *content,
                                 mode_t mode)
{
    reprieve_status status = rp_owner_check(owner);
    if (status)
        return status;
    rp_path draft = rp_join(owner->folder.text, "draft");
    unlink(draft.text);
    status = rp_write_json(draft.text, content, mode, false);
    if (!status && rename(draft.text, path))
        status = rp_fail_errno("cannot write %s", path);
    return rp_owner_explain(owner, status);
}
