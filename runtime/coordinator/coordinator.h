/* The decisions that all ranks share: what to restore, at which step to save or stop, when to
 * commit, and when the run is over. It does no I/O: messages and the time go in, and messages and
 * chores come out. */
#ifndef RP_COORDINATOR_H
#define RP_COORDINATOR_H

#include "base/clock.h"
#include "link/message.h"
#include "settings/settings.h"
#include "store/catalog.h"

/* File work. It is done in order, elsewhere. */
typedef struct {
    enum {
        RP_CHORE_ANNOUNCE,  /* event; about: step, reasons, text */
        RP_CHORE_RECORD,    /* event, for the journal alone; about: step; took_ms */
        RP_CHORE_SET_ASIDE, /* about: text */
        RP_CHORE_COMMIT,    /* shards; about: the BEGIN. Answered by rp_coordinator_committed() */
        RP_CHORE_SETTLE,    /* a save has ended. about: its SAVED, with reasons; took_ms, held_ms */
    } kind;
    const char *event; /* a literal */
    rp_message about;
    rp_shard *shards; /* the receiver frees them */
    int64_t took_ms;
    int64_t held_ms;
} rp_chore;

typedef struct {
    uint32_t ranks;
    rp_settings settings;
    const rp_catalog *catalog; /* must outlive the coordinator */
    rp_message obstacle;       /* a failure here is the answer to every restore */
    int64_t stop_ms;           /* these two are remembered from earlier runs */
    uint32_t strikes;

    void *context;
    void (*send)(void *context, uint32_t rank, const rp_message *message);
    void (*assign)(void *context, const rp_chore *chore);
} rp_coordinator_setup;

typedef struct rp_coordinator rp_coordinator;

/* Its clock starts at 0. NULL if memory is short. */
rp_coordinator *rp_coordinator_new(const rp_coordinator_setup *setup);
void rp_coordinator_free(rp_coordinator *coordinator);

/* Moves the clock to `now_ms`, and acts on what is due. Gives the time to call again by. */
int64_t rp_coordinator_tick(rp_coordinator *coordinator, int64_t now_ms);

void rp_coordinator_receive(rp_coordinator *coordinator, uint32_t rank, const rp_message *message);
/* The rank's connection has ended; or has been reset, so that the rank may yet be back. */
void rp_coordinator_lost(rp_coordinator *coordinator, uint32_t rank);
void rp_coordinator_reset(rp_coordinator *coordinator, uint32_t rank);
void rp_coordinator_notice(rp_coordinator *coordinator, uint32_t reasons);
void rp_coordinator_committed(rp_coordinator *coordinator, const rp_message *saved);
/* The run's semaphores are in use, so rank 0's close is to wait for the other ranks. */
void rp_coordinator_leases_used(rp_coordinator *coordinator);

/* Ends the run for all ranks. */
void rp_coordinator_fail(rp_coordinator *coordinator, reprieve_status status, const char *format,
                         ...) RP_PRINTF(3);

/* For `reprieve status`. NULL if memory is short. */
json_t *rp_coordinator_describe(const rp_coordinator *coordinator);

#define RP_JOIN_WARNING_MS RP_MINUTE_MS
#define RP_JOIN_ADVICE \
    "every rank must open the same directory, on a file system that all nodes share"

/* How long ranks wait for each other to open the run. */
int64_t rp_join_patience_ms(const rp_settings *settings);
/* And to begin a save. */
int64_t rp_arrival_patience_ms(const rp_settings *settings);

#endif
