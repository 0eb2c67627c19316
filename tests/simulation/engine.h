/* Time, chance and the order of events. Everything runs on one thread, and a seed fixes it all. */
#ifndef SIMULATION_ENGINE_H
#define SIMULATION_ENGINE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/error.h"

#define NEVER INT64_MAX

/* Defines what the product gets when it calls `name`, which meson.build must list. */
#define DOUBLE(type, name, ...)                                 \
    __typeof__(name) double_of_##name __asm__("__wrap_" #name); \
    type double_of_##name(__VA_ARGS__)

typedef struct {
    char name[24];
    bool is_dead;
    int64_t frozen_until_ms;
} process;

/* A thread, which does nothing while its process is frozen. */
typedef struct {
    process *process;
    void (*act)(void *self);
    void *self;
    int64_t wake_ms;
} actor;

extern int64_t now_ms;
extern process *acting; /* NULL for the world itself */
extern bool is_tracing;

void engine_start(uint64_t seed);
/* Until nothing is left to happen, a rule is broken, or hours have passed. Gives what went wrong,
 * or NULL. */
const char *engine_run(void);

/* From `least` to `most`. */
int64_t pick(int64_t least, int64_t most);
bool one_in(int64_t times);

/* Zeroed, and kept until the next seed. */
void *allot(size_t size);

void after(int64_t delay_ms, void (*happen)(void *argument), void *argument);
actor new_actor(process *owner, void (*act)(void *self), void *self);
/* Has it act by then. */
void wake_at(actor *sleeper, int64_t at_ms);
/* As soon as a busy node gets to it. */
void wake(actor *sleeper);

/* A thread with a stack of its own, for code that blocks. */
typedef struct fibre fibre;
fibre *fibre_start(process *owner, void (*body)(void *argument), void *argument);
actor *fibre_actor(fibre *thread);
/* These two are for the fibre that is running. The first also returns when it is woken. */
void block_until(int64_t at_ms);
void spend(int64_t duration_ms);

void print_trace(const char *format, ...) RP_PRINTF(1);
#define TRACE(...) (is_tracing ? print_trace(__VA_ARGS__) : (void)0)

void violate(const char *format, ...) RP_PRINTF(1);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violate(__VA_ARGS__))

/* Counts over all seeds. `what` is a literal. */
void tally(const char *what);
uint64_t tally_of(const char *what);
void print_tallies(void);

#endif
