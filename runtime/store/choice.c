#include "store/choice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "store/manifest.h"

bool rp_choice_is_open(rp_choice choice)
{
    return choice.step == REPRIEVE_NEWEST && !choice.tag;
}

bool rp_choice_allows(rp_choice choice, const rp_commit *commit)
{
    if (choice.step != REPRIEVE_NEWEST && rp_commit_step(commit) != (uint64_t)choice.step)
        return false;
    const char *tag = commit->manifest.tag;
    if (commit->damage || rp_choice_is_open(choice))
        return !*tag;
    return !choice.tag || (*tag && !strcmp(tag, choice.tag));
}

reprieve_status rp_choice_missing(rp_choice choice, const char *directory,
                                  const rp_catalog *catalog)
{
    char wish[128] = "";
    if (choice.step != REPRIEVE_NEWEST)
        RP_FORMAT(wish, " of step %" PRId64, choice.step);
    if (choice.tag)
        RP_APPEND(wish, " with the tag \"%.64s\"", choice.tag);
    char present[320] = "";
    size_t shown = 0;
    for (; shown < catalog->count && strlen(present) < sizeof present / 2; shown++) {
        const rp_commit *commit = &catalog->commits[shown];
        RP_APPEND(present, "%s%s", shown ? ", " : "; it has ", commit->name);
        if (*commit->manifest.tag)
            RP_APPEND(present, " (%s)", commit->manifest.tag);
    }
    if (shown < catalog->count)
        RP_APPEND(present, " and %zu more", catalog->count - shown);
    return rp_fail(REPRIEVE_ERR_MISMATCH, "%s has no checkpoint%s%s", directory,
                   *wish || !catalog->count ? wish : " without a tag", present);
}

static bool holds(const rp_path *folder, const char *name)
{
    return !access(rp_join(folder->text, name).text, F_OK);
}

bool rp_resolve_commit(const char *path, rp_path *folder)
{
    /* A second try, in case the link has moved and its old target was pruned meanwhile. */
    for (int tries = 0; tries < 2; tries++)
        if (realpath(path, folder->text) &&
            (holds(folder, RP_MANIFEST_FILE) || holds(folder, rp_shard_name(0).text)))
            return !holds(folder, "journal");
    return false;
}

bool rp_commit_is_gone(const char *folder, uint64_t sequence)
{
    char cause[RP_ERROR_MAX];
    RP_COPY(cause, rp_error());
    /* A later save at the same step may have taken the name. */
    rp_commit now = {0};
    bool replaced =
        sequence && !rp_manifest_read(folder, &now) && now.manifest.sequence != sequence;
    rp_manifest_free(&now.manifest);
    struct stat info;
    bool gone = replaced || (lstat(folder, &info) && errno == ENOENT);
    rp_set_error("%s", cause);
    return gone;
}
