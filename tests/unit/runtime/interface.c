/* The public calls, with one rank. */
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ranks.h"

static uint64_t sum;

static void open_run(void)
{
    sum = 0;
    assert_ok(reprieve_open(&run, "run", NULL));
    assert_ok(reprieve_register_bytes(run, "sum", &sum, sizeof sum));
    assert_ok(reprieve_restore(run));
}

START_TEST(leaving_the_loop_early_counts_that_step_once)
{
    uint64_t step;
    open_run();
    while (reprieve_next(run, 10, &step) == REPRIEVE_OK && (sum += step + 1) < 6)
        continue;
    assert_ok(reprieve_close(run));

    open_run();
    ck_assert(reprieve_resumed(run));
    ck_assert_int_eq(reprieve_completed(run), 3);
    while (reprieve_next(run, 10, &step) == REPRIEVE_OK)
        sum += step + 1;
    ck_assert_int_eq(sum, 55);
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(a_stop_comes_at_the_end_of_the_step_in_which_it_was_noticed)
{
    signal(SIGTERM, SIG_DFL); /* Check has a handler, which a stop would run */
    for (uint64_t stops = 1; stops <= 20; stops++) {
        open_run();
        assert_ok(reprieve_step(run));
        if (stops % 2)
            assert_ok(reprieve_request_stop(run));
        else
            raise(SIGTERM);
        ck_assert_int_eq(reprieve_step(run), REPRIEVE_STOPPED);
        ck_assert_int_eq(reprieve_completed(run), 2 * stops);
        assert_ok(reprieve_close(run));
    }
}
END_TEST

START_TEST(a_save_holds_the_state_as_it_was_at_the_call)
{
    open_run();
    sum = 1;
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_save(run, NULL));
    sum = 2;
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_wait(run));
    reprieve_abandon(run);
    open_run();
    ck_assert_int_eq(sum, 1);
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(calls_out_of_order_are_errors)
{
    assert_fails(reprieve_step(NULL), REPRIEVE_ERR_USAGE, "no run is open");
    assert_fails(reprieve_open(&run, "", NULL), REPRIEVE_ERR_USAGE, "give it a path");
    assert_ok(reprieve_open(&run, "run", NULL));
    reprieve_run *second;
    assert_fails(reprieve_open(&second, "other", NULL), REPRIEVE_ERR_USAGE, "open already");
    assert_fails(reprieve_step(run), REPRIEVE_ERR_USAGE, "step: restore must come first");
    assert_ok(reprieve_restore(run));
    assert_fails(reprieve_register_bytes(run, "late", &sum, 8), REPRIEVE_ERR_USAGE, "register:");
    assert_fails(reprieve_save(run, ""), REPRIEVE_ERR_USAGE, "cannot use the tag");
    assert_fails(reprieve_save(run, "\xff"), REPRIEVE_ERR_USAGE, "cannot use the tag");
    assert_ok(reprieve_close(run));
    ck_assert_int_eq(count_paths("run/step-*"), 0);
}
END_TEST

START_TEST(the_limits_on_ranks_and_tags_are_stated_when_exceeded)
{
    const char *too_many[] = {"rank=0", "world_size=1048577", NULL};
    ck_assert_int_lt(reprieve_open(&run, "run", too_many), 0);
    assert_contains(reprieve_error(), "1048576");
    open_run();
    char tag[65] = "";
    memset(tag, 't', 64);
    assert_fails(reprieve_save(run, tag), REPRIEVE_ERR_USAGE, "give 1 to 63 bytes");
    assert_ok(reprieve_save(run, tag + 1));
    assert_ok(reprieve_wait(run));
    assert_ok(reprieve_close(run));
}
END_TEST

static void *ask_to_stop(void *unused)
{
    reprieve_request_stop(run);
    return unused;
}

