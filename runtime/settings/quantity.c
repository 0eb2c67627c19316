#include "settings/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "settings/typed.h"

/* Far above any real value, and far enough below INT64_MAX that sums and doubling are safe. */
#define LARGEST 1e15

typedef struct {
    const char *spellings;
    int64_t scale;
} unit;

static const unit time_units[] = {
    {"ms msec millisecond milliseconds", 1},
    {"s sec secs second seconds", RP_SECOND_MS},
    {"m min mins minute minutes", RP_MINUTE_MS},
    {"h hr hrs hour hours", RP_HOUR_MS},
    {"d day days", RP_DAY_MS},
    {NULL, 0},
};

static const unit size_units[] = {
    {"b byte bytes", 1},
    {"k kb kib", INT64_C(1) << 10},
    {"m mb mib", INT64_C(1) << 20},
    {"g gb gib", INT64_C(1) << 30},
    {"t tb tib", INT64_C(1) << 40},
    {NULL, 0},
};

/* Not strtod: the host program's locale may use a decimal comma. */
static bool take_number(const char **text, double *number)
{
    const char *at = *text;
    size_t digits = 0;
    for (*number = 0; isdigit((unsigned char)*at); at++, digits++)
        *number = *number * 10 + (*at - '0');
    if (*at == '.') {
        double place = 1;
        for (at++; isdigit((unsigned char)*at); at++, digits++)
            *number += (*at - '0') * (place /= 10);
    }
    *text = at + strspn(at, " ");
    return digits > 0;
}

/* The unit's scale, or 0. */
static int64_t take_unit(const char **text, const unit *units)
{
    const char *word = *text;
    size_t length = 0;
    while (isalpha((unsigned char)word[length]))
        length++;
    *text = word + length + strspn(word + length, " ");
    for (; units->spellings; units++)
        for (const char *at = units->spellings; *at; at += strspn(at, " ")) {
            size_t spelled = strcspn(at, " ");
            if (spelled == length && !strncasecmp(at, word, length))
                return units->scale;
            at += spelled;
        }
    return 0;
}

static bool round_into(double amount, int64_t *result)
{
    if (amount > LARGEST)
        return false;
    *result = (int64_t)(amount + 0.5); // NOLINT(bugprone-incorrect-roundings): never negative
    return true;
}

/* Two fields are refused: 1:30 is minutes to Slurm and hours to most people. */
static bool parse_clock(const char *text, int64_t *ms)
{
    double days = 0;
    double hours;
    double minutes;
    double seconds;
    if (strchr(text, '-') && !(take_number(&text, &days) && *text++ == '-'))
        return false;
    return take_number(&text, &hours) && *text++ == ':' && take_number(&text, &minutes) &&
           *text++ == ':' && take_number(&text, &seconds) && !*text &&
           round_into((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000, ms);
}

static bool parse_units(const char *text, int64_t *ms)
{
    double total = 0;
    int64_t previous = INT64_MAX;
    do {
        double number;
        if (!take_number(&text, &number))
            return false;
        bool bare = !*text && previous == INT64_MAX;
        int64_t scale = bare ? RP_SECOND_MS : take_unit(&text, time_units);
        if (!scale || scale >= previous)
            return false;
        total += number * (double)scale;
        previous = scale;
    } while (*text);
    return round_into(total, ms);
}

bool rp_parse_duration(const char *text, int64_t *ms)
{
    char plain[64];
    return rp_tidy(plain, sizeof plain, rp_span_of(text)) &&
           (strchr(plain, ':') ? parse_clock(plain, ms) : parse_units(plain, ms));
}

bool rp_parse_size(const char *typed, int64_t *bytes)
{
    char plain[64];
    const char *text = plain;
    double number;
    if (!rp_tidy(plain, sizeof plain, rp_span_of(typed)) || !take_number(&text, &number))
        return false;
    int64_t scale = number == 0 && !*text ? 1 : take_unit(&text, size_units);
    return scale && !*text && round_into(number * (double)scale, bytes);
}

rp_quantity rp_show_duration(int64_t ms)
{
    rp_quantity shown = {""};
    if (ms < RP_SECOND_MS) {
        RP_FORMAT(shown.text, "%" PRId64 "ms", ms);
    } else if (ms < 10 * RP_SECOND_MS && ms % RP_SECOND_MS >= 100) {
        RP_FORMAT(shown.text, "%" PRId64 ".%" PRId64 "s", ms / 1000, ms % 1000 / 100);
    } else {
        int64_t parts[] = {ms / RP_HOUR_MS, ms / RP_MINUTE_MS % 60, ms / RP_SECOND_MS % 60};
        for (size_t i = 0; i < RP_COUNT(parts); i++)
            if (parts[i])
                RP_APPEND(shown.text, "%" PRId64 "%c", parts[i], "hms"[i]);
    }
    return shown;
}

rp_quantity rp_show_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t power = 0;
    while (bytes >> 10 * power >= 1024)
        power++;
    double number = (double)bytes / (double)(UINT64_C(1) << 10 * power);
    rp_quantity shown;
    RP_FORMAT(shown.text, "%.*f %s", power > 0, number, units[power]);
    return shown;
}
