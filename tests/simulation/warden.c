/* The product's policy, in a model of the warden's loop: one for each task, and the script's. */
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "link/pulse.h"
#include "scontrol.h"
#include "warden/policy.h"
#include "warden/scontrol.h"

#define DEFERENCE_MS (3 * RP_SECOND_MS)
#define SURVIVOR_GRACE_MS (30 * RP_SECOND_MS)
#define VIGIL_TICK_MS (2 * RP_SECOND_MS)
#define ACTIONS_MAX 100

struct warden {
    process process;
    actor loop;
    run *run;
    rank *task;
    rp_policy policy;

    int rank_socket;
    int64_t rank_number;
    bool is_attached;
    bool has_stopped;
    int64_t kill_survivor_ms;

    int warden_socket; /* between rank 0's and the script's */
    bool is_step_open;
    bool told_of_preemption;

    uint32_t signals;
    uint32_t signals_to_task;
    bool has_task_ended;
    bool is_task_reaped;
    int task_status;

    scontrol_call *call;
    scontrol_call *answer; /* to its latest query, unless a requeue has followed */
};

static bool said_incomplete;

DOUBLE(int, posix_spawnp, pid_t *child, const char *program,
       const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
       char *const arguments[], char *const environment[])
{
    (void)child, (void)program, (void)actions, (void)attributes, (void)environment;
    said_incomplete = arguments[2] && !strcmp(arguments[2], "Incomplete");
    return 0;
}

process *warden_process(warden *self)
{
    return &self->process;
}

static void tell(int socket, rp_wire_verb verb, uint32_t reasons)
{
    rp_wire_send(socket, &(rp_wire_message){.verb = verb, .reasons = reasons});
}

static void end_rank(warden *self, rp_outcome outcome, uint32_t reasons)
{
    TRACE("its rank has ended with outcome %d (%s)", outcome, rp_name_reasons(reasons).text);
    self->is_attached = false;
    self->has_stopped = outcome == RP_OUTCOME_STOPPED;
    rp_policy_rank_ended(&self->policy, now_ms, self->rank_number, true, outcome, reasons);
    if (rp_is_failure(outcome, reasons))
        self->kill_survivor_ms = now_ms + SURVIVOR_GRACE_MS;
}

static void hear_rank(warden *self, rp_wire_message *message)
{
    if (!self->is_attached) {
        if (self->has_stopped && message->verb == RP_WIRE_END &&
            message->outcome == RP_OUTCOME_BROKEN)
            rp_policy_stop_broke(&self->policy, now_ms, self->rank_number);
    } else if (message->verb == RP_WIRE_END) {
        end_rank(self, message->outcome, message->reasons);
    } else if (message->verb == RP_WIRE_NOTICE) {
        rp_policy_told(&self->policy, now_ms, message->reasons & RP_STOP);
        tell(self->warden_socket, RP_WIRE_NOTICE, message->reasons & RP_STOP);
    } else {
        self->rank_number = self->task->number;
        rp_policy_progress(&self->policy, message);
        message->verb = RP_WIRE_PROGRESS;
        self->is_step_open = rp_wire_send(self->warden_socket, message);
    }
}

static void end_step(warden *self, rp_outcome outcome)
{
    if (self->is_step_open && !self->task)
        rp_policy_step_ended(&self->policy, now_ms, outcome);
    self->is_step_open = false;
}

static void hear_warden(warden *self, rp_wire_message *message)
{
    if (message->verb == RP_WIRE_NOTICE) {
        rp_policy_told(&self->policy, now_ms, message->reasons);
    } else if (message->verb == RP_WIRE_END) {
        end_step(self, message->outcome);
    } else {
        if (!self->is_step_open)
            rp_policy_step_opened(&self->policy);
        self->is_step_open = true;
        rp_policy_progress(&self->policy, message);
    }
}

/* False as the connection ends. */
static bool read_socket(warden *self, int *socket, void (*hear)(warden *, rp_wire_message *))
{
    rp_wire_message message;
    int got = 0;
    while (*socket >= 0 && (got = rp_wire_receive(*socket, &message)) > 0)
        hear(self, &message);
    if (got < 0)
        *socket = -1;
    return got >= 0;
}

static void signal_task(warden *self, int signal)
{
    if (self->task)
        rank_signal(self->task, signal);
    else if (signal != SIGCONT)
        warden_task_ended(self, signal);
}

