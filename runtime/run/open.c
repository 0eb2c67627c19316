/* Opening and closing. */
#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/reason.h"
#include "base/text.h"
#include "lease/signpost.h"
#include "link/uninherited.h"
#include "run/clerk.h"
#include "run/notices.h"
#include "run/rendezvous.h"
#include "run/run.h"

/* For saves that had begun before the run was given up. Other ranks may never write their part. */
#define LINGER_MS (5 * RP_SECOND_MS)
#define KNOCK_POLL_MS 10
/* Ranks that are nearly there may still join, and then all stop together. */
#define TERM_GRACE_MS (3 * RP_SECOND_MS)

static reprieve_run *_Atomic open_run;
static int64_t term_seen_ms;

static void disown_in_child(void)
{
    reprieve_run *run = atomic_exchange(&open_run, NULL);
    if (run)
        run->stage = RP_FORKED;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, disown_in_child);
}

static bool term_is_overdue(void)
{
    if (!(rp_notices_stops() & RP_TERM))
        return false;
    if (!term_seen_ms)
        term_seen_ms = rp_now_ms();
    return rp_now_ms() >= term_seen_ms + TERM_GRACE_MS;
}

static reprieve_status connect_to_coordinator(reprieve_run *run)
{
    const rp_launch *launch = &run->launch;
    rp_message join = {.kind = RP_JOIN,
                       .rank = launch->rank,
                       .count = launch->ranks,
                       .size = rp_signpost_count_handles(0) > 0};
    RP_COPY(join.text, launch->job.node);
    rp_channel *channel = NULL;
    reprieve_status status;
    if (launch->rank > 0) {
        status =
            rp_rendezvous_join(launch, &join, term_is_overdue, &channel, &run->route, &run->epoch);
    } else if (!(status =
                     rp_host_start(&run->host, launch, &run->member.deadline, term_is_overdue))) {
        run->epoch = rp_host_epoch(run->host);
        run->route = (rp_route){*rp_host_address(run->host), .same_node = true};
        status = rp_host_join(run->host, &join, &channel);
    }
    if (channel)
        rp_member_attach(&run->member, channel, &run->route, launch->rank);
    return status;
}

static reprieve_status await_welcome(reprieve_run *run, rp_message *welcome)
{
    int64_t patience_ms = 2 * rp_join_patience_ms(&run->launch.settings) + RP_MINUTE_MS;
    for (rp_awake_clock clock = {0}; rp_awake_ms(&clock) < patience_ms;) {
        *welcome =
            rp_member_await(&run->member, RP_WELCOME, RP_WELCOME, rp_now_ms() + KNOCK_POLL_MS);
        if (welcome->kind == RP_WELCOME)
            return REPRIEVE_OK;
        if (welcome->kind == RP_OVER)
            return welcome->status < 0 ? rp_adopt(welcome) : REPRIEVE_STOPPED;
        if (term_is_overdue())
            return REPRIEVE_STOPPED;
        reprieve_status status = run->host ? rp_host_answer_knock(run->host) : REPRIEVE_OK;
        if (status)
            return status;
    }
    return rp_fail(REPRIEVE_ERR_PEER, "rank 0 has stopped answering; check its node");
}

static reprieve_status join_the_others(reprieve_run *run)
{
    rp_notices_catch((int)run->launch.settings.value[RP_SET_SIGNAL].number);
    run->state = rp_state_new();
    run->writer = rp_writer_new();
    if (!run->state || !run->writer)
        return rp_fail_memory();
    rp_message welcome;
    reprieve_status status;
    if ((status = connect_to_coordinator(run)) || (status = await_welcome(run, &welcome)))
        return status;
    if (run->host)
        run->route.address = *rp_host_address(run->host);
    run->ranks_on_node = welcome.count;
    run->every_steps = welcome.step;
    run->may_resume = welcome.size;

    rp_wire_message open = {.verb = RP_WIRE_OPEN,
                            .rank = run->launch.rank,
                            .ranks = run->launch.ranks,
                            .stop_ms = welcome.ms,
                            .strikes = welcome.serial,
                            .fd = rp_open_journal_folder(run->launch.directory)};
    rp_member_tell_warden_open(&run->member, &open);
    rp_uninherited_close(open.fd);
    rp_stop_view view = rp_stop_view_of(run);
    return rp_signpost_put_up(&(rp_signpost){run->route, run->launch.rank}, &view);
}

