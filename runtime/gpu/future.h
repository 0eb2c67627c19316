/* What future.c, which holds one result, shares with watcher.c, whose threads find it out. */
#ifndef RP_FUTURE_H
#define RP_FUTURE_H

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/driver.h"
#include "reprieve_cuda.h"

/* A callback is a future that only our threads hold. */
struct reprieve_future {
    CUcontext context;
    CUstream stream;
    pid_t thread; /* whose stream it is, for CU_STREAM_PER_THREAD; else 0 */
    reprieve_stream_callback *callback;
    void *argument;
    atomic_int holders;
    reprieve_future *next; /* in the watcher's queues */

    /* Held across calls to the driver, which may block, so no wait with a timeout takes it. */
    pthread_mutex_t event_lock;
    CUevent event;

    pthread_mutex_t lock;
    pthread_cond_t settled;
    reprieve_status status;
    char failure[256];
    int fd;
};

/* future.c */
/* Begins a visit to the stream's context, unless the stream is being captured. */
reprieve_status rp_stream_enter(int device, CUstream stream, const char *call, CUcontext *context,
                                rp_cuda_visit *visit);
/* Only the first result counts; true if this was it. A failure's text is taken from rp_error(). */
bool rp_future_settle(reprieve_future *future, reprieve_status status);
void rp_future_drop_event(reprieve_future *future);
void rp_future_release(reprieve_future *future);

/* watcher.c: takes over one hold on the future, unless it fails. */
reprieve_status rp_watcher_add(reprieve_future *future);

#endif
