/* A training program, on the library's own calls and link thread. Opening the run, the signal
 * handlers and the writing of files are modelled. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <sysexits.h>

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "run/member_thread.h"
#include "run/notices.h"
#include "run/run.h"
#include "store/checkpoint.h"
#include "world.h"

#define DIAL_POLL_MS 5
#define COLLECTIVE_POLL_MS (5 * RP_SECOND_MS)

struct write {
    rp_save_label *label;
    rp_written_fn *written;
    uint64_t state;
};

static rank *this_rank(void)
{
    return (rank *)acting;
}

static void wake_trainer(rank *self)
{
    if (!self->process.is_dead)
        wake(fibre_actor(self->trainer));
}

/* Ends the link thread's loop after this turn. */
DOUBLE(int, poll, struct pollfd *sources, nfds_t count, int timeout_ms)
{
    rank *self = this_rank();
    for (nfds_t i = 0; i < count; i++) {
        bool has_input = sources[i].fd ? network_is_readable(sources[i].fd) : self->untaken;
        sources[i].revents = has_input ? POLLIN : 0;
    }
    self->library->member.quitting = true;
    wake_at(&self->link_thread, now_ms + pick(timeout_ms, RP_SECOND_MS));
    return 0;
}

static void serve_link(void *argument)
{
    rank *self = argument;
    if (!self->library)
        return;
    rp_member_serve(&self->library->member);
    self->library->member.quitting = false;
    if (self->is_waiting)
        wake_trainer(self);
}

DOUBLE(reprieve_status, rp_thread_start, pthread_t *thread, const char *name, void *(*body)(void *),
       void *argument)
{
    (void)thread, (void)name, (void)body, (void)argument;
    return REPRIEVE_OK;
}

DOUBLE(bool, rp_wait_until, pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ms)
{
    (void)condition;
    rank *self = this_rank();
    if (now_ms >= deadline_ms)
        return false;
    pthread_mutex_unlock(lock);
    self->is_waiting = true;
    block_until(deadline_ms);
    self->is_waiting = false;
    pthread_mutex_lock(lock);
    return now_ms < deadline_ms;
}

DOUBLE(int, rp_address_connect, const rp_address *address)
{
    (void)address;
    rank *self = this_rank();
    return network_connect(self->run->listener, self->way, &self->link_thread);
}

DOUBLE(void, rp_log, const char *format, ...)
{
    (void)format;
}

void rank_notice(rank *self, uint32_t reasons)
{
    if (!self->library)
        return;
    if (reasons & RP_STOP_REASONS)
        rp_orders_notice_stop(&self->library->member.orders);
    self->stops |= reasons & RP_STOP_REASONS;
    self->untaken |= reasons;
    wake(&self->link_thread);
}

void rank_signal(rank *self, int signal)
{
    if (signal == SIGCONT)
        return;
    if (self->catches_signals)
        rank_notice(self, signal == SIGTERM ? RP_TERM : RP_SIGNAL);
    else if (now_ms >= self->process.frozen_until_ms)
        rank_end(self, signal);
}

DOUBLE(void, rp_notices_post, uint32_t reasons)
{
    rank_notice(this_rank(), reasons);
}

DOUBLE(uint32_t, rp_notices_take, void)
{
    uint32_t reasons = this_rank()->untaken;
    this_rank()->untaken = 0;
    return reasons;
}

DOUBLE(uint32_t, rp_notices_stops, void)
{
    return this_rank()->stops;
}

DOUBLE(int, rp_notices_fd, void)
{
    return 0;
}

DOUBLE(void, rp_notices_stand_down, void)
{
    this_rank()->catches_signals = false;
}

DOUBLE(void, rp_notices_close, void)
{
    this_rank()->catches_signals = false;
    this_rank()->library = NULL;
}

static void finish_write(void *argument)
{
    rank *self = argument;
    const struct write *done = self->write;
    rp_shard shard;
    self->write = NULL;
    done->written(done->label,
                  disk_write(self, done->label->step, done->label->serial, done->state, &shard),
                  &shard);
    wake_trainer(self);
}

DOUBLE(void, rp_writer_settle, rp_writer *writer)
{
    (void)writer;
    while (this_rank()->write)
        block_until(NEVER);
}

DOUBLE(void, rp_writer_free, rp_writer *writer)
{
    rp_writer_settle(writer);
}

DOUBLE(void, rp_writer_reserve, rp_writer *writer, const rp_state *state, uint64_t memory)
{
    (void)writer, (void)state, (void)memory;
}

