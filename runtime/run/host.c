#include "run/host.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "lease/desk.h"
#include "link/hub.h"
#include "link/uninherited.h"
#include "run/clerk.h"
#include "run/rendezvous.h"

/* For ranks to read their last message and hang up. */
#define LINGER_MS (2 * RP_SECOND_MS)
/* On a busy node, or a suspended one, a try can time out. */
#define SELF_DIAL_TRIES 10

struct rp_host {
    const rp_launch *launch;
    const rp_deadline *deadline;
    rp_owner *owner;
    uint64_t epoch;
    rp_address address;
    rp_catalog catalog;
    rp_clerk *clerk;
    int mailbox[2]; /* a pipe of letters from other threads */
    pthread_t thread;
    bool started;

    /* The rest belongs to the thread. */
    struct event_base *loop;
    struct event *mail;
    struct event *timer;
    rp_hub *hub;
    rp_desk *desk;
    rp_coordinator *coordinator;
    rp_awake_clock clock;
    uint64_t lease_requests;
    int64_t status_due_ms;
    int64_t quit_by_ms;
    bool out_of_memory;
};

typedef struct {
    enum {
        CLERK_REPORT,
        LISTEN,
        QUIT
    } kind;
    int listener;
    rp_message message;
} letter;

_Static_assert(sizeof(letter) <= PIPE_BUF, "a letter must be written whole");

static void post(rp_host *host, const letter *sent)
{
    (void)!TEMP_FAILURE_RETRY(write(host->mailbox[1], sent, sizeof *sent));
}

static void on_clerk_report(void *host, const rp_message *message)
{
    post(host, &(letter){.kind = CLERK_REPORT, .message = *message});
}

static int64_t tick(rp_host *host)
{
    int64_t now_ms = rp_awake_ms(&host->clock);
    return rp_coordinator_tick(host->coordinator, now_ms) - now_ms;
}

static void on_mail(int pipe, short events, void *argument)
{
    (void)events;
    rp_host *host = argument;
    letter received;
    if (read(pipe, &received, sizeof received) != sizeof received)
        return;
    tick(host);
    const rp_message *message = &received.message;
    if (received.kind == QUIT)
        host->quit_by_ms = rp_now_ms() + LINGER_MS;
    else if (received.kind == LISTEN)
        rp_hub_listen(host->hub, received.listener);
    else if (message->kind == RP_SAVED)
        rp_coordinator_committed(host->coordinator, message);
    else
        rp_coordinator_fail(host->coordinator, message->status, "%s", message->text);
}

static void report_leases(rp_host *host)
{
    uint64_t before = host->lease_requests;
    host->lease_requests = rp_desk_requests(host->desk);
    if (host->lease_requests != before)
        rp_coordinator_leases_used(host->coordinator);
}

static void on_received(void *argument, uint32_t rank, const rp_message *message)
{
    rp_host *host = argument;
    tick(host);
    report_leases(host);
    rp_coordinator_receive(host->coordinator, rank, message);
}

static void on_lost(void *argument, uint32_t rank, rp_ending ending)
{
    rp_host *host = argument;
    tick(host);
    if (ending == RP_HUNG_UP)
        rp_coordinator_lost(host->coordinator, rank);
    else if (ending == RP_RESET)
        rp_coordinator_reset(host->coordinator, rank);
}

static void on_guest(void *host, rp_channel *channel, const rp_message *first)
{
    (void)first;
    rp_desk_admit(((rp_host *)host)->desk, channel);
}

static void on_hub_failure(void *host)
{
    rp_coordinator_fail(((rp_host *)host)->coordinator, REPRIEVE_ERR_SYSTEM, "%s", rp_error());
}

static void on_timer(int fd, short events, void *argument)
{
    (void)fd, (void)events, (void)argument; /* it only ends the loop's wait */
}

static void send_to_rank(void *host, uint32_t rank, const rp_message *message)
{
    rp_hub_send(((rp_host *)host)->hub, rank, message);
}

static void assign_to_clerk(void *argument, const rp_chore *chore)
{
    rp_host *host = argument;
    host->out_of_memory |= !rp_clerk_assign(host->clerk, chore);
}

static void announce_expiry(void *host, const char *sentence)
{
    rp_chore chore = {.kind = RP_CHORE_ANNOUNCE, .event = "lease_expired"};
    RP_COPY(chore.about.text, sentence);
    assign_to_clerk(host, &chore);
}

/* More often at first, when people look. */
static void report_status(rp_host *host)
{
    int64_t now_ms = host->clock.ms;
    if (now_ms < host->status_due_ms)
        return;
    host->status_due_ms = now_ms + MIN(RP_SECOND_MS + now_ms / 16, RP_STATUS_EVERY_MS);
    json_t *status = rp_coordinator_describe(host->coordinator);
    json_object_set_new(status, "semaphores", rp_desk_describe(host->desk));
    rp_status_add_deadline(status, host->deadline);
    rp_clerk_post_status(host->clerk, status);
}

static void *serve(void *argument)
{
    rp_host *host = argument;
    while (!host->quit_by_ms || (rp_hub_connected(host->hub) && rp_now_ms() < host->quit_by_ms)) {
        if (host->out_of_memory)
            rp_coordinator_fail(host->coordinator, REPRIEVE_ERR_SYSTEM, "rank 0 is out of memory");
        struct timeval wait = rp_timeval(tick(host));
        report_leases(host);
        report_status(host);
        evtimer_add(host->timer, &wait);
        event_base_loop(host->loop, EVLOOP_ONCE);
    }
    return NULL;
}