static void take_events(warden *self)
{
    if (!read_socket(self, &self->rank_socket, hear_rank) && self->is_attached)
        end_rank(self, RP_OUTCOME_FAILED, 0);
    if (!read_socket(self, &self->warden_socket, hear_warden))
        end_step(self, RP_OUTCOME_FAILED);
    for (int signal; (signal = ffs((int)self->signals));) {
        uint32_t bit = 1U << (signal - 1);
        bool reached_task = self->signals_to_task & bit;
        self->signals &= ~bit;
        if (rp_policy_signal(&self->policy, now_ms, signal, reached_task) != RP_HOLD_BACK &&
            !reached_task)
            signal_task(self, signal);
    }
    if (self->has_task_ended && !self->is_task_reaped) {
        self->is_task_reaped = true;
        rp_policy_task_ended(&self->policy, now_ms, self->task_status);
    }
    scontrol_call *call = self->call;
    if (!call || !call->has_returned)
        return;
    self->call = NULL;
    if (call->is_requeue) {
        rp_policy_requeue_returned(&self->policy, now_ms);
        return;
    }
    if (call->is_answered)
        self->answer = call;
    rp_policy_answered(&self->policy, now_ms, call->is_answered ? &call->facts : NULL);
}

/* Gives up a rank that is frozen, and kills one that has outlived its run. */
static void keep_vigil(warden *self)
{
    rank *task = self->task;
    if (!task || task->process.is_dead)
        return;
    int64_t patience_ms = rp_silence_patience_ms(&world.plan.settings);
    if (self->is_attached && now_ms < task->process.frozen_until_ms &&
        now_ms - task->frozen_ms >= patience_ms + DEFERENCE_MS) {
        end_rank(self, RP_OUTCOME_FAILED, 0);
        network_close(self->rank_socket);
        self->rank_socket = -1;
    }
    if (now_ms >= self->kill_survivor_ms && !rp_policy_is_busy(&self->policy, now_ms))
        rank_end(task, SIGKILL);
    wake_at(&self->loop, now_ms + VIGIL_TICK_MS);
}

static void call_controller(warden *self, scontrol_call call)
{
    call.from = self->run;
    call.caller = &self->loop;
    self->call = allot(sizeof call);
    *self->call = call;
    slurm_call(self->call);
}

static void requeue(warden *self, const rp_action *action)
{
    TRACE("requeues for %s", rp_name_reasons(action->reasons).text);
    const scontrol_call *answer = self->answer;
    self->answer = NULL;
    REQUIRE(answer && answer->facts.running && answer->facts.restarts == self->run->restarts,
            "it requeues without having heard that its own run is running");
    REQUIRE(action->reasons != RP_FAILURE || !is_healthy(self->run) || self->run->has_said_goodbye,
            "a healthy run is requeued as failed");
    REQUIRE(action->quiet || !(self->policy.known.reasons & RP_STOP),
            "it requeues a run that was asked to stop");
    rp_scontrol scontrol;
    rp_scontrol_init(&scontrol, "scontrol", &self->policy.known.job);
    rp_scontrol_requeue(&scontrol);
    close(scontrol.output);
    tally(!self->task                      ? "requeue: called by the script's warden"
          : rp_policy_leads(&self->policy) ? "requeue: called by the leading warden"
                                           : "requeue: called by a deputy");
    call_controller(self, (scontrol_call){.is_requeue = true,
                                          .only_if_running = said_incomplete,
                                          .is_late = answer && answer->is_late});
}

/* A verdict that leaves the job to end must have grounds in what has happened. */
static void conclude(const warden *self, const rp_action *action)
{
    const struct {
        const char *end;
        bool is_grounded;
    } verdicts[RP_VERDICT_UNREACHABLE + 1] = {
        [RP_VERDICT_ASKED_TO_STOP] = {"end: asked to stop", world.was_asked_to_stop},
        [RP_VERDICT_NO_CAUSE] = {"end: a plain SIGTERM", self->run->had_plain_term},
        [RP_VERDICT_TOO_MANY_RESTARTS] =
            {"end: too many restarts",
             self->run->restarts >= world.plan.settings.value[RP_SET_MAX_RESTARTS].number},
        [RP_VERDICT_NO_PROGRESS] = {"end: no progress", self->run->restarts > 0},
    };
    TRACE("concludes with verdict %d%s", action->verdict, action->quiet ? ", quietly" : "");
    if (self->run == world.run && verdicts[action->verdict].is_grounded)
        world.stated_end = verdicts[action->verdict].end;
}

