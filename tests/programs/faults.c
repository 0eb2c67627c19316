/* Injected faults, for LD_PRELOAD. Only paths under FAULT_DIR are affected, which must be absolute
 * and free of links. A "change" is a call that creates, writes, sizes, syncs, renames, links or
 * removes. Each process counts its own changes, from 1. The status file and the journal's progress
 * entries are left out, because they are written on a timer, and would move the count.
 *
 *   FAULT_KILL_AT=n             SIGKILL just before the nth change
 *   FAULT_FAIL_AT=n             the nth change fails, with FAULT_ERRNO (a number; default ENOSPC)
 *   FAULT_FIRED=path            created when either of those fires, and names the call
 *   FAULT_FAIL_WHILE=path       writes to *.safetensors fail, with FAULT_ERRNO, while path exists
 *   FAULT_HOLD_WHILE=path       the sync of a *.safetensors creates path.held and blocks while
 *                               path exists: a slow save
 *   FAULT_HOLD_READ_WHILE=path  the same for a read of one: a slow restore
 *   FAULT_FAIL_READ_WHILE=path  reads of *.safetensors fail, with FAULT_ERRNO, while path exists
 *   FAULT_NO_DIRECT=1           direct I/O is refused when asked for; =late, only when used
 *   FAULT_NO_TMPFILE=1          files with no name are refused, as on NFS
 *   FAULT_RANK=r                act on, and count, only that rank's shard file
 *   FAULT_TRACE=path            each change is appended to path, as "call path"
 */

/* Each would put other functions behind the names that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))
#define HOLD_MAX_MS 600000

/* Empty for a file that is not affected. */
typedef struct {
    char path[2 * PATH_MAX];
} target;

static atomic_long changes;