START_TEST(another_thread_can_ask_to_stop_and_later_calls_repeat_the_verdict)
{
    open_run();
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, ask_to_stop, NULL));
    reprieve_status status;
    do
        sum++;
    while ((status = reprieve_step(run)) == REPRIEVE_OK);
    pthread_join(thread, NULL);
    ck_assert_int_eq(status, REPRIEVE_STOPPED);
    ck_assert_int_eq(reprieve_step(run), REPRIEVE_STOPPED);
    ck_assert_int_eq(reprieve_save(run, NULL), REPRIEVE_STOPPED);
    uint64_t steps = sum;
    assert_ok(reprieve_close(run));
    open_run();
    ck_assert_int_eq(sum, steps);
    ck_assert_int_eq(reprieve_completed(run), steps);
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(a_relative_directory_survives_chdir)
{
    open_run();
    ck_assert(!mkdir("elsewhere", 0700) && !chdir("elsewhere"));
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));
    ck_assert_int_eq(count_paths("../run/step-*"), 1);
}
END_TEST

static reprieve_status read_after_chdir(void *into, reprieve_checkpoint *checkpoint)
{
    ck_assert(!chdir("/"));
    assert_ok(reprieve_want(checkpoint, "sum", into, REPRIEVE_U8, 1, (uint64_t[]){sizeof sum}, NULL,
                            NULL));
    return reprieve_read(checkpoint, 0);
}

START_TEST(a_reader_may_leave_the_folder_that_a_relative_path_began_in)
{
    open_run();
    sum = 42;
    assert_ok(reprieve_step(run));
    assert_ok(reprieve_close(run));
    uint64_t loaded = 0;
    assert_ok(reprieve_load("run", REPRIEVE_NEWEST, NULL, read_after_chdir, &loaded));
    ck_assert_int_eq(loaded, 42);
}
END_TEST

START_TEST(a_mistyped_directory_is_not_created)
{
    assert_fails(reprieve_open(&run, "run\r", NULL), REPRIEVE_ERR_USAGE, "DOS line ends");
    assert_fails(reprieve_open(&run, "run\r/a", NULL), REPRIEVE_ERR_USAGE, "DOS line ends");
    assert_fails(reprieve_open(&run, "\u201crun\u201d", NULL), REPRIEVE_ERR_USAGE, "quotes");
    assert_fails(reprieve_open(&run, "\ufeffrun", NULL), REPRIEVE_ERR_USAGE, "invisible");
    assert_fails(reprieve_open(&run, "~/run", NULL), REPRIEVE_ERR_USAGE, "write $HOME");
    ck_assert_int_eq(count_paths("*"), 0);
    ck_assert(!mkdir("run ", 0700));
    assert_ok(reprieve_open(&run, "run ", (const char *[]){" Rank = 0", "World-Size='1'\r", NULL}));
    assert_ok(reprieve_close(run));
}
END_TEST

START_TEST(closing_leaves_no_descriptor_behind)
{
    size_t before = count_paths("/proc/self/fd/*");
    for (int i = 0; i < 3; i++) {
        open_run();
        assert_ok(reprieve_step(run));
        assert_ok(reprieve_close(run));
        assert_fails(reprieve_open(&run, "/dev/null", NULL), REPRIEVE_ERR_SYSTEM, "not a file");
    }
    ck_assert_int_eq(count_paths("/proc/self/fd/*"), before);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, leaving_the_loop_early_counts_that_step_once);
    tcase_add_test(tests, a_save_holds_the_state_as_it_was_at_the_call);
    tcase_add_test(tests, a_stop_comes_at_the_end_of_the_step_in_which_it_was_noticed);
    tcase_add_test(tests, calls_out_of_order_are_errors);
    tcase_add_test(tests, the_limits_on_ranks_and_tags_are_stated_when_exceeded);
    tcase_add_test(tests, another_thread_can_ask_to_stop_and_later_calls_repeat_the_verdict);
    tcase_add_test(tests, a_relative_directory_survives_chdir);
    tcase_add_test(tests, a_reader_may_leave_the_folder_that_a_relative_path_began_in);
    tcase_add_test(tests, a_mistyped_directory_is_not_created);
    tcase_add_test(tests, closing_leaves_no_descriptor_behind);
}
