#include "sample.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/wait.h>

uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005 + 1442695040888963407;
    return *seed ^ *seed >> 32;
}

sample sample_new(size_t size, uint64_t seed)
{
    sample made = {.state = rp_state_new(), .bytes = calloc(size + 8, 1), .size = size};
    ck_assert(made.state && made.bytes);
    for (size_t at = 0; seed && at < size; at += 8) {
        uint64_t word = next_random(&seed);
        memcpy(made.bytes + at, &word, sizeof word);
    }
    return made;
}

void sample_add(sample *owner, const char *name, reprieve_dtype dtype, size_t element_size,
                uint64_t count)
{
    char *data = owner->bytes + owner->used;
    owner->used += element_size * count;
    /* Check records each assertion that passes, which is too slow for 200,000 tensors. */
    if (owner->used > owner->size || rp_state_add(owner->state, name, data, dtype, 1, &count))
        ck_abort_msg("cannot add %s: %s", name, rp_error());
}

sample sample_of_bytes(size_t size, uint64_t seed)
{
    sample made = sample_new(size, seed);
    sample_add(&made, "bytes", REPRIEVE_U8, 1, size);
    return made;
}

void sample_free(sample *owner)
{
    rp_state_free(owner->state);
    free(owner->bytes);
}

void note_outcome(void *result, reprieve_status status, const rp_shard *shard)
{
    outcome *noted = result;
    *noted = (outcome){.calls = noted->calls + 1, .status = status, .shard = *shard};
    RP_COPY(noted->error, rp_error());
}

outcome try_save(const rp_state *state, const char *folder, uint32_t rank, uint64_t memory)
{
    outcome result = {0};
    rp_writer *writer = rp_writer_new();
    rp_writer_save(writer, state, folder, rank, memory, note_outcome, &result);
    rp_writer_free(writer);
    ck_assert_int_eq(result.calls, 1);
    return result;
}

rp_shard save(const rp_state *state, const char *folder, uint32_t rank, uint64_t memory)
{
    outcome result = try_save(state, folder, rank, memory);
    ck_assert_msg(!result.status, "%s", result.error);
    return result.shard;
}

reprieve_status load(const char *folder, const rp_shard *shard, const rp_state *state)
{
    rp_manifest manifest = {.ranks = 1, .shards = malloc(sizeof *shard)};
    *manifest.shards = *shard;
    reprieve_checkpoint *checkpoint;
    assert_ok(rp_checkpoint_adopt(&checkpoint, folder, manifest));
    reprieve_status status = rp_checkpoint_fill(checkpoint, 0, state, true);
    rp_checkpoint_close(checkpoint);
    return status;
}

void assert_holds(const char *folder, const rp_shard *shard, size_t size, uint64_t seed)
{
    sample expected = sample_of_bytes(size, seed);
    sample loaded = sample_of_bytes(size, 0);
    assert_ok(load(folder, shard, loaded.state));
    ck_assert(!memcmp(expected.bytes, loaded.bytes, size));
    sample_free(&expected);
    sample_free(&loaded);
}

const char *here(void)
{
    static char path[PATH_MAX];
    ck_assert(getcwd(path, sizeof path));
    return path;
}

rp_job job_numbered(int64_t id, int64_t restarts)
{
    return (rp_job){.id = id, .restarts = restarts, .node = "node7"};
}

/* Each claim is a later restart than the one before, and so takes over at once. */
rp_owner *claim_here(void)
{
    rp_owner *owner;
    rp_job job = job_numbered(42, (int64_t)rp_epoch_newest(here()));
    assert_ok(rp_owner_claim(&owner, here(), &job, NULL));
    return owner;
}

void stage(rp_owner *owner, uint64_t step, rp_shard *shard)
{
    char staging[PATH_MAX];
    rp_staging_path(staging, here(), rp_owner_epoch(owner), step, 0);
    sample state = sample_of_bytes(STEP_STATE_SIZE, step);
    *shard = save(state.state, staging, 0, SNAPSHOT);
    sample_free(&state);
}