static void update_script(warden *self)
{
    const rp_policy *policy = &self->policy;
    if (!self->task)
        return;
    if (policy->known.facts.preempted && !self->told_of_preemption) {
        self->told_of_preemption = true;
        tell(self->warden_socket, RP_WIRE_NOTICE, RP_PREEMPT);
    }
    if (self->is_step_open && !policy->ranks && policy->phase != RP_DECIDING) {
        self->is_step_open = false;
        rp_wire_send(self->warden_socket,
                     &(rp_wire_message){.verb = RP_WIRE_END, .outcome = policy->outcome});
    }
}

static void leave(warden *self, int status)
{
    if (self->process.is_dead)
        return;
    TRACE("%s ends with status %#x", self->process.name, status);
    self->process.is_dead = true;
    network_close_all_of(&self->process);
    if (!self->task) {
        slurm_script_exited(self->run);
        return;
    }
    rank_end(self->task, SIGKILL);
    slurm_task_exited(self->task, status);
}

static void act(warden *self, const rp_action *action)
{
    switch (action->kind) {
    case RP_DO_NOTIFY:
        TRACE("notifies: %s", rp_name_reasons(action->reasons).text);
        tell(self->rank_socket, RP_WIRE_NOTICE, action->reasons);
        break;
    case RP_DO_NOTIFY_STEPS:
        tell(self->warden_socket, RP_WIRE_NOTICE, action->reasons);
        break;
    case RP_DO_PASS_TERM:
        signal_task(self, SIGTERM);
        break;
    case RP_DO_QUERY:
        call_controller(self, (scontrol_call){0});
        break;
    case RP_DO_REQUEUE:
        requeue(self, action);
        break;
    case RP_DO_CONCLUDE:
        conclude(self, action);
        break;
    case RP_DO_RELEASE:
        tell(self->rank_socket, RP_WIRE_RELEASE, 0);
        break;
    case RP_DO_EXIT:
        update_script(self);
        leave(self, action->status);
        break;
    default:
        break;
    }
}

static void serve(void *argument)
{
    warden *self = argument;
    take_events(self);
    keep_vigil(self);
    rp_action action;
    for (int count = 0; (action = rp_policy_next(&self->policy, now_ms)).kind; count++) {
        act(self, &action);
        REQUIRE(count < ACTIONS_MAX, "a warden spins");
        if (self->process.is_dead || count == ACTIONS_MAX)
            return;
    }
    update_script(self);
    int64_t wake_ms = rp_policy_wake_ms(&self->policy, now_ms);
    REQUIRE(wake_ms > now_ms, "a warden spins");
    wake_at(&self->loop, wake_ms);
}

warden *warden_start(run *of, rank *task)
{
    warden *self = allot(sizeof *self);
    *self = (warden){.run = of,
                     .task = task,
                     .rank_socket = -1,
                     .rank_number = RP_NONE,
                     .kill_survivor_ms = NEVER,
                     .warden_socket = -1};
    self->loop = new_actor(&self->process, serve, self);
    rp_job job = slurm_job(of, task ? task->number : RP_NONE);
    rp_policy_init(&self->policy, &job, &world.plan.settings, pick(0, UINT32_MAX));
    rp_policy_configure(&self->policy, now_ms, &world.plan.settings);
    wake(&self->loop);
    if (!task) {
        RP_FORMAT(self->process.name, "%" PRId64 "/script", of->restarts);
        return self;
    }
    RP_FORMAT(self->process.name, "%" PRId64 "/warden %u", of->restarts, task->number);
    int sockets[2];
    network_pair(sockets, &self->loop, &task->link_thread);
    self->rank_socket = sockets[0];
    task->warden_socket = sockets[1];
    self->is_attached = true;
    rp_policy_rank_joined(&self->policy);
    if (!task->number) {
        network_pair(sockets, &self->loop, &of->script->loop);
        self->warden_socket = sockets[0];
        of->script->warden_socket = sockets[1];
    }
    return self;
}

void warden_signal(warden *self, int signal, bool reached_task)
{
    uint32_t bit = 1U << (signal - 1);
    self->signals |= bit;
    self->signals_to_task = (self->signals_to_task & ~bit) | (reached_task ? bit : 0);
    wake(&self->loop);
    if (reached_task)
        signal_task(self, signal);
}

void warden_task_ended(warden *self, int status)
{
    if (self->has_task_ended)
        return;
    self->has_task_ended = true;
    self->task_status = status;
    wake(&self->loop);
}

void warden_kill(warden *self)
{
    leave(self, SIGKILL);
}
