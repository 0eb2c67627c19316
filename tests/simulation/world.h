/* One job, with all its runs. Its parts check the rules where they can see them. */
#ifndef SIMULATION_WORLD_H
#define SIMULATION_WORLD_H

#include "base/job.h"
#include "base/reason.h"
#include "network.h"
#include "settings/settings.h"
#include "store/catalog.h"

#define RANKS_MAX 5
#define JOB_ID 7

typedef struct run run;
typedef struct warden warden;

typedef struct {
    process process; /* first, so that `acting` leads here */
    run *run;
    uint32_t number;
    path *way; /* NULL on rank 0's node */
    warden *warden;
    int warden_socket;
    fibre *trainer;
    actor link_thread;
    actor writer;
    reprieve_run *library; /* NULL unless its run is open */
    bool is_waiting;       /* for the link thread */

    uint64_t state;      /* what it has learnt: the steps it has really taken */
    uint64_t reached;    /* the latest step whose collective it has entered */
    bool is_stuck;       /* in its next step, for good */
    int64_t frozen_ms;   /* since when, if it is now */
    struct write *write; /* under way */

    bool catches_signals;
    uint32_t stops;
    uint32_t untaken; /* notices */
} rank;

struct run {
    int64_t restarts;
    int64_t started_ms;
    rank ranks[RANKS_MAX];
    warden *script;
    struct rp_host *host;
    int listener;
    struct rp_owner *owner;

    uint32_t opened;  /* ranks */
    int wardens_left; /* of its tasks */
    int worst_status;
    int64_t starved_until_ms;
    bool has_stopped;
    uint64_t stop_step;
    bool has_said_goodbye;
    bool is_being_killed;

    /* What excuses a failure. */
    bool is_harmed;
    bool was_reset;
    int64_t disturbed_ms;
    bool had_plain_term;
};

typedef struct {
    uint32_t ranks;
    uint64_t steps;
    int64_t step_ms;
    int64_t write_ms;
    bool has_collective;
    bool collective_can_fail; /* when a rank has died, as Gloo's does; NCCL's just waits */
    bool counts_own_steps;    /* with reprieve_step() */
    uint64_t saves_every;     /* by its own call */
    bool has_real_disk;
    rp_settings settings;

    int64_t limit_ms;
    bool signals_reach_tasks; /* as under proctrack/linuxproc */
    bool kills_on_bad_exit;
} plan;

typedef struct {
    plan plan;
    run *run; /* the latest */
    bool has_ended;
    bool was_cancelled;
    bool was_asked_to_stop;
    const char *stated_end; /* why the latest run was not requeued */
    int64_t controller_troubled_until_ms;
    int failing_writes;
    int failing_commits;
    int64_t strikes;
    int64_t stop_ms;
} world_state;

extern world_state world;

/* rank.c */
void rank_start(rank *self);
void rank_signal(rank *self, int signal);
void rank_notice(rank *self, uint32_t reasons);
void rank_end(rank *self, int status);

/* host.c */
/* False if the directory is refused. */
bool host_start(rank *zero);
void host_free(run *of);

/* disk.c */
void disk_start(void);
void disk_finish(void);
bool disk_claim(run *claimer);
bool disk_is_owned(const run *by);
void disk_release(run *by);
reprieve_status disk_write(const rank *writer, uint64_t step, uint32_t serial, uint64_t state,
                           rp_shard *shard);
reprieve_status disk_commit(run *by, const rp_message *begin, rp_shard *shards);
/* The newest point to resume from, or 0. */
uint64_t disk_newest_step(void);

/* warden.c. `task` is NULL for the batch script's. */
warden *warden_start(run *of, rank *task);
process *warden_process(warden *self);
void warden_signal(warden *self, int signal, bool reached_task);
void warden_task_ended(warden *self, int status);
void warden_kill(warden *self);

/* slurm.c */
rp_job slurm_job(const run *of, int64_t task);
void slurm_submit(void);
bool slurm_is_running(void);
void slurm_signal_tasks(run *of, int signal);
void slurm_task_exited(const rank *task, int status);
void slurm_script_exited(run *of);
void slurm_cancel(void);
void slurm_preempt(int64_t grace_ms);
void slurm_requeue_by_hand(void);
/* Requeues, and starts the next run without waiting for this one to end. */
void slurm_give_up_node(void *of);

/* faults.c */
void faults_start(void);
/* NULL past the last. */
const char *fault_name(size_t index);
/* Whether the run has met nothing that it should not survive. */
bool is_healthy(const run *judged);

#endif
