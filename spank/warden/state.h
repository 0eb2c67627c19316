/* The warden's process: the policy, and all that carries out its actions. */
#ifndef RP_WARDEN_STATE_H
#define RP_WARDEN_STATE_H

#include <poll.h>

#include "base/log.h"
#include "warden/family.h"
#include "warden/pmi.h"
#include "warden/policy.h"
#include "warden/scontrol.h"
#include "warden/witness.h"

#define RP_PEERS_MAX 512
#define RP_ADOPTIONS_MAX 16

typedef enum {
    RP_PEER_NEW,
    RP_PEER_RANK,
    RP_PEER_ENDED_RANK,
    RP_PEER_STEP, /* a step's warden, seen from the script's */
    RP_PEER_OPEN_STEP,
    RP_PEER_SCRIPT, /* the other way round */
    RP_PEER_SRUN,   /* it exits when we hang up */
} rp_peer_kind;

typedef struct {
    rp_peer_kind kind;
    int socket;
    pid_t pid;
    int64_t rank; /* RP_NONE before OPEN */
    bool has_peers;
    int64_t patience_ms; /* what its own run's `hang` allows; 0 is no limit */
    int64_t silent_ms;
    bool has_stopped;
    bool is_fragile;     /* Slurm kills its step whole when a rank fails */
    int64_t told_end_ms; /* the deadline that it knows of */
    int64_t told_stop_ms;
} rp_peer;

/* The process of a rank whose run has failed. */
typedef struct {
    pid_t pid;
    int64_t birth;
    int64_t rank;
    bool has_peers;
    int64_t patience_ms;
    int64_t waited_ms;
    bool is_in_run; /* it has not even closed the run */
} rp_survivor;

typedef struct {
    int64_t ticked_ms;
    bool has_killed;
    size_t survivor_count;
    rp_survivor survivors[RP_PEERS_MAX];
} rp_vigil;

/* The settings of a `reprieve run` below us. */
typedef struct {
    pid_t pid;
    char settings[RP_SETTINGS_TEXT_MAX];
} rp_adoption;

typedef struct {
    int folder; /* of the journal, or -1 */
    int journal;
    bool greeted;
    bool doubted_lead;
    bool missed_controller;
    char clamps[RP_LOG_MAX]; /* those that have been reported */
} rp_voice;

typedef struct {
    rp_policy policy;
    rp_settings own;   /* the site's, the environment's and the flags */
    rp_settings asked; /* the policy's, before the site's limits */
    rp_scontrol scontrol;
    rp_voice voice;
    rp_vigil vigil;
    rp_pmi pmi;

    pid_t task; /* 0 once it has ended */
    pid_t task_group;
    rp_witness beside_task;
    rp_witness beside_us; /* only if the task has a process group of its own */
    int signals;

    int listener;
    size_t peer_count;
    rp_peer peers[RP_PEERS_MAX];
    size_t adoption_count;
    rp_adoption adoptions[RP_ADOPTIONS_MAX];
    pid_t adopted; /* the one whose settings the policy has for want of a run's, or 0 */
    size_t leaver_count;
    pid_t leavers[RP_PEERS_MAX]; /* ranks that have stopped, and may still be cleaning up */
    bool tried_script;
    bool script_knows_of_run;
    bool script_knows_of_preemption;
} rp_warden;

/* peers.c: the socket. */
void rp_peers_configure(rp_warden *warden, const rp_settings *asked);
/* Goes back to our own settings once a `reprieve run` has come and gone without a run. */
void rp_peers_review_adoption(rp_warden *warden);
size_t rp_peers_watch(const rp_warden *warden, struct pollfd *watched);
void rp_peers_serve(rp_warden *warden);
void rp_peers_tell(rp_warden *warden, rp_peer_kind kind, const rp_wire_message *message);
void rp_peers_update_deadline(rp_warden *warden, int64_t now_ms);
void rp_peers_release_sruns(rp_warden *warden);
void rp_peers_update_script(rp_warden *warden);
/* Takes an attached rank for failed, and hangs up on it. */
void rp_peers_give_up(rp_warden *warden, rp_peer *peer);
/* The task has called MPI_Abort. */
void rp_peers_abort(rp_warden *warden);

/* vigil.c: silent ranks, and survivors. */
void rp_vigil_note_failure(rp_warden *warden, const rp_peer *peer);
void rp_vigil_note_close(rp_warden *warden, pid_t pid);
void rp_vigil_note_new_run(rp_warden *warden, pid_t pid);
void rp_vigil_end(rp_warden *warden, pid_t pid);
/* Gives the time to call again. */
int64_t rp_vigil_serve(rp_warden *warden, int64_t now_ms);
/* The task's wait status, changed so that a rank that we killed hides no other's exit code. */
int rp_vigil_status(const rp_warden *warden, int status);

/* signals.c: signals and children. */
bool rp_signals_start(rp_warden *warden);
void rp_signals_serve(rp_warden *warden);
void rp_signals_send_task(const rp_warden *warden, int signal);
_Noreturn void rp_signals_exit(rp_warden *warden, int status);

/* voice.c: the job's output and the journal. */
void rp_voice_use_journal(rp_warden *warden, int folder);
void rp_voice_clamps(rp_warden *warden);
void rp_voice_facts(rp_warden *warden, bool answered);
void rp_voice_notice(rp_warden *warden, uint32_t reasons);
void rp_voice_warning(rp_warden *warden, rp_catchers catchers);
void rp_voice_death(rp_warden *warden, int64_t rank, int status);
void rp_voice_abort(rp_warden *warden, int64_t rank);
void rp_voice_silence(rp_warden *warden, int64_t rank, int64_t silent_ms);
void rp_voice_survivor(rp_warden *warden, int64_t rank, int64_t grace_ms);
void rp_voice_verdict(rp_warden *warden, const rp_action *action);

#endif