reprieve_status commit_staged(rp_owner *owner, uint64_t step, rp_shard *shard, const char *tag)
{
    rp_manifest manifest = {.step = step, .ranks = 1, .shards = shard};
    RP_COPY(manifest.tag, tag);
    char name[RP_COMMIT_NAME_MAX];
    return rp_commit_staged(owner, 0, &manifest, name);
}

void commit_step(rp_owner *owner, uint64_t step, const char *tag)
{
    rp_shard shard;
    stage(owner, step, &shard);
    assert_ok(commit_staged(owner, step, &shard, tag));
}

uint64_t assert_all_whole(void)
{
    rp_catalog catalog;
    assert_ok(rp_catalog_read(here(), &catalog));
    for (size_t i = 0; i < catalog.count; i++) {
        const rp_commit *commit = &catalog.commits[i];
        ck_assert_msg(!commit->damage, "%s", commit->damage);
        assert_holds(commit->name, commit->manifest.shards, STEP_STATE_SIZE, commit->manifest.step);
    }
    uint64_t step = catalog.count ? catalog.commits[0].manifest.step : 0;
    rp_catalog_free(&catalog);
    return step;
}

reprieve_status prune_to(rp_owner *owner, int64_t count)
{
    return rp_prune(owner, &(rp_value){.form = RP_GIVEN, .number = count});
}

const char *names(const char *pattern)
{
    static char list[4096];
    *list = '\0';
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        RP_APPEND(list, "%s%s", i ? " " : "", found.gl_pathv[i]);
    globfree(&found);
    return list;
}

const char *catalog_names(void)
{
    static char list[4096];
    *list = '\0';
    rp_catalog catalog;
    assert_ok(rp_catalog_read(here(), &catalog));
    for (size_t i = 0; i < catalog.count; i++)
        RP_APPEND(list, "%s%s%s", i ? " " : "", catalog.commits[i].name,
                  catalog.commits[i].damage ? "(damaged)" : "");
    rp_catalog_free(&catalog);
    return list;
}

const char *latest(void)
{
    static char target[PATH_MAX];
    ssize_t length = readlink("latest", target, sizeof target - 1);
    target[MAX(length, 0)] = '\0';
    return target;
}

char *read_file(const char *path)
{
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    ck_assert_msg(file, "cannot open %s", path);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && !fclose(file));
}

void flip_bit(const char *path, uint64_t offset, int bit)
{
    int fd = open(path, O_RDWR);
    unsigned char byte = 0;
    ck_assert_int_eq(pread(fd, &byte, 1, offset), 1);
    byte ^= 1 << bit;
    ck_assert_int_eq(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

void drop_from_cache(const char *path)
{
    int fd = open(path, O_RDONLY);
    ck_assert(!fsync(fd) && !posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
    close(fd);
}

void shell(const char *command)
{
    ck_assert_msg(!system(command), "%s failed", command);
}

void inject(const char *variable, const char *value)
{
    setenv("FAULT_DIR", here(), 1);
    setenv(variable, value, 1);
}

void stop_injecting(void)
{
    unsetenv("FAULT_DIR");
}

int live_with(fault planned, int (*life)(int variant), int variant)
{
    pid_t child = fork();
    if (!child) {
        char number[16];
        RP_FORMAT(number, "%d", planned.point);
        inject(planned.variable, number);
        inject("FAULT_FIRED", "fired");
        _exit(life(variant));
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFEXITED(status) || WTERMSIG(status) == SIGKILL);
    return status;
}

int at_every_point(bool kills, void (*survive)(fault planned, int variant), int variant)
{
    int point = 0;
    for (bool fired = true; fired;) {
        char folder[] = "point-XXXXXX";
        ck_assert(mkdtemp(folder) && !chdir(folder));
        survive((fault){kills ? "FAULT_KILL_AT" : "FAULT_FAIL_AT", ++point}, variant);
        const char *left = names(".reprieve/*/*");
        ck_assert_msg(!strchr(left, ' ') && strstr(left, "released.json"), "point %d: %s", point,
                      left);
        fired = !access("fired", F_OK);
        ck_assert(!chdir(".."));
    }
    return point;
}
