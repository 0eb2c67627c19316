#include "warden/facts.h"

#include <string.h>

#include "base/clock.h"
#include "base/job.h"
#include "base/text.h"

#define NEW_LINE "\n   "

typedef struct {
    char text[48];
} word;

/* The word after the first `key` from `text` on; empty if there is none. */
static word field(const char *text, const char *key)
{
    word value = {""};
    const char *at = strstr(text, key);
    if (at) {
        at += strlen(key);
        RP_FORMAT(value.text, "%.*s", (int)strcspn(at, " \n"), at);
    }
    return value;
}

static bool is(word value, const char *text)
{
    return !strcmp(value.text, text);
}

static int64_t time_in(word value, const char *mark, int64_t shift_ms)
{
    int64_t seconds;
    if (!rp_starts_with(value.text, mark) || !rp_parse_count(value.text + strlen(mark), &seconds) ||
        seconds > UINT32_MAX)
        return RP_NEVER;
    return seconds * RP_SECOND_MS + shift_ms;
}

static const char *last_before(const char *text, const char *end, const char *key)
{
    const char *last = NULL;
    for (const char *at = text; (at = strstr(at, key)) && at < end; at++)
        last = at;
    return last;
}

static bool is_running(word state)
{
    /* A flag such as SIGNALING is shown in place of the state. */
    static const char *const states[] = {"RUNNING",   "SUSPENDED", "CONFIGURING",
                                         "SIGNALING", "RESIZING",  "STOPPED"};
    for (size_t i = 0; i < RP_COUNT(states); i++)
        if (is(state, states[i]))
            return true;
    return false;
}

static int64_t leader_in(const char *text)
{
    static const char key[] = " HetJobId=";
    int64_t leader = RP_NONE;
    const char *second_word = strchr(text, ' ');
    if (second_word && rp_starts_with(second_word, key))
        rp_parse_count(field(second_word, key).text, &leader);
    return leader;
}

static int64_t array_task_in(const char *text)
{
    char start[160];
    word id = field(text, "JobId=");
    RP_FORMAT(start, "JobId=%s ArrayJobId=%s ArrayTaskId=", id.text, id.text);
    int64_t task = RP_NONE;
    if (rp_starts_with(text, start))
        rp_parse_count(field(text, start).text, &task);
    return task;
}

bool rp_facts_parse(const char *text, const char *mark, int64_t shift_ms, rp_facts *facts)
{
    /* The fields that we need lie around the first time, with no text of the user's in between. */
    const char *times = strstr(text, mark);
    const char *state = times ? last_before(text, times, NEW_LINE "JobState=") : NULL;
    if (!state)
        return false;
    const char *node_lists = strstr(times, NEW_LINE "Partition=");
    const char *preemption = strstr(times, " PreemptTime=");
    *facts = (rp_facts){
        .running = is_running(field(state, "JobState=")),
        .timed_out = is(field(state, " Reason="), "TimeLimit"),
        .preempted = preemption && node_lists && preemption < node_lists &&
                     time_in(field(preemption, "="), mark, 0) != RP_NEVER,
        .batch = !is(field(state, " BatchFlag="), "0"),
        .may_requeue = !is(field(state, NEW_LINE "Requeue="), "0"),
        .leader = leader_in(text),
        .array_task = array_task_in(text),
        .start_ms = time_in(field(times, NEW_LINE "StartTime="), mark, shift_ms),
        .end_ms = time_in(field(times, " EndTime="), mark, shift_ms),
    };
    if (facts->start_ms == RP_NEVER)
        facts->end_ms = RP_NEVER;
    return node_lists && rp_parse_count(field(state, " Restarts=").text, &facts->restarts);
}
