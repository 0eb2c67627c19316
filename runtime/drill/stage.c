#include "drill/stage.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/text.h"
#include "store/redirect.h"

#define OPEN_FOLDERS_MAX 32

reprieve_status rp_stage_open(rp_stage *stage, const char *parent)
{
    rp_path real;
    rp_path scratch =
        realpath(parent, real.text) ? rp_join(real.text, "reprieve-drill-XXXXXX") : (rp_path){""};
    if (!*scratch.text || !mkdtemp(scratch.text))
        return rp_fail_errno("cannot make a scratch folder in %s", parent);
    stage->scratch = scratch;
    int folder = open(stage->scratch.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || (folder != RP_DRILL_FD && dup3(folder, RP_DRILL_FD, O_CLOEXEC) < 0) ||
        prctl(PR_SET_NAME, RP_DRILL_NAME) || setenv(RP_DRILL_VARIABLE, stage->scratch.text, true))
        return rp_fail_errno("cannot prepare %s", stage->scratch.text);
    return REPRIEVE_OK;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    remove(path);
    return 0;
}

static void remove_tree(const char *path)
{
    nftw(path, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void rp_stage_remove(const rp_stage *stage)
{
    if (*stage->scratch.text)
        remove_tree(stage->scratch.text);
}

const char *rp_stage_real(const rp_stage *stage)
{
    const char *real =
        rp_after(stage->twin.text, rp_join(stage->scratch.text, RP_DRILL_TWINS).text);
    return real ? real : "";
}

/* Its journal tells the program's readers that the directory is the drill's, before the open. */
static reprieve_status make_twin(const rp_stage *stage)
{
    rp_path path = rp_join(stage->twin.text, "journal/");
    for (char *slash = path.text + strlen(stage->scratch.text); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path.text, 0777) && errno != EEXIST)
            return rp_fail_errno("cannot make %s", path.text);
        *slash = '/';
    }
    return REPRIEVE_OK;
}

reprieve_status rp_stage_reset(rp_stage *stage, const char *name, rp_path *filed)
{
    /* Every pass runs at one path, which the program may put into its state. */
    rp_path twins = rp_join(stage->scratch.text, RP_DRILL_TWINS);
    if (name) {
        rp_path place = rp_join(stage->scratch.text, name);
        if (rename(twins.text, place.text))
            return rp_fail_errno("cannot rename %s", twins.text);
        *filed = rp_join(place.text, rp_stage_real(stage) + 1);
    } else {
        remove_tree(twins.text);
    }
    return make_twin(stage);
}

void rp_stage_drop(const rp_stage *stage, const rp_commit *commit)
{
    rp_path trash = rp_join(stage->scratch.text, "trash");
    if (!rename(rp_join(stage->twin.text, commit->name).text, trash.text))
        remove_tree(trash.text);
}

const rp_commit *rp_commit_near(const rp_catalog *catalog, int64_t step)
{
    const rp_commit *found = NULL;
    for (size_t i = 0; i < catalog->count; i++) {
        const rp_commit *commit = &catalog->commits[i];
        if (!commit->damage && !*commit->manifest.tag &&
            (!found || commit->manifest.step >= (uint64_t)step))
            found = commit;
    }
    return found;
}
