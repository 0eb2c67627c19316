/* The run directory. A record of every part that was written shows whether a commit is whole. Who
 * owns the directory is modelled or, for some seeds, left to the product's store on tmpfs. */
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <utlist.h>

#include "base/text.h"
#include "store/commit.h"
#include "world.h"

typedef struct part {
    const rank *writer;
    uint64_t step;
    uint32_t serial;
    uint64_t state;
    rp_shard shard;
    struct part *next;
} part;

static char directory[64];
static part *parts;
static const run *holder;
static uint64_t newest_step;

void disk_start(void)
{
    parts = NULL;
    holder = NULL;
    newest_step = 0;
    RP_COPY(directory, "/dev/shm/reprieve-simulation-XXXXXX");
    REQUIRE(!world.plan.has_real_disk || mkdtemp(directory), "cannot create %s", directory);
}

static int remove_entry(const char *name, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(name);
}

void disk_finish(void)
{
    if (world.plan.has_real_disk)
        nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

uint64_t disk_newest_step(void)
{
    return newest_step;
}

static void compare_catalog(void)
{
    rp_catalog catalog;
    REQUIRE(!rp_catalog_read(directory, &catalog), "%s", rp_error());
    uint64_t step = 0;
    for (size_t i = 0; !step && i < catalog.count; i++)
        step = *catalog.commits[i].manifest.tag ? 0 : catalog.commits[i].manifest.step;
    rp_catalog_free(&catalog);
    REQUIRE(step == newest_step, "the store would resume at step %" PRIu64 ", not %" PRIu64, step,
            newest_step);
}

bool disk_claim(run *claimer)
{
    bool is_stale = holder && holder->restarts > claimer->restarts;
    if (world.plan.has_real_disk) {
        rp_job job = slurm_job(claimer, 0);
        bool is_refused = rp_owner_claim(&claimer->owner, directory, &job, NULL);
        REQUIRE(is_refused == is_stale, "the claim has the wrong result: %s", rp_error());
        compare_catalog();
    }
    if (!is_stale)
        holder = claimer;
    return !is_stale;
}

bool disk_is_owned(const run *by)
{
    return holder == by;
}

void disk_release(run *by)
{
    /* A process that is killed releases nothing, but the next restart never waits for that. */
    rp_owner_release(by->owner);
    by->owner = NULL;
}

static bool can_stage(const run *by, uint64_t step, uint32_t serial)
{
    if (!by->owner)
        return disk_is_owned(by);
    char folder[PATH_MAX];
    rp_staging_path(folder, directory, rp_owner_epoch(by->owner), step, serial);
    return !mkdir(folder, 0777) || errno == EEXIST;
}

reprieve_status disk_write(const rank *writer, uint64_t step, uint32_t serial, uint64_t state,
                           rp_shard *shard)
{
    if (!can_stage(writer->run, step, serial)) {
        tally("stale: a write was refused");
        return rp_fail(REPRIEVE_ERR_SYSTEM, "the epoch's folder is gone");
    }
    if (world.failing_writes) {
        world.failing_writes--;
        writer->run->is_harmed = true;
        return rp_fail(REPRIEVE_ERR_SYSTEM, "the disk is full");
    }
    *shard = (rp_shard){pick(1000, 1 << 30), pick(1, UINT32_MAX)};
    part *written = allot(sizeof *written);
    *written = (part){writer, step, serial, state, .shard = *shard};
    LL_PREPEND(parts, written);
    return REPRIEVE_OK;
}

static void check_whole(const run *by, const rp_message *begin, const rp_shard *shards)
{
    for (uint32_t i = 0; i < world.plan.ranks; i++) {
        const part *found = parts;
        while (found && (found->writer != &by->ranks[i] || found->step != begin->step ||
                         found->serial != begin->serial))
            found = found->next;
        REQUIRE(found && found->shard.size == shards[i].size &&
                    found->shard.header_crc == shards[i].header_crc,
                "step %" PRIu64 " is committed without the part of rank %u", begin->step, i);
        REQUIRE(!found || found->state == begin->step,
                "the commit of step %" PRIu64 " holds another step of rank %u", begin->step, i);
    }
}

static reprieve_status rename_staged(run *by, const rp_message *begin, rp_shard *shards)
{
    if (!by->owner)
        return disk_is_owned(by) ? REPRIEVE_OK
                                 : rp_fail(REPRIEVE_ERR_OWNED, "another run has taken over");
    rp_manifest manifest = {.step = begin->step, .ranks = world.plan.ranks, .shards = shards};
    RP_COPY(manifest.tag, begin->text);
    char name[RP_COMMIT_NAME_MAX];
    reprieve_status status = rp_commit_staged(by->owner, begin->serial, &manifest, name);
    REQUIRE(!status || !disk_is_owned(by), "the owner cannot commit: %s", rp_error());
    return status;
}

reprieve_status disk_commit(run *by, const rp_message *begin, rp_shard *shards)
{
    check_whole(by, begin, shards);
    if (world.failing_commits) {
        world.failing_commits--;
        by->is_harmed = true;
        return rp_fail(REPRIEVE_ERR_SYSTEM, "the disk is full");
    }
    reprieve_status status = rename_staged(by, begin, shards);
    if (status) {
        tally(by->owner ? "stale: the real store refused a commit" : "stale: a commit was refused");
        return status;
    }
    TRACE("commits step %" PRIu64, begin->step);
    REQUIRE(disk_is_owned(by), "a run that has been replaced commits step %" PRIu64, begin->step);
    if (rp_is_tagged(begin->serial))
        return REPRIEVE_OK;
    REQUIRE(begin->step >= newest_step, "step %" PRIu64 " is committed after step %" PRIu64,
            begin->step, newest_step);
    newest_step = begin->step;
    return REPRIEVE_OK;
}
