/* What a warden does, and when. It has no I/O: events and the time go in, actions come out.
 * After any event, and at rp_policy_wake_ms(), call rp_policy_next() until it gives nothing. */
#ifndef RP_POLICY_H
#define RP_POLICY_H

#include "warden/situation.h"
#include "wire/wire.h"

typedef enum {
    RP_DO_NOTHING,
    RP_DO_NOTIFY,       /* send `reasons` to the attached ranks */
    RP_DO_NOTIFY_STEPS, /* send them to the wardens of the script's steps */
    RP_DO_WARN,         /* give an unlinked program its signal; then rp_policy_warned() */
    RP_DO_PASS_TERM,    /* forward the SIGTERM that was held back */
    RP_DO_QUERY,        /* then rp_policy_answered() */
    RP_DO_REQUEUE,      /* then rp_policy_requeue_returned() */
    RP_DO_CONCLUDE,     /* the decision is `verdict` */
    RP_DO_RELEASE,
    RP_DO_EXIT, /* with `status`, as from wait() */
} rp_action_kind;

typedef struct {
    rp_action_kind kind;
    uint32_t reasons;
    rp_verdict verdict;
    bool quiet; /* it has been said before, or is not this warden's to say */
    int status;
} rp_action;

typedef enum {
    RP_PASS_ON,
    RP_PASS_TO_CATCHERS, /* then rp_policy_warned(); with no catcher, pass it on */
    RP_HOLD_BACK,
} rp_delivery;

typedef enum {
    RP_WATCHING,
    RP_DECIDING,
    RP_LINGERING, /* requeued, and waiting for Slurm's SIGTERM to reach the script */
    RP_SETTLED,
} rp_phase;

/* One attempt to decide whether the job is requeued, and to see that through. */
typedef struct {
    int64_t from_ms; /* facts that were asked for earlier do not count */
    int64_t give_up_ms;
    int attempts;
    bool at_last_call; /* the clock alone brought it about, so a raised limit calls it off */
    bool quiet;        /* unless it ends in a requeue */
} rp_decision;

typedef struct {
    rp_situation known;
    rp_phase phase;
    rp_decision decision;
    rp_verdict verdict; /* the latest */
    rp_verdict said;
    bool awake;
    bool has_rank_zero;
    bool halted;      /* a run has ended unfinished, and that has been or is being judged */
    bool is_retrying; /* another has begun while a failure is being judged */

    int ranks; /* between HELLO and END */
    int steps; /* with a run open */
    int64_t run_size;
    int64_t hold_ms; /* until when we stay, while others see to a failure or a kill */
    rp_outcome outcome;
    uint32_t notified;
    uint32_t for_steps;
    uint32_t steps_notified;
    bool owes_release;

    bool calling;
    int failures;        /* of queries, in a row */
    int64_t asked_ms;    /* when the latest query began */
    int64_t facts_ms;    /* when the latest one that was answered began */
    int64_t next_ask_ms; /* when the next is due */
    uint32_t jitter;

    int64_t term_ms; /* the first SIGTERM since the start or our requeue */
    bool owes_term;
    bool spares_task; /* it is a rank that has stopped, and is on its way out */
    bool had_signal;
    bool tried_warning;

    int64_t exit_ms; /* from when the task's end is judged; RP_NEVER while it lives */
    int task_status;
    bool exit_judged;
} rp_policy;

void rp_policy_init(rp_policy *policy, const rp_job *job, const rp_settings *settings,
                    uint32_t seed);

/* Whether this warden watches the deadline and speaks for its step or script. */
bool rp_policy_leads(const rp_policy *policy);

/* Whether the warden of this rank steps in if the leading one does not see to a failure. */
bool rp_policy_is_deputy(const rp_policy *policy, int64_t rank);

/* Whether a requeue may be on its way, which the end of the step would forestall. */
bool rp_policy_is_busy(const rp_policy *policy, int64_t now_ms);
bool rp_policy_is_judging_failure(const rp_policy *policy, int64_t now_ms);

/* By the signal itself, or as a shell reports it. */
bool rp_died_of(int status, int signal);

/* As opposed to a close or a stop, even one whose save failed. */
bool rp_is_failure(rp_outcome outcome, uint32_t reasons);

/* Ends dormancy, with these settings from now on. */
void rp_policy_configure(rp_policy *policy, int64_t now_ms, const rp_settings *settings);

/* `reached_task`: it was sent to the task as well. */
rp_delivery rp_policy_signal(rp_policy *policy, int64_t now_ms, int signal, bool reached_task);
void rp_policy_warned(rp_policy *policy, bool caught);
void rp_policy_task_ended(rp_policy *policy, int64_t now_ms, int status);

/* A rank's HELLO; its OPEN or PROGRESS; its END. `rank` is RP_NONE before OPEN. */
void rp_policy_rank_joined(rp_policy *policy);
void rp_policy_progress(rp_policy *policy, const rp_wire_message *report);
void rp_policy_rank_ended(rp_policy *policy, int64_t now_ms, int64_t rank, bool is_task,
                          rp_outcome outcome, uint32_t reasons);
/* The rank had stopped, and then lost rank 0, whose warden was to requeue. */
void rp_policy_stop_broke(rp_policy *policy, int64_t now_ms, int64_t rank);

/* In the batch script's warden: a step has opened a run, or is done with it. */
void rp_policy_step_opened(rp_policy *policy);
void rp_policy_step_ended(rp_policy *policy, int64_t now_ms, rp_outcome outcome);
/* Or its warden has vanished. That is taken for `scancel JOB.STEP`, unless the step is fragile: one
 * that Slurm kills in the same way when a rank fails. */
void rp_policy_step_killed(rp_policy *policy, int64_t now_ms, bool is_fragile);
/* From the script's warden to a step's, or the other way; or from a rank. */
void rp_policy_told(rp_policy *policy, int64_t now_ms, uint32_t reasons);

/* `facts` is NULL if the query failed. */
void rp_policy_answered(rp_policy *policy, int64_t now_ms, const rp_facts *facts);
void rp_policy_requeue_returned(rp_policy *policy, int64_t now_ms);

rp_action rp_policy_next(rp_policy *policy, int64_t now_ms);
int64_t rp_policy_wake_ms(const rp_policy *policy, int64_t now_ms);

#endif
