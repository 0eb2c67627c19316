/* An open run, as the training thread sees it. */
#ifndef RP_RUN_H
#define RP_RUN_H

#include "lease/signpost.h"
#include "run/host.h"
#include "run/member.h"
#include "store/share.h"
#include "store/writer.h"

/* A rank may be this many saves ahead of the slowest one. */
#define RP_SAVES_OPEN_MAX 8
#define RP_UNSET UINT64_MAX

typedef struct {
    void (*call)(void *argument);
    void *argument;
} rp_hook;

typedef struct {
    rp_member *member;
    uint64_t step;
    uint32_t serial;
    uint64_t balance;
} rp_save_label;

struct reprieve_run {
    _Atomic enum {
        RP_OPENED,
        RP_RUNNING,
        RP_COLLECTING,
        RP_IN_HOOK,
        RP_HAS_ENDED,
        RP_FORKED
    } stage;
    bool in_step;     /* reprieve_next() has begun a step that has not ended */
    uint64_t total;   /* the steps that reprieve_next() is heading for */
    uint64_t duty_at; /* the next step at which there is something to do, asked or not */
    atomic_bool finished;
    atomic_bool resumed;
    bool has_closed;  /* in good order, with all work saved */
    bool is_stopping; /* it has reached the stop's step */
    pthread_t parked_thread;
    _Atomic int64_t parked_ms; /* since when that has waited for other ranks to stop, or 0 */
    rp_message ending;         /* the result of every call once the run has ended */

    rp_launch launch;
    uint64_t epoch;
    uint32_t ranks_on_node;
    uint64_t every_steps; /* 0 unless the period is in steps */
    rp_route route;       /* to the coordinator */
    rp_host *host;        /* rank 0 only */
    rp_member member;

    struct {
        rp_voter *voter; /* NULL unless NCCL is attached */
        uint32_t terms;
        char id[RP_VOTER_ID_MAX];
        uint32_t put_off; /* a stop that fell on a loop's last step */
        int phases;       /* begun since the last step, and not ended */
    } vote;

    bool may_resume; /* the directory has a commit to resume from */
    rp_gpu *gpu;     /* NULL unless state may be on a device */
    uint64_t spared_on_gpu;
    rp_state *state;
    rp_share share; /* of that state; empty until worked out */
    rp_writer *writer;
    uint64_t reserve_at; /* the step after which the program's own use of memory is known */
    uint64_t memory;     /* for background saves; RP_UNSET until worked out */
    uint64_t saved_step; /* where the last save to resume from was begun, or was restored */
    uint64_t serial_step;
    uint32_t serials[2]; /* saves begun at serial_step: untagged, tagged */
    size_t saves_begun;
    rp_save_label labels[RP_SAVES_OPEN_MAX];

    rp_hook *hooks;
    size_t hook_count;
    struct {
        reprieve_status (*call)(void *argument);
        void *argument;
    } on_collect;
    struct {
        reprieve_status (*call)(void *argument, const char *reasons);
        void *argument;
    } on_save;
    struct {
        reprieve_reader *call;
        void *argument;
    } on_restore;
};

/* run.c: whether `call` may be made at this stage; else what it should return. */
reprieve_status rp_require(const reprieve_run *run, int stage, const char *call);
/* Ends the run on this rank with `status` and, for a failure, this thread's error. */
reprieve_status rp_end(reprieve_run *run, reprieve_status status);
/* Ends it because the coordinator has said that it is over. */
reprieve_status rp_end_over(reprieve_run *run, const rp_message *over);

/* register.c: brings the state and this rank's share of it up to date. */
reprieve_status rp_collect(reprieve_run *run);
/* While one of the program's hooks runs, the run refuses most calls. */
int rp_enter_hook(reprieve_run *run, int stage);
/* Makes any result but REPRIEVE_OK a failure. */
reprieve_status rp_leave_hook(reprieve_run *run, int stage_before, reprieve_status result);

/* step.c */
void rp_plan_duties(reprieve_run *run);
/* Ends the step that reprieve_next() began, if any, as the run's last. */
reprieve_status rp_end_last_step(reprieve_run *run);

/* save.c */
reprieve_status rp_begin_save(reprieve_run *run, uint32_t reasons, const char *tag);
/* Sees to it that the steps completed so far are committed. */
reprieve_status rp_commit_progress(reprieve_run *run, uint32_t reasons);
reprieve_status rp_reserve_memory(reprieve_run *run);

/* vote.c. A failure has ended the run. Only rp_vote_at_step() needs a voter. */
void rp_vote_describe(const reprieve_run *run, rp_message *ready);
reprieve_status rp_vote_start(reprieve_run *run, const rp_message *restored);
/* Adds what was voted for this step to `order`, and votes again unless that is a stop. */
reprieve_status rp_vote_at_step(reprieve_run *run, bool is_last, rp_message *order);
reprieve_status rp_vote_drain(reprieve_run *run);
void rp_vote_count_phases(reprieve_run *run, int change);
void rp_vote_close(reprieve_run *run);

/* stop.c: saves if there is anything new, and ends the run together with the other ranks. */
reprieve_status rp_stop(reprieve_run *run, const rp_message *order);
rp_stop_view rp_stop_view_of(reprieve_run *run);
/* Says goodbye to the coordinator, and stops rank 0's threads. */
void rp_leave(reprieve_run *run, const char *failure);

#endif
