#ifndef RP_THREAD_H
#define RP_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* Starts a thread with all signals blocked, so that the host program keeps receiving its own. */
reprieve_status rp_thread_start(pthread_t *thread, const char *name, void *(*body)(void *),
                                void *argument);

/* Waits for a signal on `condition`. False once rp_now_ms() has reached the deadline. */
bool rp_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ms);

#endif
