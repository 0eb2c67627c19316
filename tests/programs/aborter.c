/* Preloaded, it makes any program an MPI rank that calls MPI_Abort when it gets SIGUSR2.
 * WITH_PMIX, it makes the calls that Open MPI would. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#ifdef WITH_PMIX
#include <pmix.h>

static void join_job(void)
{
    PMIx_Init(&(pmix_proc_t){0}, NULL, 0);
}

static void abort_job(void)
{
    PMIx_Abort(9, "on cue", NULL, 0);
}

__attribute__((destructor)) static void leave_job(void)
{
    PMIx_Finalize(NULL, 0);
}
#else
#include <mpi.h>

static void join_job(void)
{
    /* Shared memory would leave files behind a rank that is killed. */
    setenv("UCX_TLS", "tcp,self", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
}

static void abort_job(void)
{
    MPI_Abort(MPI_COMM_WORLD, 9);
}
#endif

static sigset_t cue;

static void *abort_on_cue(void *unused)
{
    sigwait(&cue, &(int){0});
    abort_job();
    return unused;
}

__attribute__((constructor)) static void join(void)
{
    sigemptyset(&cue);
    sigaddset(&cue, SIGUSR2);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &cue, NULL);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    join_job();
    pthread_create(&(pthread_t){0}, NULL, abort_on_cue, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
