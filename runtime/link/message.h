/* What ranks and their coordinator say to each other. Each side speaks only when asked, or once per
 * save or reason, so few messages are ever on their way. */
#ifndef RP_MESSAGE_H
#define RP_MESSAGE_H

#include "base/error.h"

typedef enum {
    RP_NO_MESSAGE,

    /* From a rank. */
    RP_JOIN,     /* rank; count: the world size; text: its node; size: 1 if it has a semaphore */
    RP_REJOIN,   /* rank: opens each of its later connections */
    RP_GUEST,    /* opens the connection of a process that is not there as a rank */
    RP_READY,    /* to restore. status, text, balance; count: 1 if it must be at `step`;
                    serial: the terms of its vote, or 0; text: from rank 0, the communicator's id */
    RP_LOADED,   /* status, text: answers an OFFER */
    RP_NOTICE,   /* reasons */
    RP_POSITION, /* step: answers ASK. The rank will not end another step before the ORDER */
    RP_PONG,     /* step; count: its activity; size: the step it is heading for;
                    balance: the marks of semaphores that it needs to reach a stop. Answers PING */
    RP_BEGIN,    /* step, serial, reasons; text: the tag */
    RP_HELD,     /* ms: how long a save held up training */
    RP_WRITTEN,  /* step, serial, status, text, size, crc, balance */
    RP_WAITING,  /* the rank can do nothing until its saves end */
    RP_IDLE,     /* step: it waits for data, and holds still until an ORDER or a GO_ON */
    RP_IN_PHASE, /* count: 1 as it begins one, 0 as it ends. Only where ranks vote */
    RP_HALTED,   /* it has stopped and run its hooks */
    RP_LEAVE,    /* step, status, text; count: 1 if it has closed in good order, and can wait */

    /* From the coordinator. */
    RP_ADMITTED,
    RP_WELCOME,    /* count: ranks on this node; step: the period in steps; ms, serial: as the
                      warden's stop_ms and strikes; size: commits to resume from */
    RP_OFFER,      /* text: the commit to load */
    RP_RESTORED,   /* status, text, step, reasons; count: 1 if a commit was loaded; text: that id */
    RP_ASK,        /* begins a round */
    RP_ORDER,      /* step, reasons, text: ends it */
    RP_PROPOSE,    /* reasons, text: in place of a round, where ranks vote */
    RP_EXCUSE,     /* count: 1 while some rank is in a phase */
    RP_GO_ON,      /* answers IDLE: not all ranks are */
    RP_PING,       /* the heartbeat. size: its period; ms: the silence that ends the run, or 0;
                      step, text: rank 0's step and node; balance: the marks of all PONGs */
    RP_SAVED,      /* step, serial, status; text: the commit or the error; ms: as in WELCOME */
    RP_ALL_HALTED, /* to rank 0, whose LEAVE then lets everyone go */
    RP_OVER,       /* status, text, step: the last message */

    RP_KIND_COUNT,
} rp_kind;

/* What a rank is doing, when it is not just taking steps. */
typedef enum {
    RP_STEPPING,
    RP_FETCHING,
    RP_IN_A_PHASE,
    RP_PAST_THE_LOOP,
} rp_activity;

/* The terms of a vote are its lag, and this if the program gave no communicator. */
#define RP_OWN_COMMUNICATOR (UINT32_C(1) << 16)
/* The step of an order that the vote has yet to place. */
#define RP_BY_VOTE UINT64_MAX

typedef struct {
    rp_kind kind;
    reprieve_status status;
    uint32_t reasons;
    uint32_t rank;
    uint32_t count;
    /* With the step, names a save. Tagged saves count in odd numbers and the others in even ones,
     * so that a tag which only some ranks save cannot spoil a point to resume from. */
    uint32_t serial;
    uint64_t step;
    int64_t ms;
    uint64_t size;
    uint32_t crc;
    uint64_t balance; /* of the rank's share of the state */
    uint64_t heard;   /* see session.h */
    char text[RP_ERROR_MAX];
} rp_message;

static inline bool rp_is_tagged(uint32_t serial)
{
    return serial % 2;
}

#define RP_MESSAGE_NUMBERS 13
#define RP_MESSAGE_MAX (RP_MESSAGE_NUMBERS * sizeof(uint64_t) + RP_ERROR_MAX - 1)

/* A message with a status and, for a failure, this thread's error. */
rp_message rp_report(rp_kind kind, reprieve_status status);

/* The reverse: makes a failure in `message` this thread's error. */
reprieve_status rp_adopt(const rp_message *message);

size_t rp_message_encode(const rp_message *message, uint8_t bytes[RP_MESSAGE_MAX]);
bool rp_message_decode(const uint8_t *bytes, size_t size, rp_message *message);

#endif
