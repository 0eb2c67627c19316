#include <signal.h>
#include <stdlib.h>

#include "base/reason.h"
#include "base/text.h"
#include "settings/quantity.h"
#include "settings/settings.h"
#include "suite.h"

static const struct {
    const char *assignment;
    rp_setting setting;
    rp_form form;
    int64_t number;
} accepted[] = {
    {"lead=90", RP_SET_LEAD, RP_GIVEN, 90000},
    {"lead=25ms", RP_SET_LEAD, RP_GIVEN, 25},
    {"lead=1h30m", RP_SET_LEAD, RP_GIVEN, 5400000},
    {"lead=1 hour 30 min", RP_SET_LEAD, RP_GIVEN, 5400000},
    {"lead=1.5H", RP_SET_LEAD, RP_GIVEN, 5400000},
    {"lead=.5s", RP_SET_LEAD, RP_GIVEN, 500},
    {"lead=01:30:00", RP_SET_LEAD, RP_GIVEN, 5400000},
    {"lead=1-00:00:01", RP_SET_LEAD, RP_GIVEN, 86401000},
    {" LEAD = \"5min\"\r\n", RP_SET_LEAD, RP_GIVEN, 300000},
    {"--lead='Auto'", RP_SET_LEAD, RP_AUTO, 0},
    {"every=500steps", RP_SET_EVERY, RP_STEPS, 500},
    {"every=500", RP_SET_EVERY, RP_GIVEN, 500000},
    {"every=1 Step", RP_SET_EVERY, RP_STEPS, 1},
    {"every=OFF", RP_SET_EVERY, RP_OFF, 0},
    {"keep=all", RP_SET_KEEP, RP_ALL, 0},
    {"keep=3", RP_SET_KEEP, RP_GIVEN, 3},
    {"signal=sigusr2", RP_SET_SIGNAL, RP_GIVEN, SIGUSR2},
    {"signal=1", RP_SET_SIGNAL, RP_GIVEN, SIGHUP},
    {"requeue_on=Preempt, failure", RP_SET_REQUEUE_ON, RP_GIVEN, RP_PREEMPT | RP_FAILURE},
    {"requeue-on=preempt failure", RP_SET_REQUEUE_ON, RP_GIVEN, RP_PREEMPT | RP_FAILURE},
    {"requeue-on=none", RP_SET_REQUEUE_ON, RP_GIVEN, 0},
    {"max_restarts=0", RP_SET_MAX_RESTARTS, RP_GIVEN, 0},
    {"memory=1.5 GiB", RP_SET_MEMORY, RP_GIVEN, 3 << 29},
    {"memory=0", RP_SET_MEMORY, RP_GIVEN, 0},
    {"\ufefflead=5\u00a0min\u200b", RP_SET_LEAD, RP_GIVEN, 300000},
    {"lead\u00a0=\t\u201c5\u202fmin\u201d", RP_SET_LEAD, RP_GIVEN, 300000},
    {"\u2018lead=1\u201100:00:01\u2019", RP_SET_LEAD, RP_GIVEN, 86401000},
    {"lead='\"5m\"'", RP_SET_LEAD, RP_GIVEN, 300000},
    {"\u2013max\u2011restarts=`7`", RP_SET_MAX_RESTARTS, RP_GIVEN, 7},
    {"--reprieve-keep=2", RP_SET_KEEP, RP_GIVEN, 2},
    {"REPRIEVE_MAX_RESTARTS=2", RP_SET_MAX_RESTARTS, RP_GIVEN, 2},
    {"signal=10", RP_SET_SIGNAL, RP_GIVEN, 10},
    {"every=No", RP_SET_EVERY, RP_OFF, 0},
    {"every=0", RP_SET_EVERY, RP_OFF, 0},
    {"every=True", RP_SET_EVERY, RP_AUTO, 0},
    {"hang=false", RP_SET_HANG, RP_OFF, 0},
    {"hang=yes", RP_SET_HANG, RP_AUTO, 0},
    {"hang=600", RP_SET_HANG, RP_GIVEN, 600000},
    {"requeue-on=off", RP_SET_REQUEUE_ON, RP_GIVEN, 0},
    {"requeue-on=ALL", RP_SET_REQUEUE_ON, RP_GIVEN, RP_TIMELIMIT | RP_PREEMPT | RP_FAILURE},
    {"requeue-on=1", RP_SET_REQUEUE_ON, RP_GIVEN, RP_TIMELIMIT | RP_PREEMPT | RP_FAILURE},
    {"requeue-on=time_limit,\u00a0preempt", RP_SET_REQUEUE_ON, RP_GIVEN, RP_TIMELIMIT | RP_PREEMPT},
};

START_TEST(values_are_read_as_typed_and_survive_being_passed_on)
{
    rp_settings typed;
    rp_settings passed_on;
    rp_settings_init(&typed);
    rp_settings_init(&passed_on);
    assert_ok(rp_settings_assign(&typed, accepted[_i].assignment, RP_FROM_FLAG));
    char text[RP_SETTINGS_TEXT_MAX];
    rp_settings_encode(&typed, text);
    rp_settings_merge(&passed_on, text);
    const rp_value *values[] = {&typed.value[accepted[_i].setting],
                                &passed_on.value[accepted[_i].setting]};
    for (size_t i = 0; i < RP_COUNT(values); i++) {
        ck_assert_int_eq(values[i]->form, accepted[_i].form);
        ck_assert_int_eq(values[i]->number, accepted[_i].number);
        ck_assert_int_eq(values[i]->source, RP_FROM_FLAG);
    }
}
END_TEST