static long setting(const char *variable, long otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

static bool is_affected(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
        return false;
    if (strstr(path, "/status.json"))
        return false;
    char shard[64];
    snprintf(shard, sizeof shard, "*/rank-%05ld.safetensors", setting("FAULT_RANK", 0));
    return setting("FAULT_RANK", -1) < 0 || !fnmatch(shard, path, 0);
}

/* `name` within the folder `fd`, or `fd` itself if the name is empty. */
static target target_at(int fd, const char *name)
{
    target file = {""};
    const char *folder = getenv("FAULT_DIR");
    if (!folder)
        return file;
    int number = errno;
    if (*name != '/') {
        char link[32] = "/proc/self/cwd";
        if (fd != AT_FDCWD)
            snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        (void)!readlink(link, file.path, PATH_MAX - 1);
    }
    size_t length = strlen(file.path);
    snprintf(file.path + length, PATH_MAX, "%s%s", length && *name ? "/" : "", name);
    if (!is_affected(file.path, folder))
        *file.path = '\0';
    errno = number;
    return file;
}

static void record(const char *log, const char *call, const target *file)
{
    int fd =
        log ? REAL(openat)(AT_FDCWD, log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    if (fd >= 0) {
        dprintf(fd, "%s %s\n", call, file->path);
        close(fd);
    }
}

static bool is_progress_entry(const struct iovec *line)
{
    static const char mark[] = "\"event\":\"progress\"";
    return memmem(line->iov_base, line->iov_len, mark, strlen(mark));
}

static bool fail_with(long number)
{
    errno = (int)number;
    return true;
}

static bool change_fails(const char *call, int fd, const char *name)
{
    target file = target_at(fd, name);
    if (!*file.path)
        return false;
    record(getenv("FAULT_TRACE"), call, &file);
    long count = ++changes;
    bool kills = count == setting("FAULT_KILL_AT", 0);
    if (!kills && count != setting("FAULT_FAIL_AT", 0))
        return false;
    record(getenv("FAULT_FIRED"), call, &file);
    if (kills)
        kill(getpid(), SIGKILL);
    return fail_with(setting("FAULT_ERRNO", ENOSPC));
}

/* The path in `variable`, if that exists and `fd` is an affected shard. */
static const char *switched_on(const char *variable, int fd)
{
    const char *flag = getenv(variable);
    if (!flag)
        return NULL;
    target file = target_at(fd, "");
    return !fnmatch("*.safetensors", file.path, 0) && !access(flag, F_OK) ? flag : NULL;
}

static void hold(const char *variable, int fd)
{
    const char *flag = switched_on(variable, fd);
    if (!flag)
        return;
    char held[PATH_MAX];
    snprintf(held, sizeof held, "%s.held", flag);
    target file = target_at(fd, "");
    record(held, "held", &file);
    for (int waited_ms = 0; waited_ms < HOLD_MAX_MS && !access(flag, F_OK); waited_ms += 2)
        usleep(2000);
}

static bool refuses_direct(const char *when, int flags, int fd, const char *name)
{
    const char *chosen = getenv("FAULT_NO_DIRECT");
    if (!chosen || strcmp(chosen, when) != 0 || !(flags & O_DIRECT))
        return false;
    target file = target_at(fd, name);
    return *file.path && fail_with(EINVAL);
}

static bool refuses_unnamed(int flags, int fd, const char *name)
{
    if (!getenv("FAULT_NO_TMPFILE") || (flags & O_TMPFILE) != O_TMPFILE)
        return false;
    target file = target_at(fd, name);
    return *file.path && fail_with(EOPNOTSUPP);
}

static bool transfer_fails(const char *variable, int fd)
{
    if (getenv("FAULT_NO_DIRECT") && refuses_direct("late", REAL(fcntl)(fd, F_GETFL), fd, ""))
        return true;
    return switched_on(variable, fd) && fail_with(setting("FAULT_ERRNO", ENOSPC));
}

static bool write_fails(int fd)
{
    return transfer_fails("FAULT_FAIL_WHILE", fd) || change_fails("write", fd, "");
}

static bool read_fails(int fd)
{
    hold("FAULT_HOLD_READ_WHILE", fd);
    return transfer_fails("FAULT_FAIL_READ_WHILE", fd);
}

static bool sync_fails(int fd)
{
    hold("FAULT_HOLD_WHILE", fd);
    return change_fails("sync", fd, "");
}

static int open_unless_faulty(int folder, const char *path, int flags, va_list rest)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    if (refuses_direct("1", flags, folder, path) || refuses_unnamed(flags, folder, path) ||
        (flags & O_CREAT && change_fails("create", folder, path)))
        return -1;
    return REAL(openat)(folder, path, flags, mode);
}

#define EXPORT __attribute__((visibility("default")))
/* On the 64-bit systems that we support, these are the same functions. */
#define ALSO_64(name) EXPORT extern __typeof__(name) name##64 __attribute__((alias(#name)))
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define WRAP(type, name, parameters, arguments, fails) \
    EXPORT type name parameters                        \
    {                                                  \
        return fails ? -1 : REAL(name) arguments;      \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

EXPORT int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_unless_faulty(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

EXPORT int openat(int folder, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_unless_faulty(folder, path, flags, rest);
    va_end(rest);
    return fd;
}

EXPORT int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (command == F_SETFL && refuses_direct("1", (int)argument, fd, ""))
        return -1;
    return REAL(fcntl)(fd, command, argument);
}

WRAP(ssize_t, write, (int fd, const void *bytes, size_t size), (fd, bytes, size), write_fails(fd))
WRAP(ssize_t, writev, (int fd, const struct iovec *parts, int count), (fd, parts, count),
     !is_progress_entry(parts) && write_fails(fd))
WRAP(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t at), (fd, bytes, size, at),
     write_fails(fd))
WRAP(ssize_t, pread, (int fd, void *bytes, size_t size, off_t at), (fd, bytes, size, at),
     read_fails(fd))
WRAP(int, fsync, (int fd), (fd), sync_fails(fd))
WRAP(int, fdatasync, (int fd), (fd), sync_fails(fd))
WRAP(int, ftruncate, (int fd, off_t size), (fd, size), change_fails("truncate", fd, ""))
WRAP(int, fallocate, (int fd, int mode, off_t at, off_t size), (fd, mode, at, size),
     change_fails("allocate", fd, ""))
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode),
     change_fails("mkdir", AT_FDCWD, path))
WRAP(int, mkdirat, (int fd, const char *path, mode_t mode), (fd, path, mode),
     change_fails("mkdir", fd, path))
WRAP(int, rename, (const char *from, const char *to), (from, to),
     change_fails("rename", AT_FDCWD, to))
WRAP(int, renameat, (int old, const char *from, int fd, const char *to), (old, from, fd, to),
     change_fails("rename", fd, to))
WRAP(int, symlink, (const char *text, const char *path), (text, path),
     change_fails("symlink", AT_FDCWD, path))
WRAP(int, unlink, (const char *path), (path), change_fails("remove", AT_FDCWD, path))
WRAP(int, unlinkat, (int fd, const char *path, int flags), (fd, path, flags),
     change_fails("remove", fd, path))
WRAP(int, rmdir, (const char *path), (path), change_fails("remove", AT_FDCWD, path))
WRAP(int, remove, (const char *path), (path), change_fails("remove", AT_FDCWD, path))

ALSO_64(open);
ALSO_64(openat);
ALSO_64(fcntl);
ALSO_64(pwrite);
ALSO_64(pread);
ALSO_64(ftruncate);
ALSO_64(fallocate);
