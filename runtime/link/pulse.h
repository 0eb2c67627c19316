/* When the other end of a link counts as lost. Both ends judge by this rule. Times are on the
 * observer's rp_awake_clock. */
#ifndef RP_PULSE_H
#define RP_PULSE_H

#include <stdbool.h>

#include "base/clock.h"
#include "settings/settings.h"

/* A reset comes from a dying process or from the network. A peer that lives connects again. */
#define RP_RESET_PATIENCE_MS (30 * RP_SECOND_MS)

#define RP_AUTO_SILENCE_MS (5 * RP_MINUTE_MS)
#define RP_SILENCE_MIN_MS (3 * RP_SECOND_MS)

/* What `hang` allows; 0 is no limit. */
static inline int64_t rp_silence_patience_ms(const rp_settings *settings)
{
    const rp_value *hang = &settings->value[RP_SET_HANG];
    if (hang->form == RP_GIVEN)
        return hang->number > RP_SILENCE_MIN_MS ? hang->number : RP_SILENCE_MIN_MS;
    return hang->form == RP_OFF ? 0 : RP_AUTO_SILENCE_MS;
}

typedef struct {
    int64_t heard_ms;
    int64_t reset_ms;
    bool was_reset; /* since it was last heard */
} rp_pulse;

static inline void rp_pulse_heard(rp_pulse *pulse, int64_t now_ms)
{
    *pulse = (rp_pulse){.heard_ms = now_ms};
}

static inline void rp_pulse_reset(rp_pulse *pulse, int64_t now_ms)
{
    if (!pulse->was_reset)
        pulse->reset_ms = now_ms;
    pulse->was_reset = true;
}

/* `patience_ms` is for mere silence; 0 is no limit. */
static inline bool rp_pulse_is_lost(const rp_pulse *pulse, int64_t now_ms, int64_t patience_ms)
{
    return (patience_ms && now_ms - pulse->heard_ms >= patience_ms) ||
           (pulse->was_reset && now_ms - pulse->reset_ms >= RP_RESET_PATIENCE_MS);
}

#endif
