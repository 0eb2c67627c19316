#include "base/reason.h"

#include <string.h>

#include "base/text.h"

/* In the order of the bits. */
static const char *const names[] = {"timelimit", "preempt", "failure", "signal",  "term",
                                    "stop",      "misuse",  "period",  "request", "save",
                                    "phase",     "finish",  "close"};

rp_reason_names rp_name_reasons(uint32_t reasons)
{
    rp_reason_names list = {""};
    for (size_t bit = 0; bit < RP_COUNT(names); bit++)
        if (reasons >> bit & 1)
            RP_APPEND(list.text, "%s%s", *list.text ? "," : "", names[bit]);
    return *list.text ? list : (rp_reason_names){"none"};
}

static uint32_t reason_named(const char *word, size_t length)
{
    for (size_t bit = 0; bit < RP_COUNT(names); bit++)
        if (strlen(names[bit]) == length && !strncmp(names[bit], word, length))
            return 1U << bit;
    return 0;
}

bool rp_parse_reasons(const char *list, uint32_t *reasons)
{
    *reasons = 0;
    if (!strcmp(list, "none"))
        return true;
    bool all_known = true;
    for (list += strspn(list, ", "); *list; list += strspn(list, ", ")) {
        size_t length = strcspn(list, ", ");
        uint32_t reason = reason_named(list, length);
        all_known = all_known && reason;
        *reasons |= reason;
        list += length;
    }
    return all_known;
}
