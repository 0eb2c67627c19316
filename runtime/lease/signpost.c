#include "lease/signpost.h"

#include <dirent.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/process.h"
#include "base/text.h"
#include "link/uninherited.h"

/* The file is a plain struct, so each release has its own. */
#define FILE_NAME "reprieve-" RP_VERSION "-signpost"
#define MARK_BITS 4

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    rp_stop_view view; /* with no run while there is no signpost */
    rp_signpost signpost;
    int file;
} own;

static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    own.view.run = NULL;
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

reprieve_status rp_signpost_put_up(const rp_signpost *signpost, const rp_stop_view *view)
{
    int file = rp_uninherited(memfd_create(FILE_NAME, MFD_CLOEXEC));
    if (file < 0 || fchmod(file, 0600) ||
        write(file, signpost, sizeof *signpost) != sizeof *signpost) {
        rp_uninherited_close(file);
        return rp_fail_errno("cannot leave rank 0's address for child processes");
    }
    take_lock();
    own.view = *view;
    own.signpost = *signpost;
    own.file = file;
    pthread_mutex_unlock(&lock);
    return REPRIEVE_OK;
}

void rp_signpost_take_down(void)
{
    take_lock();
    int file = own.view.run ? own.file : -1;
    own.view.run = NULL;
    pthread_mutex_unlock(&lock);
    rp_uninherited_close(file);
}

static uint64_t mark_of(const char *name)
{
    static const uint8_t key[crypto_shorthash_KEYBYTES];
    uint8_t hash[crypto_shorthash_BYTES];
    crypto_shorthash(hash, (const uint8_t *)name, strlen(name), key);
    uint64_t mark = 0;
    for (int i = 0; i < MARK_BITS; i++)
        mark |= UINT64_C(1) << hash[i] % 64;
    return mark;
}

int64_t rp_signpost_stop_patience_ms(const char *name)
{
    take_lock();
    int64_t ms =
        own.view.run ? own.view.stop_patience_ms(own.view.run, name ? mark_of(name) : 0) : 0;
    pthread_mutex_unlock(&lock);
    return ms;
}

int64_t rp_signpost_in_the_way_ms(const char *name, pthread_t thread)
{
    take_lock();
    int64_t ms = own.view.run ? own.view.in_the_way_ms(own.view.run, mark_of(name), thread) : 0;
    pthread_mutex_unlock(&lock);
    return ms;
}

int rp_signpost_count_handles(int change)
{
    static atomic_int handles;
    return atomic_fetch_add(&handles, change) + change;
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

static bool search_process(const rp_process *process, void *signpost)
{
    char path[32];
    RP_FORMAT(path, "/proc/%d/fd", process->pid);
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
    bool found = own.view.run;
    if (found)
        *signpost = own.signpost;
    pthread_mutex_unlock(&lock);
    return found || rp_search_ancestors(search_process, signpost);
}
