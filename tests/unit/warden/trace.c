#include "trace.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"

controller_model controller;
rp_policy policy;
bool program_catches;

static int64_t now_ms;
static int64_t reply_ms = RP_NEVER;
static rp_action_kind call;
static char record[2048];

static const char *const verdicts[] = {
    [RP_VERDICT_REQUEUED] = "requeued",
    [RP_VERDICT_ALREADY_REQUEUED] = "already requeued",
    [RP_VERDICT_ASKED_TO_STOP] = "asked to stop",
    [RP_VERDICT_MISUSED] = "misused",
    [RP_VERDICT_NO_CAUSE] = "no cause",
    [RP_VERDICT_CANCELLED] = "cancelled",
    [RP_VERDICT_TIMED_OUT] = "timed out",
    [RP_VERDICT_PREEMPTED] = "preempted",
    [RP_VERDICT_NO_JOB] = "no job",
    [RP_VERDICT_INTERACTIVE] = "interactive",
    [RP_VERDICT_FORBIDDEN] = "forbidden",
    [RP_VERDICT_CAUSE_EXCLUDED] = "cause excluded",
    [RP_VERDICT_TOO_MANY_RESTARTS] = "too many restarts",
    [RP_VERDICT_NO_PROGRESS] = "no progress",
    [RP_VERDICT_NEVER_OPENED] = "never opened",
    [RP_VERDICT_NOTHING_NEW] = "nothing new",
    [RP_VERDICT_UNREACHABLE] = "unreachable",
};

static void note(const rp_action *action)
{
    static const char *const verbs[] = {
        [RP_DO_NOTIFY] = "notify ",
        [RP_DO_NOTIFY_STEPS] = "notify steps ",
        [RP_DO_WARN] = "warn",
        [RP_DO_PASS_TERM] = "pass TERM",
        [RP_DO_REQUEUE] = "requeue for ",
        [RP_DO_CONCLUDE] = "",
        [RP_DO_RELEASE] = "release",
        [RP_DO_EXIT] = "exit ",
    };
    RP_APPEND(record, "%s%g %s%s", *record ? "; " : "", (double)now_ms / 1000,
              action->quiet ? "[" : "", verbs[action->kind]);
    if (action->kind == RP_DO_CONCLUDE)
        RP_APPEND(record, "%s", verdicts[action->verdict]);
    else if (action->kind == RP_DO_EXIT && WIFEXITED(action->status))
        RP_APPEND(record, "%d", WEXITSTATUS(action->status));
    else if (action->kind == RP_DO_EXIT)
        RP_APPEND(record, "by %s", sigabbrev_np(WTERMSIG(action->status)));
    else if (action->reasons)
        RP_APPEND(record, "%s", rp_name_reasons(action->reasons).text);
    RP_APPEND(record, "%s", action->quiet ? "]" : "");
}

static void reply(void)
{
    reply_ms = RP_NEVER;
    if (call == RP_DO_QUERY) {
        controller.queries++;
        rp_policy_answered(&policy, now_ms, controller.down ? NULL : &controller.job);
        return;
    }
    if (!controller.down && !controller.stubborn && controller.job.running) {
        controller.job.running = false;
        controller.job.restarts++;
        controller.requeues++;
    }
    rp_policy_requeue_returned(&policy, now_ms);
}

static bool has_exited;

static void settle(void)
{
    for (int turn = 0; !has_exited; turn++) {
        ck_assert_msg(turn < 100, "the policy spins: %s", record);
        if (now_ms >= reply_ms)
            reply();
        rp_action action = rp_policy_next(&policy, now_ms);
        if (!action.kind)
            return;
        if (action.kind != RP_DO_QUERY)
            note(&action);
        if (action.kind == RP_DO_QUERY || action.kind == RP_DO_REQUEUE) {
            ck_assert_msg(reply_ms == RP_NEVER, "two calls at once");
            call = action.kind;
            reply_ms = now_ms + (controller.down ? 10 * RP_SECOND_MS : 0);
        }
        if (action.kind == RP_DO_WARN)
            rp_policy_warned(&policy, program_catches);
        has_exited = action.kind == RP_DO_EXIT;
    }
}

void at(double seconds)
{
    int64_t until_ms = (int64_t)(seconds * 1000);
    for (settle(); now_ms < until_ms && !has_exited; settle()) {
        int64_t wake_ms = rp_policy_wake_ms(&policy, now_ms);
        ck_assert_msg(wake_ms > now_ms, "the policy does not sleep: %s", record);
        now_ms = MIN(MIN(wake_ms, reply_ms), until_ms);
    }
}

void start(int64_t task, const char *settings)
{
    controller = (controller_model){
        .job = {.running = true, .batch = true, .may_requeue = true, .end_ms = RP_HOUR_MS}};
    rp_job job = {.id = 7, .step = task == SCRIPT ? RP_NONE : 0, .task = task, .tasks = 4};
    rp_settings values;
    rp_settings_init(&values);
    rp_policy_init(&policy, &job, &values, 1);
    if (settings) {
        rp_settings_merge(&values, settings);
        rp_policy_configure(&policy, now_ms, &values);
    }
}

void restarted(int64_t count)
{
    controller.job.restarts = policy.known.job.restarts = count;
}

static rp_delivery deliver(int signal, bool reached_task)
{
    rp_delivery delivery = rp_policy_signal(&policy, now_ms, signal, reached_task);
    settle();
    return delivery;
}

rp_delivery get(int signal)
{
    return deliver(signal, false);
}

rp_delivery broadcast(int signal)
{
    return deliver(signal, true);
}

void suspended_until(double seconds)
{
    now_ms = (int64_t)(seconds * 1000);
    broadcast(SIGCONT);
}

void hello(void)
{
    rp_settings settings = policy.known.settings;
    rp_policy_configure(&policy, now_ms, &settings);
    rp_policy_rank_joined(&policy);
    settle();
}

void open_run(int64_t rank)
{
    hello();
    rp_policy_progress(
        &policy,
        &(rp_wire_message){.verb = RP_WIRE_OPEN, .rank = rank, .ranks = policy.known.job.tasks});
    settle();
}

void progress(int64_t stop_ms, int64_t strikes)
{
    rp_policy_progress(
        &policy,
        &(rp_wire_message){.verb = RP_WIRE_PROGRESS, .stop_ms = stop_ms, .strikes = strikes});
    settle();
}

void end(int64_t rank, rp_outcome outcome, uint32_t reasons)
{
    rp_policy_rank_ended(&policy, now_ms, rank, false, outcome, reasons);
    settle();
}

void step_ends(rp_outcome outcome)
{
    rp_policy_step_ended(&policy, now_ms, outcome);
}

void task_ends(int status)
{
    rp_policy_task_ended(&policy, now_ms, status);
    settle();
}

void preempt(double grace_seconds)
{
    controller.job.preempted = true;
    controller.job.end_ms = now_ms + (int64_t)(grace_seconds * 1000);
}

const char *actions(void)
{
    static char taken[sizeof record];
    RP_COPY(taken, record);
    *record = '\0';
    return taken;
}
