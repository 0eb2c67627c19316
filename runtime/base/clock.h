#ifndef RP_CLOCK_H
#define RP_CLOCK_H

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define RP_SECOND_MS INT64_C(1000)
#define RP_MINUTE_MS (60 * RP_SECOND_MS)
#define RP_HOUR_MS (60 * RP_MINUTE_MS)
#define RP_DAY_MS (24 * RP_HOUR_MS)

static inline int64_t rp_clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * RP_SECOND_MS + now.tv_nsec / 1000000;
}

/* For intervals and deadlines. */
static inline int64_t rp_now_ms(void)
{
    return rp_clock_ms(CLOCK_MONOTONIC);
}

/* For records that other machines read. */
static inline int64_t rp_wall_ms(void)
{
    return rp_clock_ms(CLOCK_REALTIME);
}

/* Time in which its reader was running. It must be read several times a second, and skips longer
 * gaps: a job that was suspended has kept nobody waiting. Starts as all zeros, and at 0. */
typedef struct {
    int64_t ms;
    int64_t read_ms;
} rp_awake_clock;

/* No gap counts for more than `stride_ms`. */
static inline int64_t rp_awake_stride_ms(rp_awake_clock *clock, int64_t stride_ms)
{
    int64_t now_ms = rp_now_ms();
    int64_t gap_ms = clock->read_ms ? now_ms - clock->read_ms : 0;
    clock->read_ms = now_ms;
    return clock->ms += gap_ms < stride_ms ? gap_ms : stride_ms;
}

static inline int64_t rp_awake_ms(rp_awake_clock *clock)
{
    return rp_awake_stride_ms(clock, RP_SECOND_MS);
}

/* After a nap that was to end at `due_ms`: the deadline, later by any time spent suspended. */
static inline int64_t rp_put_off(int64_t deadline_ms, int64_t due_ms)
{
    int64_t late_ms = rp_now_ms() - due_ms;
    return late_ms > RP_SECOND_MS && deadline_ms < INT64_MAX - late_ms ? deadline_ms + late_ms
                                                                       : deadline_ms;
}

static inline struct timespec rp_timespec(int64_t ms)
{
    return (struct timespec){.tv_sec = ms / RP_SECOND_MS, .tv_nsec = ms % RP_SECOND_MS * 1000000};
}

static inline struct timeval rp_timeval(int64_t ms)
{
    return (struct timeval){.tv_sec = ms / RP_SECOND_MS, .tv_usec = ms % RP_SECOND_MS * 1000};
}

#endif
