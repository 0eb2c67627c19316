#include "trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define TICK_MS 250

rp_coordinator *coordinator;
static rp_shard shards[RANKS];
rp_commit commits[3];
rp_catalog catalog = {commits, 0};
char trace[1024];
rp_message last_sent;
rp_message last_ping;
rp_message last_warning;
int warnings;
rp_message pongs[RANKS];
static bool is_pinged[RANKS];
static int64_t now_ms;

static void note_sent(void *context, uint32_t rank, const rp_message *message)
{
    static const char *const names[RP_KIND_COUNT] = {
        [RP_WELCOME] = "welcome", [RP_OFFER] = "offer",           [RP_RESTORED] = "restored",
        [RP_ASK] = "ask",         [RP_ORDER] = "order",           [RP_SAVED] = "saved",
        [RP_OVER] = "over",       [RP_ALL_HALTED] = "all-halted", [RP_GO_ON] = "go-on",
        [RP_PROPOSE] = "propose", [RP_EXCUSE] = "excuse"};
    (void)context;
    if (message->kind == RP_PING) {
        is_pinged[rank] = true;
        last_ping = *message;
        return;
    }
    last_sent = *message;
    RP_APPEND(trace, " %s%s>%u", names[message->kind], message->status < 0 ? "!" : "", rank);
}

static void note_chore(void *context, const rp_chore *chore)
{
    (void)context;
    if (chore->kind == RP_CHORE_COMMIT)
        RP_APPEND(trace, " commit:%" PRIu64, chore->about.step);
    if (chore->kind == RP_CHORE_SET_ASIDE)
        RP_APPEND(trace, " aside:%s", chore->about.text);
    if (chore->event && !strcmp(chore->event, "warning")) {
        last_warning = chore->about;
        warnings++;
    }
    free(chore->shards);
}

int64_t at(int64_t ms)
{
    for (;;) {
        now_ms = MIN(now_ms + TICK_MS, ms);
        int64_t next_ms = rp_coordinator_tick(coordinator, now_ms);
        for (uint32_t rank = 0; rank < RANKS; rank++) {
            if (!is_pinged[rank] || !pongs[rank].kind)
                continue;
            is_pinged[rank] = false;
            rp_coordinator_receive(coordinator, rank, &pongs[rank]);
        }
        if (now_ms == ms)
            return next_ms;
    }
}

void add_commit(const char *name, uint64_t step)
{
    rp_commit *commit = &commits[catalog.count++];
    *commit = (rp_commit){.manifest = {.step = step, .ranks = RANKS, .shards = shards}};
    RP_COPY(commit->name, name);
}

void create(const char *setting)
{
    rp_coordinator_setup setup = {
        .ranks = RANKS, .catalog = &catalog, .send = note_sent, .assign = note_chore};
    rp_settings_init(&setup.settings);
    assert_ok(rp_settings_assign(&setup.settings, setting, RP_FROM_SITE));
    coordinator = rp_coordinator_new(&setup);
    now_ms = 0;
    for (uint32_t rank = 0; rank < RANKS; rank++)
        pongs[rank] = (rp_message){.kind = RP_PONG};
}

void gather(const char *setting)
{
    create(setting);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        say(rank, RP_JOIN, .count = RANKS);
    *trace = '\0';
}

void start(const char *setting)
{
    gather(setting);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        say(rank, RP_READY);
    *trace = '\0';
}

void finish(void)
{
    rp_coordinator_free(coordinator);
}

void agree_at(uint64_t step)
{
    for (uint32_t rank = 0; rank < RANKS; rank++)
        say(rank, RP_POSITION, .step = step - 1);
}

void save_on_all(uint64_t step, uint32_t reasons, int64_t held_ms)
{
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        say(rank, RP_BEGIN, .step = step, .reasons = reasons);
        say(rank, RP_HELD, .ms = held_ms);
        say(rank, RP_WRITTEN, .step = step);
    }
    rp_coordinator_committed(coordinator, &(rp_message){.step = step});
    *trace = '\0';
}
