/* Slurm: one job's state in the controller, the signals that go with each change, and scontrol. */
#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

#include "scontrol.h"

#define KILL_WAIT_MS (30 * RP_SECOND_MS)
/* The shortest that Slurm 22.05 can be set to; its default is two minutes. */
#define REQUEUE_DELAY_MS (6 * RP_SECOND_MS)
#define LIMIT_CHECK_MS (30 * RP_SECOND_MS)
#define SCONTROL_TIMEOUT_MS (10 * RP_SECOND_MS)

typedef struct {
    warden *to;
    int signal;
} posted_signal;

static rp_facts job;
static bool is_pending;
static bool waits_for_old_run;

rp_job slurm_job(const run *of, int64_t task)
{
    return (rp_job){.id = JOB_ID,
                    .array_id = RP_NONE,
                    .array_task = RP_NONE,
                    .restarts = of->restarts,
                    .step = task == RP_NONE ? RP_NONE : 0,
                    .task = task,
                    .tasks = task == RP_NONE ? RP_NONE : world.plan.ranks,
                    .node = "node"};
}

bool slurm_is_running(void)
{
    return job.running;
}

static bool is_current(const run *asked)
{
    return job.running && asked == world.run;
}

static void deliver(void *argument)
{
    const posted_signal *posted = argument;
    warden_signal(posted->to, SIGCONT, world.plan.signals_reach_tasks);
    warden_signal(posted->to, posted->signal, world.plan.signals_reach_tasks);
}

/* Each node gets it in its own time, and often twice. */
static void post(warden *to, int signal)
{
    posted_signal *posted = allot(sizeof *posted);
    *posted = (posted_signal){to, signal};
    after(pick(0, 100), deliver, posted);
    if (signal == SIGTERM && one_in(2))
        after(pick(0, 200), deliver, posted);
}

void slurm_signal_tasks(run *of, int signal)
{
    for (uint32_t i = 0; i < world.plan.ranks; i++)
        post(of->ranks[i].warden, signal);
}

static void kill_tasks(void *argument)
{
    run *of = argument;
    of->is_harmed |= of->wardens_left > 0;
    for (uint32_t i = 0; i < world.plan.ranks; i++)
        warden_kill(of->ranks[i].warden);
}

static void kill_script(void *of)
{
    warden_kill(((run *)of)->script);
}

static void end_tasks(run *of)
{
    if (of->is_being_killed)
        return;
    of->is_being_killed = true;
    slurm_signal_tasks(of, SIGTERM);
    after(KILL_WAIT_MS, kill_tasks, of);
}

static void end_run(void *argument)
{
    run *of = argument;
    end_tasks(of);
    post(of->script, SIGTERM);
    after(KILL_WAIT_MS, kill_script, of);
}

static void end_job(void)
{
    if (job.running)
        end_run(world.run);
    job.running = is_pending = false;
    world.has_ended = true;
}

static void enforce_limit(void *of)
{
    if (!is_current(of) || job.preempted)
        return;
    tally("slurm: a time limit was enforced");
    job.timed_out = true;
    /* Only the wardens there watch the clock. */
    if (warden_process(world.run->script)->frozen_until_ms == NEVER)
        world.stated_end = "end: the time ran out while rank 0's node was dead";
    end_job();
}

static void start_run(void *argument)
{
    if (!is_pending)
        return;
    run *old = world.run;
    if (old && waits_for_old_run && (old->wardens_left || !warden_process(old->script)->is_dead)) {
        after(RP_SECOND_MS, start_run, argument);
        return;
    }
    TRACE("run %" PRId64 " starts", job.restarts);
    REQUIRE(!world.was_cancelled, "the job restarts after it was cancelled");
    if (old && old->wardens_left)
        tally("stale: two runs overlap");
    int64_t limit_ms = world.plan.limit_ms;
    is_pending = job.preempted = job.timed_out = false;
    job.running = true;
    job.start_ms = now_ms;
    job.end_ms = limit_ms ? now_ms + limit_ms : RP_NEVER;
    world.stated_end = NULL;

    run *started = world.run = allot(sizeof *started);
    started->restarts = job.restarts;
    started->started_ms = now_ms;
    started->wardens_left = (int)world.plan.ranks;
    started->script = warden_start(started, NULL);
    for (uint32_t i = 0; i < world.plan.ranks; i++) {
        rank *task = &started->ranks[i];
        task->run = started;
        task->number = i;
        task->way = i > 1 || (i == 1 && !one_in(3)) ? allot(sizeof(path)) : NULL;
        rank_start(task);
    }
    if (limit_ms)
        after(limit_ms + pick(0, LIMIT_CHECK_MS), enforce_limit, started);
}

