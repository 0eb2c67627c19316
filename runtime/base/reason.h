/* Why a run saves or stops. Several reasons can hold at once, so they are bits. */
#ifndef RP_REASON_H
#define RP_REASON_H

#include <stdbool.h>
#include <stdint.h>

enum {
    RP_TIMELIMIT = 1 << 0,
    RP_PREEMPT = 1 << 1,
    RP_FAILURE = 1 << 2,
    RP_SIGNAL = 1 << 3, /* the signal that means "save and requeue" */
    RP_TERM = 1 << 4,   /* SIGTERM; only Slurm can tell what was behind it */
    RP_STOP = 1 << 5,   /* `reprieve stop` or reprieve_request_stop() */
    RP_MISUSE = 1 << 6, /* a call that all ranks must make was made by only some */
    RP_PERIOD = 1 << 7,
    RP_REQUEST = 1 << 8, /* `reprieve save` or reprieve_request_save() */
    RP_CALL = 1 << 9,    /* reprieve_save() */
    RP_PHASE = 1 << 10,
    RP_FINISH = 1 << 11,
    RP_CLOSE = 1 << 12, /* the end of the loop, or reprieve_close() */
};

#define RP_STOP_REASONS (RP_TIMELIMIT | RP_PREEMPT | RP_SIGNAL | RP_TERM | RP_STOP | RP_MISUSE)

typedef struct {
    char text[128];
} rp_reason_names;

/* As in "preempt,term"; "none" for no reason. */
rp_reason_names rp_name_reasons(uint32_t reasons);

/* Sets the reasons that the list names. False if it holds other words too. */
bool rp_parse_reasons(const char *list, uint32_t *reasons);

#endif
