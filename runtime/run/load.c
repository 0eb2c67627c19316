/* Choosing and listing checkpoints, for programs that have no run. */
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "journal/journal.h"
#include "store/checkpoint.h"
#include "store/choice.h"
#include "store/manifest.h"

/* A live run may prune a commit while it is being read. Then there is a newer one. */
#define LISTINGS_MAX 100

typedef struct {
    const char *directory;
    rp_choice choice;
    reprieve_reader *reader;
    void *argument;
    bool overtaken;
} request;

static reprieve_status read_folder(request *asked, const char *folder)
{
    reprieve_checkpoint *checkpoint;
    reprieve_status status = rp_checkpoint_open(&checkpoint, folder);
    uint64_t sequence = status ? 0 : checkpoint->manifest.sequence;
    if (!status)
        status = asked->reader(asked->argument, checkpoint);
    rp_checkpoint_close(checkpoint);
    asked->overtaken = status < 0 && rp_commit_is_gone(folder, sequence);
    return status;
}

static reprieve_status read_first_whole(request *asked, const rp_catalog *catalog)
{
    char damage[RP_ERROR_MAX] = "";
    for (size_t i = 0; i < catalog->count; i++) {
        const rp_commit *commit = &catalog->commits[i];
        if (!rp_choice_allows(asked->choice, commit))
            continue;
        reprieve_status status = read_folder(asked, rp_join(asked->directory, commit->name).text);
        if (status != REPRIEVE_ERR_DAMAGED || asked->overtaken)
            return status;
        rp_log("passing over %s, which is damaged: %s", commit->name, rp_error());
        if (!*damage)
            RP_COPY(damage, rp_error());
    }
    return *damage ? rp_fail(REPRIEVE_ERR_DAMAGED, "no such checkpoint is whole: %s", damage)
                   : rp_choice_missing(asked->choice, asked->directory, catalog);
}

static reprieve_status load_once(request *asked)
{
    rp_path folder;
    if (rp_resolve_commit(asked->directory, &folder))
        return rp_choice_is_open(asked->choice)
                   ? read_folder(asked, folder.text)
                   : rp_fail(REPRIEVE_ERR_USAGE,
                             "%s is one checkpoint; give no step or tag, or the run directory",
                             asked->directory);
    rp_catalog catalog;
    reprieve_status status = rp_catalog_read(asked->directory, &catalog);
    if (!status)
        status = read_first_whole(asked, &catalog);
    rp_catalog_free(&catalog);
    return status;
}

reprieve_status reprieve_load(const char *directory, int64_t step, const char *tag,
                              reprieve_reader *reader, void *argument)
{
    if (!directory || !reader || step < REPRIEVE_NEWEST)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "load: give a directory, a reader, and a step that is not negative");
    /* The reader, or another thread, may change the working directory or locate another path. Links
     * are left as they are, because `latest` may move too. */
    const char *located = reprieve_locate(directory);
    rp_path fixed = {""};
    if (*located && *located != '/' && getcwd(fixed.text, sizeof fixed.text))
        RP_APPEND(fixed.text, "/");
    bool fits = RP_APPEND(fixed.text, "%s", located);
    request asked = {fits ? fixed.text : located, {step, tag}, reader, argument, .overtaken = true};
    reprieve_status status = REPRIEVE_OK;
    for (int tries = 0; asked.overtaken && tries < LISTINGS_MAX; tries++) {
        asked.overtaken = false;
        status = load_once(&asked);
    }
    return status;
}

static json_t *describe_commit(const rp_commit *commit)
{
    if (commit->damage)
        return json_pack("{ss so}", "name", commit->name, "damage", rp_json_text(commit->damage));
    const rp_manifest *manifest = &commit->manifest;
    return json_pack("{ss sI ss? sI sI sI sb ss?}", "name", commit->name, "step",
                     (json_int_t)manifest->step, "tag", *manifest->tag ? manifest->tag : NULL,
                     "time_ms", (json_int_t)manifest->time_ms, "world_size",
                     (json_int_t)manifest->ranks, "size", (json_int_t)rp_manifest_size(manifest),
                     "finished", manifest->finished, "reasons",
                     json_string_value(json_object_get(manifest->notes, "reasons")));
}

reprieve_status reprieve_list(const char *directory, char **json)
{
    if (!directory || !json)
        return rp_fail(REPRIEVE_ERR_USAGE, "list: give a directory, and a place for the text");
    *json = NULL;
    rp_catalog catalog;
    reprieve_status status = rp_catalog_read(reprieve_locate(directory), &catalog);
    if (status)
        return status;
    json_t *list = json_array();
    bool whole = list;
    for (size_t i = 0; whole && i < catalog.count; i++)
        whole = !json_array_append_new(list, describe_commit(&catalog.commits[i]));
    if (whole)
        *json = json_dumps(list, JSON_INDENT(2));
    json_decref(list);
    rp_catalog_free(&catalog);
    return *json ? REPRIEVE_OK : rp_fail_memory();
}
