/* A coordinator of two ranks, and a record of what it does. */
#ifndef TESTS_RUNTIME_TRACE_H
#define TESTS_RUNTIME_TRACE_H

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "coordinator/coordinator.h"
#include "suite.h"

#define RANKS 2

extern rp_coordinator *coordinator;
extern rp_commit commits[3];
extern rp_catalog catalog;
extern char trace[1024]; /* it leaves heartbeats out */
extern rp_message last_sent;
extern rp_message last_ping;
extern rp_message last_warning;
extern int warnings;

/* Each rank's answer to heartbeats. One with no kind is not sent. */
extern rp_message pongs[RANKS];

#define expect(actions)                              \
    do {                                             \
        ck_assert_str_eq(trace + !!*trace, actions); \
        *trace = '\0';                               \
    } while (0)
#define say(rank, ...) rp_coordinator_receive(coordinator, rank, &(rp_message){.kind = __VA_ARGS__})

/* Lets time pass until then. Gives the time to tick again by. */
int64_t at(int64_t ms);

void add_commit(const char *name, uint64_t step);
void create(const char *setting);
/* The same, and all ranks join. */
void gather(const char *setting);
/* The same, and all are ready. */
void start(const char *setting);
void finish(void);

void agree_at(uint64_t step);
void save_on_all(uint64_t step, uint32_t reasons, int64_t held_ms);

#endif