void slurm_submit(void)
{
    job = (rp_facts){.batch = true, .may_requeue = true, .leader = RP_NONE, .array_task = RP_NONE};
    is_pending = true;
    start_run(NULL);
}

static void requeue(int64_t kill_after_ms)
{
    TRACE("the job is requeued");
    job.running = job.preempted = world.has_ended = false;
    job.restarts++;
    is_pending = true;
    waits_for_old_run = !kill_after_ms;
    after(kill_after_ms, end_run, world.run);
    after(REQUEUE_DELAY_MS + pick(0, RP_SECOND_MS), start_run, NULL);
}

void slurm_requeue_by_hand(void)
{
    requeue(0);
}

void slurm_give_up_node(void *of)
{
    if (is_current(of))
        requeue(pick(1, RP_MINUTE_MS));
}

void slurm_cancel(void)
{
    world.was_cancelled = true;
    end_job();
}

static void end_grace(void *of)
{
    if (is_current(of))
        requeue(0);
}

void slurm_preempt(int64_t grace_ms)
{
    if (job.preempted)
        return;
    if (!grace_ms) {
        requeue(0);
        return;
    }
    job.preempted = true;
    job.end_ms = MIN(job.end_ms, now_ms + grace_ms);
    slurm_signal_tasks(world.run, SIGTERM);
    after(job.end_ms - MIN(now_ms, job.end_ms) + pick(0, 5 * RP_SECOND_MS), end_grace, world.run);
}

void slurm_task_exited(const rank *task, int status)
{
    run *of = task->run;
    int code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    of->worst_status = MAX(of->worst_status, W_EXITCODE(code, 0));
    if (!--of->wardens_left)
        warden_task_ended(of->script, of->worst_status);
    if (!of->wardens_left || !status || !world.plan.kills_on_bad_exit)
        return;
    /* After a reset that only it saw, it gives up long before rank 0 would. The wardens that could
     * requeue then see nothing but a SIGTERM. */
    if (is_current(of) && of->was_reset && task->way && now_ms < task->way->cut_until_ms)
        world.stated_end = "window: srun ended the step for a rank that was reset and cut off";
    end_tasks(of);
}

/* Even in its grace time, as on Slurm 22.05: only a warden's requeue saves it then. */
void slurm_script_exited(run *of)
{
    if (is_current(of))
        end_job();
}

/* Nothing ties a call to a run, so one that is held up until the next run starts hits that one. */
static void take_requeue(const scontrol_call *call)
{
    if (is_pending || (call->only_if_running && !job.running)) {
        tally(world.was_cancelled ? "requeue: a call met a cancelled job"
                                  : "requeue: a call came second, and did nothing");
        return;
    }
    if (call->from != world.run) {
        REQUIRE(call->is_late, "run %" PRId64 " is restarted twice", call->from->restarts);
        tally("window: a late requeue hit the next run");
    }
    requeue(0);
}

static void return_from(void *argument)
{
    scontrol_call *call = argument;
    call->has_returned = true;
    wake(call->caller);
}

static void reach_controller(void *argument)
{
    scontrol_call *call = argument;
    /* Too narrow a race to be left to the other faults. */
    if (call->is_requeue && one_in(50))
        slurm_cancel();
    if (call->is_requeue)
        take_requeue(call);
    call->facts = job;
}

void slurm_call(scontrol_call *call)
{
    int64_t there_ms = pick(5, 100);
    int64_t back_ms = pick(1, 100);
    if (now_ms < world.controller_troubled_until_ms) {
        if (one_in(3)) {
            tally("scontrol: a call was lost");
            after(one_in(2) ? SCONTROL_TIMEOUT_MS : back_ms, return_from, call);
            return;
        }
        tally("scontrol: a call was late");
        call->is_late = true;
        *(one_in(2) ? &there_ms : &back_ms) += pick(0, 2 * SCONTROL_TIMEOUT_MS);
    }
    /* The controller acts on a request even if its sender has given up, or has died. */
    after(there_ms, reach_controller, call);
    call->is_answered = there_ms + back_ms < SCONTROL_TIMEOUT_MS;
    after(MIN(there_ms + back_ms, SCONTROL_TIMEOUT_MS), return_from, call);
}
