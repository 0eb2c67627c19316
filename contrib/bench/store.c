/* Times saves and restores through the public interface, each beside the bare operation that bounds
 * it. The two take turns within one run, so their ratio holds where the times drift.
 *
 *     bench-store [FOLDER]    on the file system to measure; by default the working directory
 */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "measure.h"

#define MIB ((size_t)1 << 20)
#define ROUNDS 9
#define WARM_UP_ROUNDS 1
#define WARM_UP_STEPS 10 /* a run sizes its buffer after its first steps */
#define BARE_TRANSFER (64 * MIB)
#define COPIERS_MAX 16
#define DURABLE_TARGET 1.3
#define BLOCKED_TARGET 1.25

typedef struct {
    const char *title;
    size_t size;
    size_t tensors;
    bool has_targets;
    char *state;
    char *flat; /* the bare operations' buffer */
} workload;

typedef struct {
    double ours[ROUNDS];
    double bare[ROUNDS];
} timings;

static char *allocate(size_t size, int advice)
{
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        err(EXIT_FAILURE, "mmap");
    madvise(bytes, size, advice);
    for (uint64_t i = 0; i < size / sizeof i; i++)
        ((uint64_t *)bytes)[i] = i * 0x9e3779b97f4a7c15;
    return bytes;
}

/* The proportions of a transformer block: four matrices among eight biases and norms. */
static size_t weight_of(size_t tensor)
{
    static const size_t block[] = {1, 1, 2304, 3, 768, 1, 1, 1, 3072, 4, 3072, 1};
    return block[tensor % (sizeof block / sizeof *block)];
}

static reprieve_run *open_run(const workload *work)
{
    reprieve_run *run;
    must(reprieve_open(&run, "run", (const char *[]){"every=off", "keep=all", NULL}));
    size_t weights = 0;
    for (size_t i = 0; i < work->tensors; i++)
        weights += weight_of(i);
    size_t elements = work->size / sizeof(float);
    for (size_t i = 0, passed = 0, begin = 0; i < work->tensors; i++) {
        passed += weight_of(i);
        uint64_t count = elements * passed / weights - begin;
        char name[64];
        snprintf(name, sizeof name, "model.layers.%zu.parameter.%zu", i / 12, i % 12);
        must(reprieve_register(run, name, (float *)work->state + begin, REPRIEVE_F32, 1, &count));
        begin += count;
    }
    return run;
}

typedef struct {
    pthread_t thread;
    char *to;
    const char *from;
    size_t size;
} share;

static void *copy_share(void *argument)
{
    const share *part = argument;
    return memcpy(part->to, part->from, part->size);
}

/* On as many processors as the store may use. */
static double bare_copy(const workload *work)
{
    cpu_set_t allowed;
    size_t count = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    count = MAX(MIN(count, COPIERS_MAX), 1);
    share parts[COPIERS_MAX];
    double start = now_ms();
    for (size_t i = count; i--;) {
        size_t at = work->size / count * i;
        parts[i] = (share){.to = work->flat + at, .from = work->state + at, work->size / count};
        if (i && pthread_create(&parts[i].thread, NULL, copy_share, &parts[i]))
            errx(EXIT_FAILURE, "cannot start a thread");
    }
    copy_share(parts);
    for (size_t i = 1; i < count; i++)
        pthread_join(parts[i].thread, NULL);
    return now_ms() - start;
}

/* Writes and syncs a new file, or reads it back. */
static double bare_transfer(const workload *work, int flags)
{
    bool writing = flags & O_WRONLY;
    if (writing)
        unlink("bare");
    double start = now_ms();
    int fd = open("bare", flags, 0666);
    for (size_t at = 0; at < work->size; at += BARE_TRANSFER) {
        size_t size = MIN(work->size - at, BARE_TRANSFER);
        if (fd < 0 || (writing ? write(fd, work->flat + at, size)
                               : read(fd, work->flat + at, size)) != (ssize_t)size)
            err(EXIT_FAILURE, "bare direct I/O");
    }
    if (writing && fsync(fd))
        err(EXIT_FAILURE, "fsync");
    close(fd);
    return now_ms() - start;
}

