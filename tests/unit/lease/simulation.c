/* The table, under clients that follow the protocol, on a network that drops, delays and repeats
 * their messages, while they pause, crash and lose connections. Each loop's index is its seed. */
#include <stdlib.h>

#include "lease/table.h"
#include "suite.h"

#define SEEDS 200
#define CLIENTS 12
#define TIMEOUT_MS 300
#define RETRY_MS 40
#define DELAY_MAX_MS 30
#define TROUBLE_MS 5000
#define CALM_MS 3000
#define IN_FLIGHT_MAX 4096

typedef struct {
    rp_table_client connection;
    enum {
        IDLE,
        ASKING,
        QUEUED,
        HOLDING,
        RELEASING
    } state;
    uint32_t serial;
    rp_lease_request ticket;
    int64_t asked_ms, confirmed_ms, act_at_ms, release_at_ms, paused_until_ms;
    rp_lease_verb asked;
    unsigned connections; /* messages die with theirs */
    bool is_lost;
    int grants_in_calm;
} client;

typedef struct {
    client *peer;
    unsigned connection;
    int64_t due_ms;
    uint32_t serial;
    bool is_answer, is_wake;
    rp_lease_request request;
    rp_lease_answer answer;
} packet;

static rp_table *table;
static client clients[CLIENTS];
static packet network[IN_FLIGHT_MAX];
static size_t in_flight;
static int seed;
static unsigned dice;
static int64_t now_ms;
static uint32_t limit;
static uint64_t last_id, newest_token, seen;
static int expiries, reclaims;