DOUBLE(void, rp_writer_save, rp_writer *writer, const rp_state *state, const char *folder,
       uint32_t number, uint64_t memory, rp_written_fn *written, void *context)
{
    (void)state, (void)folder, (void)number;
    rank *self = this_rank();
    rp_writer_settle(writer);
    self->write = allot(sizeof *self->write);
    *self->write = (struct write){context, written, self->state};
    wake_at(&self->writer, now_ms + pick(1, world.plan.write_ms));
    if (!memory)
        rp_writer_settle(writer);
}

DOUBLE(reprieve_status, rp_collect, reprieve_run *library)
{
    (void)library;
    return REPRIEVE_OK;
}

DOUBLE(reprieve_status, rp_checkpoint_open, reprieve_checkpoint **checkpoint, const char *folder)
{
    *checkpoint = allot(sizeof **checkpoint);
    (*checkpoint)->manifest.step = strtoull(strrchr(folder, '-') + 1, NULL, 10);
    return REPRIEVE_OK;
}

DOUBLE(void, rp_checkpoint_close, reprieve_checkpoint *checkpoint)
{
    (void)checkpoint;
}

static reprieve_status load(void *self, reprieve_checkpoint *checkpoint)
{
    spend(pick(1, world.plan.write_ms));
    ((rank *)self)->state = checkpoint->manifest.step;
    return REPRIEVE_OK;
}

static void run_hook(void *argument)
{
    (void)argument;
    spend(pick(0, world.plan.write_ms));
}

static rp_channel *dial(rank *self)
{
    while (!self->run->listener)
        spend(pick(DIAL_POLL_MS, 200));
    rp_channel *channel = rp_channel_new(rp_address_connect(NULL), NULL, false);
    rp_message join = {.kind = RP_JOIN, .rank = self->number, .count = world.plan.ranks};
    RP_FORMAT(join.text, "node%u", self->way ? self->number : 0);
    rp_channel_send(channel, &join);
    rp_message answer;
    int got;
    while (!(got = rp_channel_receive(channel, &answer)))
        spend(DIAL_POLL_MS);
    return got > 0 ? channel : NULL;
}

static void prepare_library(rank *self)
{
    reprieve_run *library = self->library = calloc(1, sizeof *library);
    if (!library)
        abort();
    library->launch.rank = self->number;
    library->launch.ranks = world.plan.ranks;
    library->launch.settings = world.plan.settings;
    library->on_restore.call = load;
    library->on_restore.argument = self;
    reprieve_on_stop(library, run_hook, NULL);
    rp_member_start(&library->member, self->warden_socket);
    library->member.started = false;
    self->catches_signals = true;
}

static bool open_run(rank *self)
{
    reprieve_run *library = self->library;
    if (!self->number && !host_start(self))
        return false;
    library->host = self->number ? NULL : self->run->host;
    rp_channel *channel = dial(self);
    if (!channel)
        return false;
    rp_member_attach(&library->member, channel, &(rp_route){.same_node = !self->way}, self->number);
    rp_message welcome = rp_member_await(&library->member, RP_WELCOME, RP_WELCOME, NEVER);
    if (welcome.kind != RP_WELCOME)
        return false;
    library->every_steps = welcome.step;
    rp_member_tell_warden_open(&library->member, &(rp_wire_message){.verb = RP_WIRE_OPEN,
                                                                    .rank = self->number,
                                                                    .ranks = world.plan.ranks,
                                                                    .stop_ms = welcome.ms,
                                                                    .strikes = welcome.serial});
    self->run->opened++;
    return true;
}

static reprieve_status reduce(rank *self)
{
    rank *ranks = self->run->ranks;
    self->reached = self->state + 1;
    for (uint32_t i = 0; i < world.plan.ranks; i++)
        while (ranks[i].reached < self->reached) {
            if (ranks[i].process.is_dead && world.plan.collective_can_fail)
                return rp_fail(REPRIEVE_ERR_PEER, "the collective has failed");
            block_until(world.plan.collective_can_fail ? now_ms + COLLECTIVE_POLL_MS : NEVER);
        }
    for (uint32_t i = 0; i < world.plan.ranks; i++)
        if (i != self->number && ranks[i].state < self->reached)
            wake_trainer(&ranks[i]);
    return REPRIEVE_OK;
}