/* `failure` is NULL, or what to tell the other ranks of this one. Keeps this thread's error. */
static void destroy(reprieve_run *run, const char *failure)
{
    rp_message error = rp_report(RP_OVER, REPRIEVE_ERR_SYSTEM);
    rp_member_tell_warden_end(&run->member, failure ? RP_OUTCOME_FAILED : RP_OUTCOME_CLOSED,
                              failure ? rp_notices_stops() & RP_STOP : 0);
    rp_signpost_take_down();
    rp_writer_free(run->writer);
    rp_leave(run, failure);
    rp_vote_close(run);
    rp_member_stop(&run->member);
    rp_share_release(&run->share);
    rp_state_free(run->state);
    rp_gpu_free(run->gpu);
    open_run = NULL;
    free(run->hooks);
    rp_notices_pass_on_term();
    rp_notices_close();
    free(run);
    rp_adopt(&error);
}

reprieve_status reprieve_open(reprieve_run **opened, const char *directory,
                              const char *const *settings)
{
    if (!opened)
        return rp_fail(REPRIEVE_ERR_USAGE, "open: give a place for the run");
    *opened = NULL;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (sodium_init() < 0)
        return rp_fail(REPRIEVE_ERR_SYSTEM, "cannot initialise libsodium");
    reprieve_run *run = calloc(1, sizeof *run);
    reprieve_status status = run ? rp_notices_open(&run->member.orders) : rp_fail_memory();
    if (status) {
        free(run);
        return status;
    }
    open_run = run;
    term_seen_ms = 0;
    rp_voter_forget_abort();

    int warden;
    status = rp_launch_discover(&run->launch, directory, settings, &warden);
    reprieve_status started = rp_member_start(&run->member, warden);
    if (!status)
        status = started ? started : join_the_others(run);
    if (!status) {
        *opened = run;
        return REPRIEVE_OK;
    }
    char failure[RP_ERROR_MAX];
    RP_FORMAT(failure, "could not open the run: %s", rp_error());
    destroy(run, rp_end(run, status) < 0 ? failure : NULL);
    return status;
}

static reprieve_status save_what_is_left(reprieve_run *run)
{
    reprieve_status status = rp_end_last_step(run);
    if (!status)
        status = rp_vote_drain(run);
    if (!status)
        status = rp_commit_progress(run, RP_CLOSE);
    rp_message misuse = rp_member_misuse(&run->member);
    return misuse.status ? rp_adopt(&misuse) : status;
}

reprieve_status reprieve_close(reprieve_run *run)
{
    /* In a child the run's threads are gone, perhaps with its locks held: touch nothing. */
    if (!run || run->stage == RP_FORKED)
        return REPRIEVE_OK;
    reprieve_status status = REPRIEVE_OK;
    if (run->stage == RP_RUNNING) {
        status = rp_end(run, save_what_is_left(run));
        run->has_closed = !status;
    }
    /* A mistake in the program or the checkpoint would only be met again after a requeue. */
    reprieve_status ending = run->ending.status;
    if (ending == REPRIEVE_ERR_SYSTEM || ending == REPRIEVE_ERR_PEER || ending == REPRIEVE_ERR_GPU)
        rp_member_tell_warden_end(&run->member, RP_OUTCOME_FAILED, rp_notices_stops() & RP_STOP);
    destroy(run, NULL);
    return status;
}

/* False if the run had ended anyway, and is now closed. */
static bool give_up(reprieve_run *run)
{
    if (!run || run->stage == RP_FORKED || run->stage == RP_HAS_ENDED) {
        reprieve_close(run);
        return false;
    }
    rp_writer_free(run->writer);
    run->writer = NULL;
    rp_member_linger_for_saves(&run->member, rp_now_ms() + LINGER_MS);
    return true;
}

void reprieve_quit(reprieve_run *run)
{
    if (!give_up(run))
        return;
    RP_FORMAT(run->ending.text, "quit at step %" PRIu64 ", without saving",
              reprieve_completed(run));
    destroy(run, NULL);
}

void reprieve_abandon(reprieve_run *run)
{
    if (!give_up(run))
        return;
    char failure[64];
    RP_FORMAT(failure, "gave up after step %" PRIu64 "; see its output", reprieve_completed(run));
    run->ending.status = REPRIEVE_ERR_PEER;
    RP_FORMAT(run->ending.text, "rank %u %s", run->launch.rank, failure);
    destroy(run, failure);
}
