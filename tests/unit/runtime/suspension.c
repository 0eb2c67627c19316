/* A night under `scontrol suspend`, in the middle of a wait, uses up none of its time. */
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "run/member.h"
#include "run/rendezvous.h"
#include "suite.h"

#define NIGHT_MS (8 * RP_HOUR_MS)
#define START_MS RP_HOUR_MS

static int64_t now_ms = START_MS;
static int64_t awake_ms;

static void let_pass(int64_t ms)
{
    now_ms += ms + (awake_ms ? 0 : NIGHT_MS);
    awake_ms += ms;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
__typeof__(clock_gettime) __wrap_clock_gettime;
__typeof__(usleep) __wrap_usleep;
__typeof__(rp_wait_until) __wrap_rp_wait_until;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = rp_timespec(now_ms);
    return 0;
}

int __wrap_usleep(useconds_t microseconds)
{
    let_pass(microseconds / 1000);
    return 0;
}

/* The link thread wakes all waiters several times a second. */
bool __wrap_rp_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ms)
{
    (void)condition, (void)lock;
    let_pass(250);
    return now_ms < deadline_ms;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void assert_waited(int64_t ms)
{
    now_ms = START_MS; /* Check times the test by this clock too, and cannot report hours */
    ck_assert_int_ge(awake_ms, ms - 2 * RP_SECOND_MS);
    ck_assert_int_le(awake_ms, ms + RP_SECOND_MS);
}

static bool never(void)
{
    return false;
}

START_TEST(for_rank_0_to_open_the_run)
{
    rp_launch launch = {.rank = 1, .ranks = 2, .directory = "/nonexistent"};
    rp_settings_init(&launch.settings);
    rp_channel *channel;
    ck_assert_int_eq(rp_rendezvous_join(&launch, &(rp_message){0}, never, &channel, &(rp_route){0},
                                        &(uint64_t){0}),
                     REPRIEVE_ERR_PEER);
    assert_waited(30 * RP_MINUTE_MS);
}

START_TEST(for_a_message)
{
    static rp_member member = {.lock = PTHREAD_MUTEX_INITIALIZER};
    rp_member_await(&member, RP_RESTORED, RP_RESTORED, now_ms + RP_MINUTE_MS);
    assert_waited(RP_MINUTE_MS);
}

START_TEST(for_a_save)
{
    static rp_member member = {.lock = PTHREAD_MUTEX_INITIALIZER, .saves_open = 1};
    ck_assert_int_eq(rp_member_await_saves(&member, 0).status, REPRIEVE_ERR_PEER);
    assert_waited(6 * RP_HOUR_MS);
}

static reprieve_status give_nothing(void *argument, uint32_t attempt, int64_t wait_ms)
{
    (void)argument, (void)attempt;
    let_pass(wait_ms);
    return REPRIEVE_WAITING;
}

START_TEST(for_data)
{
    ck_assert_int_eq(reprieve_fetch(NULL, "a batch", RP_MINUTE_MS, 0, false, give_nothing, NULL),
                     REPRIEVE_ERR_TIMEOUT);
    assert_waited(RP_MINUTE_MS);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, for_rank_0_to_open_the_run);
    tcase_add_test(tests, for_a_message);
    tcase_add_test(tests, for_a_save);
    tcase_add_test(tests, for_data);
}
