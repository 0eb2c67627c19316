/* Choosing and listing checkpoints, for programs that have no run. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "journal/journal.h"
#include "store/checkpoint.h"

/* A live run may prune a commit while it is being read. Then there is a newer one. */
#define LISTINGS_MAX 100

typedef struct {
    const char *directory;
    int64_t step;
    const char *tag;
    reprieve_reader *reader;
    void *argument;
    bool overtaken;
} request;

static reprieve_status read_folder(const request *asked, const char *folder)
{
    reprieve_checkpoint *checkpoint;
    reprieve_status status = rp_checkpoint_open(&checkpoint, folder);
    if (!status)
        status = asked->reader(asked->argument, checkpoint);
    rp_checkpoint_close(checkpoint);
    return status;
}

static bool is_unspecific(const request *asked)
{
    return asked->step == REPRIEVE_NEWEST && !asked->tag;
}

/* One with a damaged manifest may have been the one. */
static bool may_match(const request *asked, const rp_commit *commit)
{
    const rp_manifest *manifest = &commit->manifest;
    if (commit->damage || is_unspecific(asked))
        return commit->damage || !*manifest->tag;
    return (asked->step == REPRIEVE_NEWEST || manifest->step == (uint64_t)asked->step) &&
           (!asked->tag || !strcmp(manifest->tag, asked->tag));
}

static reprieve_status report_none(const request *asked, const rp_catalog *catalog)
{
    char wish[128] = "";
    if (asked->step != REPRIEVE_NEWEST)
        RP_FORMAT(wish, " of step %" PRId64, asked->step);
    if (asked->tag)
        RP_APPEND(wish, " with the tag \"%.64s\"", asked->tag);
    char present[256] = "";
    for (size_t i = 0; i < catalog->count; i++) {
        const char *tag = catalog->commits[i].manifest.tag;
        RP_APPEND(present, "%s%s%s%s%s", i ? ", " : "; it has ", catalog->commits[i].name,
                  *tag ? " (" : "", tag, *tag ? ")" : "");
    }
    return rp_fail(REPRIEVE_ERR_MISMATCH, "%s has no checkpoint%s%s", asked->directory,
                   *wish || !catalog->count ? wish : " without a tag", present);
}

static reprieve_status read_first_whole(request *asked, const rp_catalog *catalog)
{
    char damage[RP_ERROR_MAX] = "";
    for (size_t i = 0; i < catalog->count; i++) {
        const rp_commit *commit = &catalog->commits[i];
        if (!may_match(asked, commit))
            continue;
        rp_path folder = rp_join(asked->directory, commit->name);
        reprieve_status status = read_folder(asked, folder.text);
        asked->overtaken = status < 0 && access(folder.text, F_OK) && errno == ENOENT;
        if (status != REPRIEVE_ERR_DAMAGED || asked->overtaken)
            return status;
        rp_log("passing over %s, which is damaged: %s", commit->name, rp_error());
        if (!*damage)
            RP_COPY(damage, rp_error());
    }
    return *damage ? rp_fail(REPRIEVE_ERR_DAMAGED, "no such checkpoint is whole: %s", damage)
                   : report_none(asked, catalog);
}

reprieve_status reprieve_load(const char *directory, int64_t step, const char *tag,
                              reprieve_reader *reader, void *argument)
{
    if (!directory || !reader || step < REPRIEVE_NEWEST)
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "load: give a directory, a reader, and a step that is not negative");
    request asked = {directory, step, tag, reader, argument, .overtaken = true};
    /* Resolved, because a link such as `latest` may move between two files. */
    char folder[PATH_MAX];
    if (is_unspecific(&asked) && realpath(directory, folder) &&
        !access(rp_join(folder, RP_MANIFEST_FILE).text, F_OK) &&
        access(rp_join(folder, "journal").text, F_OK))
        return read_folder(&asked, folder);

    reprieve_status status = REPRIEVE_OK;
    for (int tries = 0; asked.overtaken && tries < LISTINGS_MAX; tries++) {
        asked.overtaken = false;
        rp_catalog catalog;
        if (!(status = rp_catalog_read(directory, &catalog)))
            status = read_first_whole(&asked, &catalog);
        rp_catalog_free(&catalog);
    }
    return status;
}

static json_t *describe_commit(const rp_commit *commit)
{
    if (commit->damage)
        return json_pack("{ss so}", "name", commit->name, "damage", rp_json_text(commit->damage));
    const rp_manifest *manifest = &commit->manifest;
    uint64_t size = 0;
    for (uint32_t rank = 0; rank < manifest->ranks; rank++)
        size += manifest->shards[rank].size;
    return json_pack("{ss sI ss? sI sI sI sb ss?}", "name", commit->name, "step",
                     (json_int_t)manifest->step, "tag", *manifest->tag ? manifest->tag : NULL,
                     "time_ms", (json_int_t)manifest->time_ms, "world_size",
                     (json_int_t)manifest->ranks, "size", (json_int_t)size, "finished",
                     manifest->finished, "reasons",
                     json_string_value(json_object_get(manifest->notes, "reasons")));
}

reprieve_status reprieve_list(const char *directory, char **json)
{
    if (!directory || !json)
        return rp_fail(REPRIEVE_ERR_USAGE, "list: give a directory, and a place for the text");
    *json = NULL;
    rp_catalog catalog;
    reprieve_status status = rp_catalog_read(directory, &catalog);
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