/* Gives false if there is a target and it is missed. */
static bool report(const char *what, timings *times, const char *bare_what, double target)
{
    double ours = median(times->ours, ROUNDS);
    double bare = median(times->bare, ROUNDS);
    bool met = !target || ours <= target * bare;
    printf("  %-14s %8.2f ms   %-24s %8.2f ms   %5.2fx", what, ours, bare_what, bare, ours / bare);
    if (target)
        printf("   target %.2fx: %s", target, met ? "met" : "MISSED");
    putchar('\n');
    return met;
}

/* Pruning would do this in the background, and slow the bare operations down. */
static void delete_checkpoint(void)
{
    char path[PATH_MAX];
    if (realpath("run/latest", path)) {
        empty_folder(path);
        rmdir(path);
    }
}

static bool measure_saves(const workload *work)
{
    timings durable;
    timings blocked;
    reprieve_run *run = open_run(work);
    must(reprieve_restore(run));
    for (int step = 0; step < WARM_UP_STEPS; step++)
        must(reprieve_step(run));
    for (int pass = -WARM_UP_ROUNDS; pass < ROUNDS; pass++) {
        int round = MAX(pass, 0);
        delete_checkpoint();
        blocked.bare[round] = bare_copy(work);
        durable.bare[round] = bare_transfer(work, O_WRONLY | O_CREAT | O_DIRECT);
        must(reprieve_step(run));
        double start = now_ms();
        must(reprieve_save(run, NULL));
        blocked.ours[round] = now_ms() - start;
        must(reprieve_wait(run));
        durable.ours[round] = now_ms() - start;
    }
    must(reprieve_close(run));
    bool met = report("until durable", &durable, "direct write and fsync",
                      work->has_targets ? DURABLE_TARGET : 0);
    return report("loop blocked", &blocked, "copy", work->has_targets ? BLOCKED_TARGET : 0) && met;
}

static void set_cached(const workload *work, const char *path, bool cached)
{
    int fd = open(path, O_RDONLY);
    if (fd < 0)
        err(EXIT_FAILURE, "%s", path);
    if (!cached)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    while (cached && read(fd, work->flat, work->size) > 0)
        continue;
    close(fd);
}

static void measure_restores(const workload *work, bool warm)
{
    timings times;
    for (int round = 0; round < ROUNDS; round++) {
        set_cached(work, "bare", warm);
        times.bare[round] = bare_transfer(work, warm ? O_RDONLY : O_RDONLY | O_DIRECT);
        set_cached(work, "run/latest/rank-00000.safetensors", warm);
        reprieve_run *run = open_run(work);
        double start = now_ms();
        must(reprieve_restore(run));
        times.ours[round] = now_ms() - start;
        if (!reprieve_resumed(run))
            errx(EXIT_FAILURE, "found no checkpoint to restore");
        must(reprieve_close(run));
    }
    report(warm ? "warm restore" : "cold restore", &times, warm ? "cached read" : "direct read", 0);
}

static bool measure(workload *work)
{
    puts(work->title);
    work->state = allocate(work->size, MADV_NORMAL);
    work->flat = allocate(work->size, MADV_HUGEPAGE);
    bool met = measure_saves(work);
    measure_restores(work, false);
    measure_restores(work, true);
    munmap(work->state, work->size);
    munmap(work->flat, work->size);
    empty_folder(".");
    return met;
}

int main(int argc, char **argv)
{
    char scratch[] = "bench-store-XXXXXX";
    enter_scratch(scratch, argc, argv);
    workload workloads[] = {
        {.title = "1 GiB in 444 tensors", .size = 1024 * MIB, .tensors = 444, .has_targets = true},
        {.title = "64 MiB in 20,000 tensors", .size = 64 * MIB, .tensors = 20000},
        {.title = "4 MiB in 12 tensors", .size = 4 * MIB, .tensors = 12},
    };
    printf("medians of %d rounds\n", ROUNDS);
    bool met = true;
    for (size_t i = 0; i < sizeof workloads / sizeof *workloads; i++)
        met = measure(&workloads[i]) && met;
    remove_scratch(scratch);
    return met ? EXIT_SUCCESS : EXIT_FAILURE;
}
