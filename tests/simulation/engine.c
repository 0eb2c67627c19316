#include "engine.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define START_MS RP_HOUR_MS
#define HORIZON_MS (3 * RP_HOUR_MS)
#define EVENTS_MAX (1 << 18)
#define TURNS_MAX 5000000
#define ARENA_SIZE (256 << 20)
#define FIBRES_MAX 32
#define STACK_SIZE (192 << 10)

typedef struct {
    int64_t at_ms;
    uint64_t serial;
    void (*happen)(void *argument);
    void *argument;
} event;

struct fibre {
    actor actor;
    void (*body)(void *argument);
    void *argument;
    ucontext_t context;
    char stack[STACK_SIZE];
};

int64_t now_ms;
process *acting;
bool is_tracing;

static uint64_t chance;
static event heap[EVENTS_MAX];
static size_t event_count;
static uint64_t serial;
static _Alignas(max_align_t) char arena[ARENA_SIZE];
static size_t arena_used;
static fibre fibres[FIBRES_MAX];
static fibre *running;
static ucontext_t scheduler;
static char violation[1024];

static struct counter {
    const char *what;
    uint64_t count;
} counters[128];

static void need_room(bool has_room, const char *what)
{
    if (has_room)
        return;
    fprintf(stderr, "the simulation has run out of %s\n", what);
    abort();
}

int real_clock_gettime(clockid_t clock, struct timespec *now) __asm__("__real_clock_gettime");

/* Check times its tests by this too. */
DOUBLE(int, clock_gettime, clockid_t clock, struct timespec *now)
{
    if (!acting)
        return real_clock_gettime(clock, now);
    *now = rp_timespec(now_ms);
    return 0;
}

/* SplitMix64. */
int64_t pick(int64_t least, int64_t most)
{
    uint64_t bits = chance += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return least + (int64_t)((bits ^ bits >> 31) % (uint64_t)(most - least + 1));
}

bool one_in(int64_t times)
{
    return pick(1, times) == 1;
}

void *allot(size_t size)
{
    void *block = arena + arena_used;
    arena_used += roundup(size, sizeof(max_align_t));
    need_room(arena_used <= ARENA_SIZE, "memory");
    return memset(block, 0, size);
}

static bool precedes(const event *left, const event *right)
{
    return left->at_ms != right->at_ms ? left->at_ms < right->at_ms : left->serial < right->serial;
}

void after(int64_t delay_ms, void (*happen)(void *argument), void *argument)
{
    need_room(event_count < EVENTS_MAX, "events");
    event added = {now_ms + delay_ms, serial++, happen, argument};
    size_t place = event_count++;
    for (; place && precedes(&added, &heap[(place - 1) / 2]); place = (place - 1) / 2)
        heap[place] = heap[(place - 1) / 2];
    heap[place] = added;
}

static event take_next(void)
{
    event next = heap[0];
    event last = heap[--event_count];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < event_count; place = child) {
        child += child + 1 < event_count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &last))
            break;
        heap[place] = heap[child];
    }
    heap[place] = last;
    return next;
}

actor new_actor(process *owner, void (*act)(void *self), void *self)
{
    return (actor){owner, act, self, NEVER};
}

static void give_turn(void *argument)
{
    actor *woken = argument;
    if (woken->wake_ms != now_ms || woken->process->is_dead)
        return;
    woken->wake_ms = NEVER;
    if (now_ms < woken->process->frozen_until_ms) {
        int64_t until_ms = woken->process->frozen_until_ms;
        wake_at(woken, until_ms == NEVER ? NEVER : until_ms + pick(0, 3));
        return;
    }
    acting = woken->process;
    woken->act(woken->self);
    acting = NULL;
}

void wake_at(actor *sleeper, int64_t at_ms)
{
    if (at_ms >= sleeper->wake_ms || at_ms > HORIZON_MS)
        return;
    sleeper->wake_ms = MAX(at_ms, now_ms);
    after(sleeper->wake_ms - now_ms, give_turn, sleeper);
}

void wake(actor *sleeper)
{
    wake_at(sleeper, now_ms + (one_in(16) ? pick(0, 40) : pick(0, 2)));
}

static void resume(void *thread)
{
    running = thread;
    swapcontext(&scheduler, &running->context);
}

static void enter_fibre(void)
{
    running->body(running->argument);
    for (;;)
        block_until(NEVER);
}

fibre *fibre_start(process *owner, void (*body)(void *argument), void *argument)
{
    size_t index = 0;
    while (fibres[index].actor.process && !fibres[index].actor.process->is_dead)
        need_room(++index < FIBRES_MAX, "fibres");
    fibre *volatile thread = &fibres[index];
    thread->actor = new_actor(owner, resume, thread);
    thread->body = body;
    thread->argument = argument;
    getcontext(&thread->context);
    thread->context.uc_stack = (stack_t){.ss_sp = thread->stack, .ss_size = STACK_SIZE};
    makecontext(&thread->context, enter_fibre, 0);
    wake(&thread->actor);
    return thread;
}

actor *fibre_actor(fibre *thread)
{
    return &thread->actor;
}

void block_until(int64_t at_ms)
{
    wake_at(&running->actor, at_ms);
    swapcontext(&running->context, &scheduler);
}

void spend(int64_t duration_ms)
{
    for (int64_t until_ms = now_ms + duration_ms; now_ms < until_ms;)
        block_until(until_ms);
}

void engine_start(uint64_t seed)
{
    chance = seed;
    now_ms = START_MS;
    event_count = arena_used = serial = 0;
    *violation = '\0';
    for (size_t i = 0; i < FIBRES_MAX; i++)
        fibres[i].actor.process = NULL;
}

const char *engine_run(void)
{
    for (int turns = 0; event_count && !*violation; turns++) {
        event next = take_next();
        now_ms = next.at_ms;
        REQUIRE(now_ms <= HORIZON_MS && turns < TURNS_MAX, "the job does not end");
        next.happen(next.argument);
    }
    return *violation ? violation : NULL;
}

void print_trace(const char *format, ...)
{
    printf("%9.3f  %-12s", (double)(now_ms - START_MS) / RP_SECOND_MS, acting ? acting->name : "");
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void violate(const char *format, ...)
{
    if (*violation)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(violation, sizeof violation, format, arguments);
    va_end(arguments);
    TRACE("VIOLATION: %s", violation);
}

static struct counter *counter_of(const char *what)
{
    struct counter *found = counters;
    while (found->what && strcmp(found->what, what) != 0)
        need_room(++found < counters + RP_COUNT(counters), "counters");
    found->what = what;
    return found;
}

void tally(const char *what)
{
    TRACE("* %s", what);
    counter_of(what)->count++;
}

uint64_t tally_of(const char *what)
{
    return counter_of(what)->count;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct counter *)left)->what, ((const struct counter *)right)->what);
}

void print_tallies(void)
{
    size_t count = 0;
    while (count < RP_COUNT(counters) && counters[count].what)
        count++;
    qsort(counters, count, sizeof *counters, by_name);
    for (size_t i = 0; i < count; i++)
        printf("%9" PRIu64 "  %s\n", counters[i].count, counters[i].what);
}
