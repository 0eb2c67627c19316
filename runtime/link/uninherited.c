#include "link/uninherited.h"

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

#define FD_LIMIT (1 << 20) /* Linux's own default ceiling */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool marked[FD_LIMIT];
static int highest = -1;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_in_child(void)
{
    for (; highest >= 0; highest--)
        if (marked[highest]) {
            marked[highest] = false;
            close(highest);
        }
    after_fork();
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork, close_in_child);
}

static void mark(int fd, bool value)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (fd < 0 || fd >= FD_LIMIT)
        return;
    pthread_mutex_lock(&lock);
    marked[fd] = value;
    if (fd > highest)
        highest = fd;
    pthread_mutex_unlock(&lock);
}

int rp_uninherited(int fd)
{
    mark(fd, true);
    return fd;
}

void rp_uninherited_close(int fd)
{
    int number = errno;
    mark(fd, false);
    if (fd >= 0)
        close(fd);
    errno = number;
}
