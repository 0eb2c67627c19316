#include "store/verify.h"

#include "store/manifest.h"

/* Between two reports of progress. */
#define STRIDE (256 * RP_CHUNK)
#define LISTINGS_MAX 100

typedef struct {
    rp_progress progress;
    uint64_t done;
    uint64_t total;
    rp_scratch scratch;

    rp_verdict_fn *on_verdict;
    void *context;
    bool judged; /* some commit was not pruned */
} audit;

static reprieve_status check_file(audit *job, const char *folder, uint32_t rank,
                                  const rp_shard *shard)
{
    rp_shard_file *file;
    reprieve_status status = rp_shard_open(&file, folder, rank, shard);
    for (uint64_t at = 0; !status && at < rp_shard_data_size(file); at += STRIDE) {
        rp_progress_report(job->progress, job->done + at, job->total);
        status = rp_shard_check(file, at, STRIDE, &job->scratch);
    }
    rp_shard_close(file);
    job->done += shard->size;
    return status;
}

/* One file at a time, so that memory does not grow with the world size. */
static reprieve_status check_folder(audit *job, const char *folder, uint64_t *sequence)
{
    rp_commit commit = {0};
    reprieve_status status = rp_manifest_read(folder, &commit);
    const rp_manifest *manifest = &commit.manifest;
    uint64_t end = job->done + rp_manifest_size(manifest);
    job->total = MAX(job->total, end);
    for (uint32_t rank = 0; !status && rank < manifest->ranks; rank++)
        status = check_file(job, folder, rank, &manifest->shards[rank]);
    job->done = end;
    *sequence = manifest->sequence;
    rp_manifest_free(&commit.manifest);
    return status;
}

reprieve_status rp_verify_folder(const char *folder, rp_progress progress)
{
    audit job = {.progress = progress};
    uint64_t sequence;
    reprieve_status status = check_folder(&job, folder, &sequence);
    rp_buffer_release(&job.scratch.buffer);
    return status;
}

static void judge(audit *job, const char *folder)
{
    uint64_t sequence;
    reprieve_status status = check_folder(job, folder, &sequence);
    rp_verdict verdict = !status                               ? RP_WHOLE
                         : rp_commit_is_gone(folder, sequence) ? RP_PRUNED
                         : status == REPRIEVE_ERR_DAMAGED      ? RP_DAMAGED
                                                               : RP_UNREADABLE;
    job->judged |= verdict != RP_PRUNED;
    job->on_verdict(job->context, basename(folder), verdict);
}

static bool is_chosen(rp_choice choice, const rp_commit *commit)
{
    return rp_choice_is_open(choice) || rp_choice_allows(choice, commit);
}

static reprieve_status judge_chosen(audit *job, const char *directory, rp_choice choice)
{
    rp_catalog catalog;
    reprieve_status status = rp_catalog_read(directory, &catalog);
    size_t chosen = 0;
    for (size_t i = 0; i < catalog.count; i++)
        if (is_chosen(choice, &catalog.commits[i])) {
            job->total += rp_manifest_size(&catalog.commits[i].manifest);
            chosen++;
        }
    for (size_t i = 0; i < catalog.count; i++)
        if (is_chosen(choice, &catalog.commits[i]))
            judge(job, rp_join(directory, catalog.commits[i].name).text);
    if (!status && !chosen)
        status = rp_choice_missing(choice, directory, &catalog);
    rp_catalog_free(&catalog);
    return status;
}

reprieve_status rp_verify(const char *path, rp_choice choice, rp_progress progress,
                          rp_verdict_fn *on_verdict, void *context)
{
    audit job = {.progress = progress, .on_verdict = on_verdict, .context = context};
    reprieve_status status = REPRIEVE_OK;
    /* A run prunes only after a newer commit, so if all are gone there is another. */
    for (int tries = 0; !status && !job.judged && tries < LISTINGS_MAX; tries++) {
        rp_path folder;
        if (rp_choice_is_open(choice) && rp_resolve_commit(path, &folder))
            judge(&job, folder.text);
        else
            status = judge_chosen(&job, path, choice);
    }
    rp_buffer_release(&job.scratch.buffer);
    if (!status && !job.judged)
        return rp_fail(REPRIEVE_ERR_SYSTEM,
                       "the run in %s prunes its checkpoints faster than they can be read", path);
    return status;
}
