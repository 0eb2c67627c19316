/* The bare operations that bound a save and a load, on one flat buffer. The checkpoint benchmark
 * loads this. Each gives 0, or an errno. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define TRANSFER ((size_t)64 << 20)
#define BUFFER_MAX ((size_t)2 << 30) /* larger files go round it again */
#define COPIERS_MAX 16

#pragma GCC visibility push(default)
int bare_copy(char *to, const char *from, size_t size);
int bare_write(const char *path, char *bytes, size_t size);
int bare_read(const char *path, char *bytes, size_t size, bool direct);
#pragma GCC visibility pop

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
int bare_copy(char *to, const char *from, size_t size)
{
    cpu_set_t allowed;
    size_t count = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    count = MAX(MIN(count, COPIERS_MAX), 1);
    share parts[COPIERS_MAX];
    for (size_t i = 0; i < count; i++)
        parts[i] =
            (share){.to = to + size / count * i, .from = from + size / count * i, size / count};
    int error = 0;
    size_t started = 1;
    while (started < count &&
           !(error = pthread_create(&parts[started].thread, NULL, copy_share, &parts[started])))
        started++;
    copy_share(parts);
    while (--started)
        pthread_join(parts[started].thread, NULL);
    return error;
}

static int transfer(const char *path, char *bytes, size_t size, int flags)
{
    bool writing = flags & O_WRONLY;
    int fd = open(path, flags, 0666);
    if (fd < 0)
        return errno;
    bool whole = true;
    errno = EIO;
    for (size_t at = 0; whole && at < size; at += TRANSFER) {
        size_t piece = MIN(size - at, TRANSFER);
        char *part = bytes + at % BUFFER_MAX;
        whole = (writing ? write(fd, part, piece) : read(fd, part, piece)) == (ssize_t)piece;
    }
    int error = !whole || (writing && fsync(fd)) ? errno : 0;
    close(fd);
    return error;
}

int bare_write(const char *path, char *bytes, size_t size)
{
    return transfer(path, bytes, size, O_WRONLY | O_CREAT | O_DIRECT);
}

int bare_read(const char *path, char *bytes, size_t size, bool direct)
{
    return transfer(path, bytes, size, O_RDONLY | (direct ? O_DIRECT : 0));
}