#define require(condition) \
    if (!(condition))      \
    ck_abort_msg("seed %d, at %d ms: %s", seed, (int)now_ms, #condition)

static int64_t roll(int sides)
{
    return rand_r(&dice) % sides;
}

static bool mishap(int one_in)
{
    return now_ms < TROUBLE_MS && !roll(one_in);
}

static void transmit(packet sent)
{
    for (int copies = mishap(12) ? 0 : 1 + (!sent.is_answer && mishap(20)); copies; copies--) {
        sent.connection = sent.peer->connections;
        sent.due_ms = now_ms + 1 + (mishap(4) ? roll(DELAY_MAX_MS) : 0);
        require(in_flight < IN_FLIGHT_MAX);
        network[in_flight++] = sent;
    }
}

static void note_grant(const rp_lease_answer *answer)
{
    if (answer->outcome == RP_LEASE_GRANTED && answer->token > newest_token) {
        require(answer->held <= limit);
        newest_token = answer->token;
    }
}

static void on_wake(void *context, rp_table_client *to, uint32_t serial,
                    const rp_lease_answer *answer)
{
    (void)context;
    require(answer->outcome != RP_LEASE_GRANTED || answer->token > newest_token);
    note_grant(answer);
    transmit((packet){(client *)to, .serial = serial, true, true, .answer = *answer});
}

static void on_expiry(void *context, const char *name, const char *holder, int64_t timeout_ms)
{
    (void)context, (void)name, (void)holder, (void)timeout_ms;
    expiries++;
}

static void ask(client *self, rp_lease_verb verb)
{
    self->ticket.verb = self->asked = verb;
    self->asked_ms = now_ms;
    self->act_at_ms = now_ms + RETRY_MS;
    transmit((packet){self, .serial = ++self->serial, .request = self->ticket});
}

static void act(client *self)
{
    if (self->state == IDLE && now_ms < TROUBLE_MS + CALM_MS) {
        self->ticket =
            (rp_lease_request){RP_LEASE_QUEUE, "db", limit, seen, ++last_id, "it", TIMEOUT_MS, 0};
        self->state = ASKING;
        self->is_lost = false;
    }
    bool gives_up = self->state == QUEUED && mishap(10);
    if (gives_up || (self->state == HOLDING && now_ms >= self->release_at_ms))
        self->state = RELEASING;
    if (self->state == ASKING || self->state == QUEUED)
        ask(self, mishap(30) ? RP_LEASE_HURRY : RP_LEASE_QUEUE);
    else if (self->state != IDLE)
        ask(self, self->state == HOLDING ? RP_LEASE_RENEW : RP_LEASE_RELEASE);
}

static void hear(client *self, const packet *got)
{
    if (got->serial != self->serial || self->state == IDLE)
        return;
    rp_lease_outcome outcome = got->answer.outcome;
    if (self->state == HOLDING && outcome == RP_LEASE_LOST && self->asked == RP_LEASE_RENEW) {
        self->is_lost = true;
        reclaims++;
        ask(self, RP_LEASE_RECLAIM);
        return;
    }
    self->confirmed_ms = got->is_wake ? self->confirmed_ms : self->asked_ms;
    if (self->state == RELEASING) {
        self->state = IDLE;
        self->act_at_ms = now_ms + roll(20);
    } else if (self->state != HOLDING && outcome == RP_LEASE_GRANTED) {
        if (now_ms - self->confirmed_ms >= TIMEOUT_MS * 2 / 3)
            return;
        self->state = HOLDING;
        self->ticket.token = got->answer.token;
        self->release_at_ms = now_ms + roll(mishap(8) ? 3 * TIMEOUT_MS : 20);
        self->act_at_ms = now_ms + roll(20);
        self->grants_in_calm += now_ms > TROUBLE_MS;
    } else if (self->state != HOLDING && outcome == RP_LEASE_QUEUED) {
        self->state = QUEUED;
        self->act_at_ms = now_ms + TIMEOUT_MS / 3;
    }
}

static void serve(const packet *got)
{
    rp_lease_answer answer =
        rp_table_ask(table, &got->peer->connection, got->serial, &got->request);
    require(answer.outcome < RP_LEASE_CLOSED);
    require(answer.held >= limit || !answer.waiters);
    note_grant(&answer);
    transmit((packet){got->peer, .serial = got->serial, true, .answer = answer});
}

static void deliver(void)
{
    for (size_t i = 0; i < in_flight;) {
        packet got = network[i];
        if (got.due_ms > now_ms || (got.is_answer && got.peer->paused_until_ms > now_ms)) {
            i++;
            continue;
        }
        network[i] = network[--in_flight];
        if (got.connection != got.peer->connections)
            continue;
        if (got.is_answer)
            hear(got.peer, &got);
        else
            serve(&got);
    }
}

static void disconnect(client *self, bool crashed, bool is_known)
{
    rp_table_leave(table, &self->connection, is_known);
    self->connections++;
    if (crashed)
        self->state = IDLE;
}

/* Those who have every reason to think that they hold a lease. */
static uint32_t count_believers(void)
{
    uint32_t count = 0;
    for (const client *each = clients; each < clients + CLIENTS; each++)
        count +=
            each->state == HOLDING && !each->is_lost && now_ms < each->confirmed_ms + TIMEOUT_MS;
    return count;
}

static void pass_a_millisecond(void)
{
    rp_table_tick(table, ++now_ms);
    deliver();
    for (client *each = clients; each < clients + CLIENTS; each++) {
        if (mishap(3000))
            each->paused_until_ms = now_ms + roll(3 * TIMEOUT_MS);
        if (mishap(2000))
            disconnect(each, true, roll(2));
        else if (mishap(1000))
            disconnect(each, false, false);
        if (now_ms >= each->act_at_ms && now_ms >= each->paused_until_ms)
            act(each);
    }
    require(count_believers() <= limit);
}

static rp_lease_answer look(void)
{
    return rp_table_ask(table, &(rp_table_client){0}, 0,
                        &(rp_lease_request){.verb = RP_LEASE_OPEN, "db", limit});
}

START_TEST(no_grant_past_the_limit_and_no_waiter_stranded)
{
    dice = seed = _i;
    limit = 1 + roll(4);
    table = rp_table_new(&(rp_table_setup){.wake = on_wake, .expired = on_expiry});
    seen = look().seen;
    while (now_ms < TROUBLE_MS + CALM_MS + 3 * TIMEOUT_MS)
        pass_a_millisecond();

    require(!look().held && !look().waiters && expiries + reclaims);
    for (client *each = clients; each < clients + CLIENTS; each++) {
        require(each->state == IDLE && each->grants_in_calm > 1);
        rp_table_leave(table, &each->connection, true);
    }
    rp_table_free(table);
}
END_TEST

static uint64_t woken[4];
static size_t wakes;

static void note_wake(void *context, rp_table_client *to, uint32_t serial,
                      const rp_lease_answer *answer)
{
    (void)context, (void)to, (void)answer;
    woken[wakes++] = serial;
}

START_TEST(those_who_hurry_go_first_and_keep_their_order)
{
    limit = 1;
    table = rp_table_new(&(rp_table_setup){.wake = note_wake});
    rp_table_client one = {0};
    rp_lease_request request = {.name = "db", 1, look().seen, .holder = "it", TIMEOUT_MS};
    static const struct {
        rp_lease_verb verb;
        uint32_t id;
    } trace[] = {{RP_LEASE_QUEUE, 1},   {RP_LEASE_QUEUE, 2},   {RP_LEASE_QUEUE, 3},
                 {RP_LEASE_QUEUE, 4},   {RP_LEASE_HURRY, 4},   {RP_LEASE_HURRY, 3},
                 {RP_LEASE_HURRY, 4},   {RP_LEASE_RELEASE, 1}, {RP_LEASE_RELEASE, 4},
                 {RP_LEASE_RELEASE, 3}, {RP_LEASE_RELEASE, 2}};
    for (size_t i = 0; i < RP_COUNT(trace); i++) {
        request.verb = trace[i].verb;
        request.id = trace[i].id;
        rp_table_ask(table, &one, trace[i].id, &request);
    }
    ck_assert_mem_eq(woken, ((uint64_t[]){4, 3, 2, 0}), sizeof woken);
    rp_table_free(table);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, no_grant_past_the_limit_and_no_waiter_stranded, 0, SEEDS);
    tcase_add_test(tests, those_who_hurry_go_first_and_keep_their_order);
}
