/* What the coordinator's files share. */
#ifndef RP_COORDINATOR_PARTS_H
#define RP_COORDINATOR_PARTS_H

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "coordinator/coordinator.h"
#include "link/pulse.h"

typedef struct {
    enum {
        RP_EXPECTED,
        RP_PRESENT,
        RP_GONE
    } presence;
    bool owes_answer; /* to the current OFFER or ASK */
    bool pinged;
    bool idle;
    bool in_phase;
    bool halted;
    uint64_t step; /* it has completed at least so many */
    rp_pulse pulse;
    int64_t moved_ms; /* when it was first seen at that step */
    rp_activity activity;
    uint64_t needs_leases;
    char node[64];
} rp_rank;

#define RP_UNBALANCED                                                                             \
    "the ranks disagree about their shared state; all must have the same replicated tensors, in " \
    "the same order, and the parts of a sharded one must cover it with no overlap"

typedef struct rp_save rp_save;

typedef struct {
    uint64_t step;
    int64_t ms;
} rp_sighting;

struct rp_coordinator {
    rp_coordinator_setup setup;
    enum {
        RP_JOINING,
        RP_PREPARING,
        RP_RESTORING,
        RP_TRAINING,
        RP_ENDED
    } stage;
    int64_t now_ms;
    uint32_t joined;
    bool has_named_missing;
    uint32_t left;
    uint32_t answers_owed;

    struct {
        rp_message ready;   /* the first rank's, with the sum of all balances */
        size_t index;       /* the catalog's entry on offer */
        rp_message failure; /* the gravest that a rank has reported for it */
        char first_damage[RP_ERROR_MAX];
        uint64_t step;
        int64_t begun_ms;
        int64_t done_ms;
    } restore;

    struct {
        uint32_t noticed; /* reasons that no round has taken up */
        int64_t noticed_ms;
        bool asking;
        rp_message order;        /* the latest */
        bool order_open;         /* its save has not ended */
        uint64_t committed_step; /* of this run's newest point to resume from */
        int64_t period_from_ms;
        int64_t held_ms; /* by the latest save, on the slowest rank */
        char misuse[RP_ERROR_MAX];
        uint32_t idle; /* ranks, all at idle_step */
        uint64_t idle_step;
        int64_t idle_until_ms;
    } agreement;

    struct {
        bool is_held; /* over NCCL, and then only it picks steps */
        char id[RP_ERROR_MAX];
        uint32_t in_phase; /* ranks */
        const rp_rank *first_gone;
    } vote;

    rp_save *saves;
    int64_t chased_ms;

    struct {
        int64_t beat_ms;        /* when the last round of pings went out */
        int64_t excused_ms;     /* when there last was a reason for no step to end */
        int64_t longest_gap_ms; /* between two steps, so far */
        int64_t warned_ms;
        uint64_t heading_for;
        rp_sighting furthest;
        rp_sighting marks[2]; /* earlier ones, for the speed; the older first */
    } watch;

    struct {
        bool begun; /* the stop's save has ended, or it needs none */
        int64_t deadline_ms;
        uint32_t count;
        bool reported;
    } halt;

    struct {
        bool are_used;
        int64_t used_ms;
        uint64_t needed;   /* by any rank, to reach a stop */
        rp_message ending; /* that is put off, if rank 0 has closed before the others */
        int64_t announce_at_ms;
    } leases;

    rp_rank ranks[];
};

/* coordinator.c */
void rp_tell(rp_coordinator *coordinator, uint32_t rank, const rp_message *message);
void rp_tell_all(rp_coordinator *coordinator, const rp_message *message);
void rp_assign(rp_coordinator *coordinator, const rp_chore *chore);
void rp_announce(rp_coordinator *coordinator, const char *event, uint64_t step, uint32_t reasons,
                 const char *format, ...) RP_PRINTF(5);
void rp_expect_answers(rp_coordinator *coordinator);
/* True if that was the last one owed. */
bool rp_take_answer(rp_coordinator *coordinator, uint32_t rank);
/* Ends the run with `why`, unless its last step is committed already. */
void rp_lose_rank(rp_coordinator *coordinator, uint32_t rank, const char *why);

/* watch.c */
/* From when the restore has ended. */
void rp_watch_begin(rp_coordinator *coordinator, uint64_t step);
void rp_watch_step(rp_coordinator *coordinator, uint32_t rank, uint64_t step);
void rp_watch_tick(rp_coordinator *coordinator);
/* Unless it has yet to answer the last. */
void rp_watch_ping(rp_coordinator *coordinator, uint32_t rank);
int64_t rp_beat_period_ms(const rp_coordinator *coordinator);
/* Whether it has missed a heartbeat. */
bool rp_is_silent(const rp_coordinator *coordinator, const rp_rank *rank);
/* Negative if `left` is more likely than `right` to be what the others are waiting for. */
int rp_compare_lag(const rp_coordinator *coordinator, const rp_rank *left, const rp_rank *right);

/* restore.c */
/* How many commits a restore could be offered. */
size_t rp_restore_choices(const rp_coordinator *coordinator);
void rp_restore_ready(rp_coordinator *coordinator, uint32_t rank, const rp_message *ready);
void rp_restore_loaded(rp_coordinator *coordinator, uint32_t rank, const rp_message *loaded);

/* agreement.c */
void rp_agreement_advance(rp_coordinator *coordinator);
void rp_agreement_position(rp_coordinator *coordinator, uint32_t rank);
/* Where ranks vote, only their saves show the step that they chose. */
void rp_agreement_begun(rp_coordinator *coordinator, const rp_message *begin);
void rp_agreement_phase(rp_coordinator *coordinator, uint32_t rank, bool in_phase);
void rp_agreement_idle(rp_coordinator *coordinator, uint32_t rank, uint64_t step);
void rp_agreement_release_idle(rp_coordinator *coordinator);
/* Learns from a save that began at `begun_ms` and has now ended. */
void rp_agreement_saved(rp_coordinator *coordinator, const rp_message *saved, int64_t begun_ms);
/* When the next timed save is due, or INT64_MAX. */
int64_t rp_agreement_due_ms(const rp_coordinator *coordinator);

/* saves.c */
void rp_saves_begin(rp_coordinator *coordinator, uint32_t rank, const rp_message *begin);
void rp_saves_written(rp_coordinator *coordinator, uint32_t rank, const rp_message *written);
void rp_saves_awaited(rp_coordinator *coordinator);
/* The rank's step has risen, or it has gone: it may have passed a save by. */
void rp_saves_rank_moved(rp_coordinator *coordinator, uint32_t rank);
/* Whether one is being written or committed, or has a deadline of its own. */
bool rp_saves_are_busy(const rp_coordinator *coordinator);
void rp_saves_tick(rp_coordinator *coordinator);
void rp_saves_free(rp_coordinator *coordinator);

#endif
