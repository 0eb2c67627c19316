#include "base/thread.h"

#include <signal.h>

#include "base/clock.h"

reprieve_status rp_thread_start(pthread_t *thread, const char *name, void *(*body)(void *),
                                void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        errno = failure;
        return rp_fail_errno("cannot start the %s thread", name);
    }
    pthread_setname_np(*thread, name);
    return REPRIEVE_OK;
}

bool rp_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ms)
{
    struct timespec deadline = rp_timespec(deadline_ms);
    return pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline) != ETIMEDOUT;
}
