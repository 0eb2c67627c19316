#include "lease/signpost.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"
#include "link/uninherited.h"

/* The file is a plain struct, so each release has its own. */
#define FILE_NAME "reprieve-" RP_VERSION "-signpost"
#define ANCESTORS_MAX 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const void *run; /* NULL while there is no signpost */
    bool (*should_give_way)(const void *run);
    rp_signpost signpost;
    int file;
} own;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    own.run = NULL;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static void take_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
}

reprieve_status rp_signpost_put_up(const rp_signpost *signpost,
                                   bool (*should_give_way)(const void *run), const void *run)
{
    int file = rp_uninherited(memfd_create(FILE_NAME, MFD_CLOEXEC));
    if (file < 0 || fchmod(file, 0600) ||
        write(file, signpost, sizeof *signpost) != sizeof *signpost) {
        rp_uninherited_close(file);
        return rp_fail_errno("cannot leave rank 0's address for child processes");
    }
    take_lock();
    own.run = run;
    own.should_give_way = should_give_way;
    own.signpost = *signpost;
    own.file = file;
    pthread_mutex_unlock(&lock);
    return REPRIEVE_OK;
}

void rp_signpost_take_down(void)
{
    take_lock();
    int file = own.run ? own.file : -1;
    own.run = NULL;
    pthread_mutex_unlock(&lock);
    rp_uninherited_close(file);
}

bool rp_signpost_says_hurry(void)
{
    take_lock();
    bool hurry = own.run && own.should_give_way(own.run);
    pthread_mutex_unlock(&lock);
    return hurry;
}

static bool read_if_signpost(int folder, const char *name, rp_signpost *signpost)
{
    char target[128] = "";
    if (readlinkat(folder, name, target, sizeof target - 1) < 0 ||
        strcmp(target, "/memfd:" FILE_NAME " (deleted)") != 0)
        return false;
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file < 0)
        return false;
    struct stat info;
    bool found = !fstat(file, &info) && info.st_uid == geteuid() &&
                 info.st_size == sizeof *signpost &&
                 read(file, signpost, sizeof *signpost) == sizeof *signpost;
    close(file);
    return found;
}

static bool search_process(pid_t pid, rp_signpost *signpost)
{
    char path[32];
    RP_FORMAT(path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(folder));)
        found = read_if_signpost(dirfd(folder), entry->d_name, signpost);
    closedir(folder);
    return found;
}

bool rp_signpost_find(rp_signpost *signpost)
{
    take_lock();
    bool found = own.run;
    if (found)
        *signpost = own.signpost;
    pthread_mutex_unlock(&lock);
    pid_t pid = getppid();
    for (int i = 0; !found && pid > 0 && i < ANCESTORS_MAX; i++, pid = rp_process_of(pid).parent)
        found = search_process(pid, signpost);
    return found;
}
