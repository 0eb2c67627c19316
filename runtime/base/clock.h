#ifndef RP_CLOCK_H
#define RP_CLOCK_H

#include <stdint.h>
#include <time.h>

#define RP_SECOND_MS INT64_C(1000)
#define RP_MINUTE_MS (60 * RP_SECOND_MS)
#define RP_HOUR_MS (60 * RP_MINUTE_MS)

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

static inline struct timespec rp_timespec(int64_t ms)
{
    return (struct timespec){.tv_sec = ms / RP_SECOND_MS, .tv_nsec = ms % RP_SECOND_MS * 1000000};
}

#endif
