#include "store/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "store/files.h"
#include "store/manifest.h"

/* Pruning relies on the newest commits, and damage need not change a file's times. */
#define ALWAYS_READ 4
#define LISTINGS_MAX 8

typedef struct {
    uint64_t step;
    uint32_t repeat;
} place;

typedef struct {
    const char *directory;
    rp_catalog known; /* by name */
    rp_catalog found;
    size_t capacity;
    bool overtaken; /* a commit went away while we read, so a newer one may have been missed */
} listing;

void rp_commit_name(char name[RP_COMMIT_NAME_MAX], uint64_t step, uint32_t repeat)
{
    rp_format(name, RP_COMMIT_NAME_MAX, "step-%09" PRIu64, step);
    if (repeat > 1)
        rp_append(name, RP_COMMIT_NAME_MAX, "-%" PRIu32, repeat);
}

/* False unless it is spelled exactly as we would spell it. */
static bool parse_name(const char *name, place *at)
{
    *at = (place){0};
    const char *digits = rp_after(name, "step-");
    if (!digits)
        return false;
    char *end;
    at->step = strtoull(digits, &end, 10);
    at->repeat = *end ? strtoul(end + 1, NULL, 10) : 1;
    char ours[RP_COMMIT_NAME_MAX];
    rp_commit_name(ours, at->step, at->repeat);
    return !strcmp(name, ours);
}

uint64_t rp_commit_step(const rp_commit *commit)
{
    place at;
    return commit->damage && parse_name(commit->name, &at) ? at.step : commit->manifest.step;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const rp_commit *)left)->name, ((const rp_commit *)right)->name);
}

static int highest_step_first(const rp_commit *a, const rp_commit *b)
{
    place first, second;
    parse_name(a->name, &first);
    parse_name(b->name, &second);
    return first.step != second.step ? RP_COMPARE(second.step, first.step)
                                     : RP_COMPARE(second.repeat, first.repeat);
}

static int whole_and_newest_first(const void *left, const void *right)
{
    const rp_commit *a = left;
    const rp_commit *b = right;
    if (!a->damage != !b->damage)
        return a->damage ? 1 : -1;
    if (a->manifest.sequence != b->manifest.sequence)
        return RP_COMPARE(b->manifest.sequence, a->manifest.sequence);
    return a->foreign != b->foreign ? a->foreign - b->foreign : highest_step_first(a, b);
}

static void put_in_order(rp_catalog *catalog)
{
    rp_commit *commits = catalog->commits;
    if (!commits)
        return;
    qsort(commits, catalog->count, sizeof *commits, whole_and_newest_first);
    for (size_t i = 0, to = 0; i < catalog->count; i++) {
        if (!commits[i].damage)
            continue;
        rp_commit damaged = commits[i];
        while (to < i && highest_step_first(&commits[to], &damaged) < 0)
            to++;
        memmove(&commits[to + 1], &commits[to], (i - to) * sizeof *commits);
        commits[to] = damaged;
    }
}

static bool take_known(listing *list, const char *folder, rp_commit *commit)
{
    rp_commit *known = list->known.count ? bsearch(commit, list->known.commits, list->known.count,
                                                   sizeof *commit, by_name)
                                         : NULL;
    struct stat info;
    if (!known || !known->manifest.shards || known->foreign ||
        stat(rp_join(folder, RP_MANIFEST_FILE).text, &info) ||
        info.st_ctim.tv_sec != known->changed.tv_sec ||
        info.st_ctim.tv_nsec != known->changed.tv_nsec)
        return false;
    *commit = *known;
    known->manifest = (rp_manifest){0};
    return true;
}

static rp_commit *next_free(listing *list)
{
    if (list->found.count == list->capacity) {
        size_t capacity = 2 * list->capacity + 8;
        rp_commit *commits = reallocarray(list->found.commits, capacity, sizeof *commits);
        if (!commits)
            return NULL;
        list->found.commits = commits;
        list->capacity = capacity;
    }
    return memset(&list->found.commits[list->found.count], 0, sizeof(rp_commit));
}

static reprieve_status add_commit(listing *list, const char *name)
{
    rp_commit *commit = next_free(list);
    if (!commit)
        return rp_fail_memory();
    RP_COPY(commit->name, name);
    rp_path folder = rp_join(list->directory, name);
    reprieve_status status =
        take_known(list, folder.text, commit) ? REPRIEVE_OK : rp_manifest_read(folder.text, commit);

    struct stat info;
    bool seen = !lstat(folder.text, &info);
    if (!seen && errno == ENOENT) {
        rp_manifest_free(&commit->manifest);
        list->overtaken = true;
        return REPRIEVE_OK;
    }
    commit->foreign |= !seen || !S_ISDIR(info.st_mode);
    if (status == REPRIEVE_ERR_DAMAGED) {
        if (seen && S_ISREG(info.st_mode))
            return REPRIEVE_OK;
        commit->damage = strdup(rp_error());
        status = commit->damage ? REPRIEVE_OK : rp_fail_memory();
    }
    list->found.count += !status;
    return status;
}

static reprieve_status list_commits(listing *list)
{
    rp_catalog_free(&list->found);
    list->capacity = 0;
    list->overtaken = false;
    DIR *folder = opendir(list->directory);
    reprieve_status status = REPRIEVE_OK;
    place at;
    for (const char *name; !status && (name = rp_next_name(folder));)
        if (parse_name(name, &at))
            status = add_commit(list, name);
    if (!status && errno)
        status = rp_fail_errno("cannot list %s", list->directory);
    rp_close_folder(folder);
    return status;
}

reprieve_status rp_catalog_refresh(const char *directory, rp_catalog *catalog)
{
    listing list = {.directory = directory, .known = *catalog, .overtaken = true};
    for (size_t i = 0, forgotten = 0; i < catalog->count && forgotten < ALWAYS_READ; i++) {
        if (!*catalog->commits[i].manifest.tag) {
            rp_manifest_free(&catalog->commits[i].manifest);
            forgotten++;
        }
    }
    if (catalog->count)
        qsort(catalog->commits, catalog->count, sizeof(rp_commit), by_name);

    reprieve_status status = REPRIEVE_OK;
    for (int tries = 0; !status && list.overtaken && tries < LISTINGS_MAX; tries++)
        status = list_commits(&list);
    rp_catalog_free(&list.known);
    if (status)
        rp_catalog_free(&list.found);
    put_in_order(&list.found);
    *catalog = list.found;
    return status;
}

reprieve_status rp_catalog_read(const char *directory, rp_catalog *catalog)
{
    *catalog = (rp_catalog){0};
    return rp_catalog_refresh(directory, catalog);
}

void rp_catalog_free(rp_catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++) {
        free(catalog->commits[i].damage);
        rp_manifest_free(&catalog->commits[i].manifest);
    }
    free(catalog->commits);
    *catalog = (rp_catalog){0};
}