static const char *const refused[] = {
    "lead=",
    "lead=0",
    "lead=-5",
    "lead=5 parsecs",
    "lead=1:30",
    "lead=1m1h",
    "lead=1h30",
    "lead=1,5h",
    "lead=1e9",
    "lead=1 2",
    "lead=9999999999999999999d",
    "lead=\"",
    "lead=\"5m'",
    "lead=\u22125m",
    "lead=5m\xe2\x80",
    "every=1",
    "hang=1",
    "requeue-on=,",
    "every=0steps",
    "every=1.5steps",
    "keep=0",
    "keep=2.5",
    "signal=KILL",
    "signal=9",
    "requeue-on=term",
    "requeue-on=always",
    "memory=512",
    "max-restarts=-1",
    "interface=a/b",
    "interface='ib0",
    "max-restarts=99999999999",
};

START_TEST(bad_values_are_refused_with_a_remedy)
{
    rp_settings settings;
    rp_settings_init(&settings);
    assert_fails(rp_settings_assign(&settings, refused[_i], RP_FROM_FLAG), REPRIEVE_ERR_SETTING,
                 "\"; give ");
    char text[RP_SETTINGS_TEXT_MAX];
    rp_settings_encode(&settings, text);
    ck_assert_str_eq(text, "");
}
END_TEST

START_TEST(a_stronger_source_wins_in_any_order)
{
    rp_settings settings;
    rp_settings_init(&settings);
    const rp_value *restarts = &settings.value[RP_SET_MAX_RESTARTS];
    ck_assert_int_eq(restarts->number, 100);
    assert_ok(rp_settings_assign(&settings, "max_restarts=2", RP_FROM_PROGRAM));
    assert_ok(rp_settings_assign(&settings, "max_restarts=1", RP_FROM_SITE));
    ck_assert_int_eq(restarts->number, 2);
    setenv("REPRIEVE_MAX_RESTARTS", "3", 1);
    assert_ok(rp_settings_read_environment(&settings));
    ck_assert_int_eq(restarts->number, 3);
    rp_settings_merge(&settings, "flag.max-restarts=4 flag.from-the-future=1 site.max-restarts=5");
    assert_ok(rp_settings_read_environment(&settings));
    ck_assert_int_eq(restarts->number, 4);
}
END_TEST

START_TEST(a_variable_that_holds_only_blanks_or_quotes_is_unset)
{
    rp_settings settings;
    rp_settings_init(&settings);
    setenv("REPRIEVE_LEAD", "\r", 1);
    setenv("REPRIEVE_HANG", "\"\"", 1);
    setenv("REPRIEVE_KEEP", "\u201c4\u201d\r", 1);
    assert_ok(rp_settings_read_environment(&settings));
    char text[RP_SETTINGS_TEXT_MAX];
    rp_settings_encode(&settings, text);
    ck_assert_str_eq(text, "environment.keep=4");
}
END_TEST

static void collect(void *lines, const char *line)
{
    rp_append(lines, 1024, "%s\n", line);
}

START_TEST(limits_clamp_and_say_so_only_where_the_user_asked)
{
    rp_settings settings;
    rp_settings_init(&settings);
    assert_ok(rp_settings_assign(&settings, "limit.max_restarts=10", RP_FROM_SITE));
    assert_ok(rp_settings_assign(&settings, "limit.every=5m", RP_FROM_SITE));
    assert_ok(rp_settings_assign(&settings, "limit.requeue_on=preempt", RP_FROM_SITE));
    assert_ok(rp_settings_assign(&settings, "every=1m", RP_FROM_FLAG));
    char lines[1024] = "";
    rp_settings_clamp(&settings, collect, lines);
    ck_assert_str_eq(lines, "every=1m is past this site's limit of 5m; using 5m\n");
    ck_assert_int_eq(settings.value[RP_SET_MAX_RESTARTS].number, 10);
    ck_assert_int_eq(settings.value[RP_SET_EVERY].number, 300000);
    ck_assert_int_eq(settings.value[RP_SET_REQUEUE_ON].number, RP_PREEMPT);

    assert_fails(rp_settings_assign(&settings, "limit.every=1s", RP_FROM_FLAG),
                 REPRIEVE_ERR_SETTING, "no such setting");
    assert_fails(rp_settings_assign(&settings, "limit.keep=1", RP_FROM_SITE), REPRIEVE_ERR_SETTING,
                 "can have a limit");
}
END_TEST

START_TEST(durations_are_shown_briefly)
{
    ck_assert_str_eq(rp_show_duration(25).text, "25ms");
    ck_assert_str_eq(rp_show_duration(1549).text, "1.5s");
    ck_assert_str_eq(rp_show_duration(61900).text, "1m1s");
    ck_assert_str_eq(rp_show_duration(5400000).text, "1h30m");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, values_are_read_as_typed_and_survive_being_passed_on, 0,
                        RP_COUNT(accepted));
    tcase_add_loop_test(tests, bad_values_are_refused_with_a_remedy, 0, RP_COUNT(refused));
    tcase_add_test(tests, a_stronger_source_wins_in_any_order);
    tcase_add_test(tests, a_variable_that_holds_only_blanks_or_quotes_is_unset);
    tcase_add_test(tests, limits_clamp_and_say_so_only_where_the_user_asked);
    tcase_add_test(tests, durations_are_shown_briefly);
}
