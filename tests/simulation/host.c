/* Rank 0's two threads: the product's coordinator behind its hub, and a model of the clerk. */
#include "run/host.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

#include "base/text.h"
#include "coordinator/coordinator.h"
#include "link/hub.h"
#include "store/owner.h"
#include "world.h"

#define LINGER_MS (2 * RP_SECOND_MS)

typedef struct queued {
    rp_chore chore;
    struct queued *prev, *next;
} queued;

struct rp_host {
    run *run;
    actor thread;
    struct event_base *loop;
    rp_hub *hub;
    rp_coordinator *coordinator;
    rp_awake_clock clock;
    rp_commit newest;
    rp_catalog catalog;
    bool has_quit;

    actor clerk;
    queued *chores;
    bool has_strike;
};

static int64_t tick(rp_host *host)
{
    int64_t awake_ms = rp_awake_ms(&host->clock);
    return rp_coordinator_tick(host->coordinator, awake_ms) - awake_ms;
}

static void serve(void *argument)
{
    rp_host *host = argument;
    if (host->has_quit)
        return;
    loop_turn(host->loop);
    wake_at(&host->thread, now_ms + tick(host));
}

static void trace_message(const char *way, uint32_t number, const rp_message *message)
{
    static const char *const names[RP_KIND_COUNT] = {
        [RP_JOIN] = "join",       [RP_REJOIN] = "rejoin",     [RP_READY] = "ready",
        [RP_NOTICE] = "notice",   [RP_POSITION] = "position", [RP_BEGIN] = "begin",
        [RP_WRITTEN] = "written", [RP_IDLE] = "idle",         [RP_HALTED] = "halted",
        [RP_LEAVE] = "leave",     [RP_RESTORED] = "restored", [RP_ASK] = "ask",
        [RP_ORDER] = "order",     [RP_SAVED] = "saved",       [RP_OVER] = "over",
    };
    if (names[message->kind])
        TRACE("%s %u: %s, step %" PRIu64 " (%s) %s", way, number, names[message->kind],
              message->step, rp_name_reasons(message->reasons).text, message->text);
}

static void on_received(void *argument, uint32_t number, const rp_message *message)
{
    rp_host *host = argument;
    trace_message("from", number, message);
    if (message->kind == RP_REJOIN)
        tally("network: a rank has rejoined");
    tick(host);
    rp_coordinator_receive(host->coordinator, number, message);
}

static void on_lost(void *argument, uint32_t number, rp_ending ending)
{
    rp_host *host = argument;
    TRACE("rank %u %s", number, ending == RP_HUNG_UP ? "has hung up" : "is reset");
    tick(host);
    if (ending == RP_HUNG_UP)
        rp_coordinator_lost(host->coordinator, number);
    else
        rp_coordinator_reset(host->coordinator, number);
}

static void send_to_rank(void *argument, uint32_t number, const rp_message *message)
{
    rp_host *host = argument;
    trace_message("to", number, message);
    host->run->has_said_goodbye |= message->kind == RP_OVER && !number && !message->status;
    rp_hub_send(host->hub, number, message);
}

static void assign(void *argument, const rp_chore *chore)
{
    rp_host *host = argument;
    if (chore->kind == RP_CHORE_ANNOUNCE)
        TRACE("says: %s", chore->about.text);
    if (chore->kind == RP_CHORE_ANNOUNCE && chore->about.reasons == RP_FAILURE) {
        tally("run: failed by the coordinator");
        REQUIRE(!is_healthy(host->run), "a healthy run is failed: %s", chore->about.text);
    }
    if (chore->kind != RP_CHORE_COMMIT && chore->kind != RP_CHORE_SETTLE)
        return;
    REQUIRE(chore->about.status != REPRIEVE_ERR_USAGE, "ranks disagree: %s", chore->about.text);
    queued *added = allot(sizeof *added);
    added->chore = *chore;
    DL_APPEND(host->chores, added);
    wake_at(&host->clerk, now_ms + pick(1, world.plan.write_ms / 2));
}

