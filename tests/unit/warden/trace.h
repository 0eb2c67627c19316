/* Runs the policy against a clock and a model of the controller, and records what it does. */
#ifndef TESTS_TRACE_H
#define TESTS_TRACE_H

#include <signal.h>
#include <sys/wait.h>

#include "base/reason.h"
#include "suite.h"
#include "warden/policy.h"

#define SCRIPT RP_NONE
#define EXITED(code) W_EXITCODE(code, 0)
#define KILLED(signal) W_EXITCODE(0, signal)

typedef struct {
    rp_facts job;  /* at first a running batch job with a limit of an hour */
    bool down;     /* each call fails after 10 s */
    bool stubborn; /* it answers queries, but requeues nothing */
    int queries;
    int requeues;
} controller_model;

extern controller_model controller;
extern rp_policy policy;
extern bool program_catches;

/* At time 0, for that task of a step or for the SCRIPT. NULL settings make it dormant. */
void start(int64_t task, const char *settings);
void restarted(int64_t count);

/* Lets time pass. */
void at(double seconds);
/* Lets it pass with the warden stopped, and then continues it. */
void suspended_until(double seconds);

/* Events, at the present time. */
rp_delivery get(int signal);
rp_delivery broadcast(int signal);
void hello(void);
void open_run(int64_t rank);
void progress(int64_t stop_ms, int64_t strikes);
void end(int64_t rank, rp_outcome outcome, uint32_t reasons);
void step_ends(rp_outcome outcome);
void task_ends(int status);
void preempt(double grace_seconds);

/* The actions since the last call, apart from queries: "3300 notify timelimit; 3301 requeue ...".
 * Those that are not logged are in brackets. */
const char *actions(void);
#define expect(text)                    \
    do {                                \
        const char *actual = actions(); \
        ck_assert_str_eq(actual, text); \
    } while (0)

#endif