/* Tasks of one array that share a directory would each resume from the other's work. */
static reprieve_status check_array_task(const rp_catalog *catalog, const rp_job *job)
{
    for (size_t i = 0; i < catalog->count; i++) {
        json_int_t array;
        json_int_t task;
        if (!json_unpack(catalog->commits[i].manifest.notes, "{sIsI}", "array", &array,
                         "array_task", &task) &&
            array == job->array_id && task != job->array_task)
            return rp_fail(REPRIEVE_ERR_MISMATCH,
                           "%s belongs to task %lld of this job array, and this is task %" PRId64
                           "; put %%a in the run directory's name",
                           catalog->commits[i].name, task, job->array_task);
    }
    return REPRIEVE_OK;
}

static reprieve_status build_coordinator(rp_host *host, const rp_history *history)
{
    const rp_launch *launch = host->launch;
    reprieve_status readable = rp_catalog_read(launch->directory, &host->catalog);
    if (!readable)
        readable = check_array_task(&host->catalog, &launch->job);
    host->coordinator = rp_coordinator_new(&(rp_coordinator_setup){
        .ranks = launch->ranks,
        .settings = launch->settings,
        .catalog = &host->catalog,
        .obstacle = rp_report(RP_RESTORED, readable),
        .stop_ms = history->stop_ms,
        .strikes = (uint32_t)history->strikes + 1,
        .context = host,
        .send = send_to_rank,
        .assign = assign_to_clerk,
    });
    return host->coordinator ? REPRIEVE_OK : rp_fail_memory();
}

static reprieve_status build_loop(rp_host *host)
{
    if (pipe2(host->mailbox, O_CLOEXEC) || !(host->loop = event_base_new()))
        return rp_fail_errno("cannot start the coordinator");
    host->mail = event_new(host->loop, host->mailbox[0], EV_READ | EV_PERSIST, on_mail, host);
    host->timer = evtimer_new(host->loop, on_timer, NULL);
    int listener;
    reprieve_status status = rp_address_listen_locally(&host->address, &listener);
    if (status)
        return status;
    host->hub =
        rp_hub_new(host->loop, &host->address.key, host->launch->ranks,
                   &(rp_hub_handlers){host, on_received, on_lost, on_guest, on_hub_failure});
    host->desk = rp_desk_new(host->loop, host->epoch, announce_expiry, host);
    if (!host->hub || !host->desk || !host->mail || !host->timer || event_add(host->mail, NULL)) {
        rp_uninherited_close(listener);
        return rp_fail_memory();
    }
    rp_hub_listen(host->hub, listener);
    return REPRIEVE_OK;
}

reprieve_status rp_host_start(rp_host **made, const rp_launch *launch, const rp_deadline *deadline,
                              bool (*give_up)(void))
{
    rp_host *host = *made = malloc(sizeof *host);
    if (!host)
        return rp_fail_memory();
    *host = (rp_host){.launch = launch, .deadline = deadline, .mailbox = {-1, -1}};
    reprieve_status status = rp_owner_claim(&host->owner, launch->directory, &launch->job, give_up);
    if (status == REPRIEVE_ERR_OWNED)
        rp_rendezvous_refuse(launch);
    if (status)
        return status;
    host->epoch = rp_owner_epoch(host->owner);

    rp_history history = rp_history_read(launch->directory, launch->job.id);
    rp_clerk_setup clerk = {launch, host->owner, history, host, on_clerk_report};
    if ((status = build_coordinator(host, &history)) || (status = build_loop(host)) ||
        (status = rp_clerk_start(&host->clerk, &clerk)) ||
        (status = rp_thread_start(&host->thread, "reprieve-host", serve, host)))
        return status;
    host->started = true;
    return REPRIEVE_OK;
}

reprieve_status rp_host_join(rp_host *host, const rp_message *join, rp_channel **channel)
{
    for (int tries = 0; tries < SELF_DIAL_TRIES; tries++)
        if ((*channel = rp_address_dial(&host->address, true, join)))
            return rp_rendezvous_publish(host->launch, host->epoch, &host->address);
    return rp_fail_errno("rank 0 cannot reach its own coordinator");
}

reprieve_status rp_host_answer_knock(rp_host *host)
{
    if (host->address.port || !rp_rendezvous_has_knock(host->launch, host->epoch))
        return REPRIEVE_OK;
    const rp_value *interface = &host->launch->settings.value[RP_SET_INTERFACE];
    letter listen = {.kind = LISTEN};
    reprieve_status status = rp_address_listen_on_network(
        &host->address, interface->form == RP_AUTO ? NULL : interface->text, &listen.listener);
    if (status)
        return status;
    post(host, &listen);
    return rp_rendezvous_publish(host->launch, host->epoch, &host->address);
}

void rp_host_stop(rp_host *host, const rp_message *ending)
{
    if (!host)
        return;
    if (host->started) {
        post(host, &(letter){.kind = QUIT});
        pthread_join(host->thread, NULL);
    }
    rp_clerk_stop(host->clerk, ending);
    rp_owner_release(host->owner);
    rp_hub_free(host->hub);
    rp_desk_free(host->desk);
    rp_coordinator_free(host->coordinator);
    rp_catalog_free(&host->catalog);
    if (host->mail)
        event_free(host->mail);
    if (host->timer)
        event_free(host->timer);
    if (host->loop)
        event_base_free(host->loop);
    rp_uninherited_close(host->mailbox[0]);
    rp_uninherited_close(host->mailbox[1]);
    free(host);
}

const rp_address *rp_host_address(const rp_host *host)
{
    return &host->address;
}

uint64_t rp_host_epoch(const rp_host *host)
{
    return host->epoch;
}