static void commit(rp_host *host, const rp_chore *chore)
{
    rp_message saved = rp_report(RP_SAVED, disk_commit(host->run, &chore->about, chore->shards));
    saved.step = chore->about.step;
    saved.serial = chore->about.serial;
    if (host->has_quit)
        return;
    tick(host);
    if (saved.status == REPRIEVE_ERR_OWNED)
        rp_coordinator_fail(host->coordinator, saved.status, "%s", saved.text);
    rp_coordinator_committed(host->coordinator, &saved);
}

static void settle(rp_host *host, const rp_message *saved)
{
    if (saved->status < 0 || rp_is_tagged(saved->serial) || !disk_is_owned(host->run))
        return;
    host->has_strike = false;
    world.strikes = 0;
    world.stop_ms = saved->ms;
}

static void do_chore(void *argument)
{
    rp_host *host = argument;
    queued *next = host->chores;
    if (next) {
        DL_DELETE(host->chores, next);
        if (next->chore.kind == RP_CHORE_COMMIT)
            commit(host, &next->chore);
        else
            settle(host, &next->chore.about);
        free(next->chore.shards);
    } else if (!host->has_quit && !disk_is_owned(host->run)) {
        rp_coordinator_fail(host->coordinator, REPRIEVE_ERR_OWNED, "another run has taken over");
    }
    wake_at(&host->clerk,
            now_ms + (host->chores ? pick(0, world.plan.write_ms / 4) : RP_OWNER_BEAT_MS));
}

bool host_start(rank *zero)
{
    run *ours = zero->run;
    if (!disk_claim(ours))
        return false;
    rp_host *host = ours->host = allot(sizeof *host);
    host->run = ours;
    host->thread = new_actor(&zero->process, serve, host);
    host->clerk = new_actor(&zero->process, do_chore, host);
    host->has_strike = true;
    host->newest.manifest.step = disk_newest_step();
    rp_commit_name(host->newest.name, host->newest.manifest.step, 1);
    host->catalog = (rp_catalog){&host->newest, host->newest.manifest.step > 0};
    host->coordinator = rp_coordinator_new(&(rp_coordinator_setup){
        .ranks = world.plan.ranks,
        .settings = world.plan.settings,
        .catalog = &host->catalog,
        .stop_ms = world.stop_ms,
        .strikes = ++world.strikes,
        .context = host,
        .send = send_to_rank,
        .assign = assign,
    });
    host->loop = loop_new(&host->thread);
    host->hub =
        rp_hub_new(host->loop, &(rp_key){0}, world.plan.ranks,
                   &(rp_hub_handlers){.context = host, .received = on_received, .lost = on_lost});
    ours->listener = network_listen(&host->thread);
    rp_hub_listen(host->hub, ours->listener);
    wake(&host->thread);
    wake(&host->clerk);
    return true;
}

void host_free(run *of)
{
    rp_host *host = of->host;
    if (!host)
        return;
    of->host = NULL;
    host->thread.wake_ms = host->clerk.wake_ms = NEVER;
    host->has_quit = true;
    for (queued *left = host->chores; left; left = left->next)
        free(left->chore.shards);
    disk_release(of);
    rp_hub_free(host->hub);
    rp_coordinator_free(host->coordinator);
}

DOUBLE(void, rp_host_stop, rp_host *host, const rp_message *ending)
{
    if (!host)
        return;
    for (int64_t by_ms = now_ms + LINGER_MS; rp_hub_connected(host->hub) && now_ms < by_ms;)
        spend(20);
    host->has_quit = true;
    while (host->chores)
        spend(20);
    if (host->has_strike && ending->status >= 0 && !(ending->reasons & RP_TIMELIMIT) &&
        disk_is_owned(host->run))
        world.strikes--;
    host_free(host->run);
}
