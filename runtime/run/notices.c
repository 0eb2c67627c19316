#include "run/notices.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/reason.h"
#include "link/uninherited.h"

typedef struct {
    atomic_int number; /* 0 while not caught */
    struct sigaction before;
} caught_signal;

static _Atomic pid_t owner; /* the process whose run is open */
static rp_orders *_Atomic run_orders;
static atomic_int wake_fd = -1;
static atomic_int posters;
static atomic_uint waiting;
static atomic_uint stops;
static atomic_int requeue_number;
static bool term_passed_on;
static pthread_mutex_t handlers_lock = PTHREAD_MUTEX_INITIALIZER;
static caught_signal term;
static caught_signal requeue;

void rp_notices_post(uint32_t reasons)
{
    int number = errno;
    posters++;
    rp_orders *orders = run_orders;
    if (orders && reasons & RP_STOP_REASONS)
        rp_orders_notice_stop(orders);
    stops |= reasons & RP_STOP_REASONS;
    waiting |= reasons;
    eventfd_write(wake_fd, 1);
    posters--;
    errno = number;
}

static void on_signal(int number)
{
    pid_t catcher = owner;
    if (catcher && catcher != getpid()) {
        /* A child, signalled before it could put the handlers back: it is not a rank. */
        sigaction(number, number == SIGTERM ? &term.before : &requeue.before, NULL);
        raise(number);
        return;
    }
    rp_notices_post((number == SIGTERM ? RP_TERM : 0) | (number == requeue_number ? RP_SIGNAL : 0));
}

static bool is_handler(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void catch_signal(caught_signal *caught, int number)
{
    sigaction(number, NULL, &caught->before);
    caught->number = number;
    sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
}

/* A handler that the program has installed since is left in place. */
static void give_back(caught_signal *caught)
{
    int number = atomic_exchange(&caught->number, 0);
    struct sigaction current;
    if (number && !sigaction(number, NULL, &current) && current.sa_handler == on_signal)
        sigaction(number, &caught->before, NULL);
}

void rp_notices_stand_down(void)
{
    pthread_mutex_lock(&handlers_lock);
    give_back(&term);
    give_back(&requeue);
    pthread_mutex_unlock(&handlers_lock);
}

static void forget_in_child(void)
{
    pthread_mutex_init(&handlers_lock, NULL);
    rp_notices_stand_down();
    run_orders = NULL;
    wake_fd = -1;
    posters = 0;
    owner = 0;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

reprieve_status rp_notices_open(rp_orders *orders)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (!atomic_compare_exchange_strong(&owner, &(pid_t){0}, getpid()))
        return rp_fail(REPRIEVE_ERR_USAGE, "this process has a run open already; close that first");
    waiting = stops = 0;
    requeue_number = 0;
    term_passed_on = false;
    wake_fd = rp_uninherited(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (wake_fd < 0) {
        owner = 0;
        return rp_fail_errno("cannot prepare for signals");
    }
    run_orders = orders;
    catch_signal(&term, SIGTERM);
    return REPRIEVE_OK;
}

void rp_notices_catch(int requeue_signal)
{
    requeue_number = requeue_signal;
    struct sigaction current;
    if (!sigaction(requeue_signal, NULL, &current) && !is_handler(&current))
        catch_signal(&requeue, requeue_signal);
}

void rp_notices_retake_term(void)
{
    struct sigaction current;
    if (!term.number || sigaction(SIGTERM, NULL, &current) || current.sa_handler == on_signal)
        return;
    pthread_mutex_lock(&handlers_lock);
    if (term.number)
        catch_signal(&term, SIGTERM);
    pthread_mutex_unlock(&handlers_lock);
}

void rp_notices_pass_on_term(void)
{
    if (!(stops & RP_TERM) || term_passed_on || !is_handler(&term.before))
        return;
    term_passed_on = true;
    /* A real signal, because handlers may look at their context. */
    struct sigaction current;
    sigaction(SIGTERM, NULL, &current);
    if (current.sa_handler != on_signal)
        return;
    sigaction(SIGTERM, &term.before, NULL);
    raise(SIGTERM);
    sigaction(SIGTERM, &current, &term.before);
}

void rp_notices_close(void)
{
    rp_notices_stand_down();
    run_orders = NULL;
    int fd = atomic_exchange(&wake_fd, -1);
    while (posters) /* a handler on another thread may be about to use either */
        sched_yield();
    rp_uninherited_close(fd);
    owner = 0;
}

uint32_t rp_notices_stops(void)
{
    return stops;
}

int rp_notices_fd(void)
{
    return wake_fd;
}

uint32_t rp_notices_take(void)
{
    eventfd_read(wake_fd, &(eventfd_t){0});
    return atomic_exchange(&waiting, 0);
}
