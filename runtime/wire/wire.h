/* The protocol between a warden and the runtime under it.
 *
 * A site's plugin and a user's library are upgraded years apart. So a packet is one line of text,
 * "verb key=value ...", on a SOCK_SEQPACKET socket, and each side passes over the verbs and keys
 * that it does not know. */
#ifndef RP_WIRE_H
#define RP_WIRE_H

#include "base/job.h"
#include "settings/settings.h"

#define RP_WIRE_VERSION 1

/* Wardens listen on abstract sockets whose names start like this. The variable holds the name of
 * the nearest one; a process that has lost its environment tries all that it can see. */
#define RP_WARDEN_SOCKET_PREFIX "reprieve-warden-"
#define RP_WARDEN_VARIABLE "REPRIEVE_WARDEN"

typedef enum {
    RP_WIRE_UNKNOWN,

    /* From the runtime. A connection that ends between OPEN and END is a rank that has vanished. */
    RP_WIRE_HELLO,    /* settings. Answered by WELCOME, or by hanging up on a stranger */
    RP_WIRE_OPEN,     /* rank, ranks, stop_ms, strikes, and the journal folder's descriptor */
    RP_WIRE_PROGRESS, /* step, stop_ms, strikes: sent by every rank after each commit */
    RP_WIRE_END,      /* outcome, reasons, step. After a stop, rank 0 sends it last, and
                       * the others send it again if rank 0 is lost before the release */

    /* From the warden. */
    RP_WIRE_WELCOME,  /* job, and the settings merged and clamped */
    RP_WIRE_NOTICE,   /* reasons: save and stop. From the runtime: its user has said so */
    RP_WIRE_RELEASE,  /* answers rank 0's END of a stop: the requeue is issued, or will not be */
    RP_WIRE_DEADLINE, /* left_ms, lead_ms: to rank 0, when they change. RP_NONE for no limit */
    RP_WIRE_PING,     /* has no answer: the warden sees whether it has been read */

    /* From `reprieve run`, in place of HELLO: its settings hold for its descendants. */
    RP_WIRE_ADOPT,
    /* From a step's warden to the batch script's: job, settings. It then passes on OPEN, PROGRESS
     * and END, and NOTICE goes both ways. Its PROGRESS also has `fragile`. */
    RP_WIRE_JOIN,
    /* From srun, as it exits, to the script's warden. That hangs up once no requeue is on its way.
     */
    RP_WIRE_AWAIT,
} rp_wire_verb;

typedef enum {
    RP_OUTCOME_CLOSED,  /* the program closed the run, with every step saved */
    RP_OUTCOME_STOPPED, /* it stopped for `reasons`, with every step saved */
    RP_OUTCOME_FAILED,  /* this rank abandoned the run, or the last save failed */
    RP_OUTCOME_BROKEN,  /* another rank has vanished or failed */
} rp_outcome;

typedef struct {
    rp_wire_verb verb;
    int64_t version;
    int64_t rank;
    int64_t ranks;
    int64_t step;
    int64_t stop_ms; /* the time from a notice to its commit, as measured; 0 until known */
    /* This job's runs in a row, counting this one, that have made no checkpoint. Runs that ended
     * by preemption, a signal or a request are left out. */
    int64_t strikes;
    int64_t left_ms; /* until the job ends */
    int64_t lead_ms;
    int64_t fragile; /* 1 if Slurm kills the step whole when one of its ranks fails */
    uint32_t reasons;
    rp_outcome outcome;
    rp_job job;
    char settings[RP_SETTINGS_TEXT_MAX]; /* from rp_settings_encode() */
    int fd;                              /* OPEN only; the receiver closes it */
} rp_wire_message;

/* Never blocks, and never raises SIGPIPE. */
bool rp_wire_send(int socket, const rp_wire_message *message);

/* 1 with a message, 0 if none is waiting, -1 once the connection has ended. Never blocks. */
int rp_wire_receive(int socket, rp_wire_message *message);

/* Finds the warden above this process, and exchanges HELLO and WELCOME. Gives the socket, or -1 if
 * there is no warden. */
int rp_wire_find_warden(const rp_settings *own, rp_wire_message *welcome);

/* The same with ADOPT. False if there is no warden. */
bool rp_wire_hand_over(const rp_settings *settings);

/* Sends AWAIT to the warden with that socket, and waits until it hangs up. */
void rp_wire_await(const char *name);

#endif