/* As reprieve_fetch() does. */
static reprieve_status await_data(rank *self)
{
    reprieve_run *library = self->library;
    while (now_ms < self->run->starved_until_ms) {
        spend(pick(100, 600));
        if (!reprieve_stop_pending(library))
            continue;
        rp_member_offer_idle(&library->member);
        rp_message order = rp_member_orders(&library->member, false);
        if (order.kind == RP_OVER)
            return rp_end_over(library, &order);
        if (order.reasons & RP_STOP_REASONS) {
            tally("run: a rank stopped while it waited for data");
            return rp_stop(library, &order);
        }
    }
    return REPRIEVE_OK;
}

static reprieve_status take_step(rank *self)
{
    REQUIRE(self->state == reprieve_completed(self->library),
            "it has taken %" PRIu64 " steps, but counts %" PRIu64, self->state,
            reprieve_completed(self->library));
    reprieve_status status = await_data(self);
    if (status)
        return status;
    while (self->is_stuck)
        block_until(NEVER);
    int64_t step_ms = world.plan.step_ms;
    spend(pick(step_ms / 2, step_ms));
    if (world.plan.has_collective && (status = reduce(self)))
        return status;
    spend(pick(0, step_ms / 4));
    self->state++;
    return REPRIEVE_OK;
}

static reprieve_status train(rank *self)
{
    const plan *job = &world.plan;
    reprieve_run *library = self->library;
    reprieve_status status = reprieve_restore(library);
    while (!status && !job->counts_own_steps &&
           !(status = reprieve_next(library, job->steps, NULL)))
        status = take_step(self);
    while (!status && self->state < job->steps)
        if (!(status = take_step(self)) && !(status = reprieve_step(library)) &&
            self->state % job->saves_every == 0)
            status = reprieve_save(library, self->state % 2 ? "odd" : NULL);
    return status == REPRIEVE_FINISHED ? REPRIEVE_OK : status;
}

static void check_stop(const rank *self)
{
    run *ours = self->run;
    if (!ours->has_stopped)
        tally("run: stopped");
    REQUIRE(!ours->has_stopped || ours->stop_step == self->state,
            "ranks stop at steps %" PRIu64 " and %" PRIu64, ours->stop_step, self->state);
    REQUIRE(disk_newest_step() >= self->state, "it stops at step %" PRIu64 ", which is not saved",
            self->state);
    ours->has_stopped = true;
    ours->stop_step = self->state;
}

static void check_failure(const rank *self, reprieve_status status)
{
    TRACE("fails: %s", rp_error());
    /* The program is correct, so ranks can disagree only through the library's fault. */
    REQUIRE(status != REPRIEVE_ERR_USAGE, "ranks disagree: %s", rp_error());
    if (!is_healthy(self->run))
        return;
    /* Rank 0 cannot wait for ever to see its last words arrive. */
    if (self->run->has_said_goodbye && self->run->disturbed_ms)
        tally("window: a rank was out of reach when rank 0 closed the run");
    else
        violate("a healthy run fails: %s", rp_error());
}

static void run_program(void *argument)
{
    rank *self = argument;
    if (!open_run(self)) {
        REQUIRE(!is_healthy(self->run), "a healthy run cannot be opened");
        rank_end(self, W_EXITCODE(1, 0));
        return;
    }
    reprieve_status status = train(self);
    if (status == REPRIEVE_STOPPED)
        check_stop(self);
    if (status < 0) {
        check_failure(self, status);
        reprieve_abandon(self->library);
    } else if (status) {
        reprieve_close(self->library);
    } else if ((status = reprieve_close(self->library)) < 0) {
        check_failure(self, status);
    }
    REQUIRE(status || disk_newest_step() == world.plan.steps, "it ends with its work unsaved");
    spend(pick(0, 300));
    rank_end(self, W_EXITCODE(status < 0 ? 1 : status ? EX_TEMPFAIL : 0, 0));
}

void rank_start(rank *self)
{
    RP_FORMAT(self->process.name, "%" PRId64 "/rank %u", self->run->restarts, self->number);
    self->link_thread = new_actor(&self->process, serve_link, self);
    self->writer = new_actor(&self->process, finish_write, self);
    self->warden = warden_start(self->run, self);
    prepare_library(self);
    self->trainer = fibre_start(&self->process, run_program, self);
}

void rank_end(rank *self, int status)
{
    if (self->process.is_dead)
        return;
    TRACE("%s ends with status %#x, at step %" PRIu64, self->process.name, status, self->state);
    self->process.is_dead = true;
    self->catches_signals = false;
    network_close_all_of(&self->process);
    if (self->library) {
        rp_uplink_close(&self->library->member.link);
        free(self->library->hooks);
        free(self->library);
        self->library = NULL;
    }
    if (!self->number)
        host_free(self->run);
    warden_task_ended(self->warden, status);
}
