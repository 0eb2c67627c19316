#include <stdlib.h>

#include "lease/place.h"
#include "reprieve_lease.h"
#include "suite.h"

static rp_place place;

static const struct {
    const char *url, *shown, *user, *password;
} good[] = {
    {"run", "the run", "", ""},
    {" REDIS://node7/\n", "redis://node7:6379", "", ""},
    {"\"redis://node7\"\r", "redis://node7:6379", "", ""},
    {"valkey://:secret@10.0.0.1:7000/3", "redis://10.0.0.1:7000/3", "", "secret"},
    {"redis://secret@[::1]:7000", "redis://[::1]:7000", "", "secret"},
    {"redis://me:a/b@c:d#e?f%@node7", "redis://node7:6379", "me", "a/b@c:d#e?f%"},
    {"redis://m%65:a%40%2Fb@node7", "redis://node7:6379", "me", "a@/b"},
    {"unix://:secret@/tmp/redis.sock", "unix:///tmp/redis.sock", "", "secret"},
    {"unix:///home/me@site/redis.sock", "unix:///home/me@site/redis.sock", "", ""},
};

START_TEST(urls_are_read_as_people_write_them)
{
    unsetenv(RP_PASSWORD_VARIABLE);
    assert_ok(rp_place_parse(&place, good[_i].url));
    ck_assert_str_eq(place.shown, good[_i].shown);
    ck_assert_str_eq(place.user, good[_i].user);
    ck_assert_str_eq(place.password, good[_i].password);
}
END_TEST

static const struct {
    const char *url, *complaint;
} bad[] = {
    {"", "empty"},
    {"secret@node7:6379", "does not begin"},
    {"http://:secret@node7", "does not begin"},
    {"rediss://:secret@node7", "TLS"},
    {"redis://:secret", "no host"},
    {"redis://me:secret", "port"},
    {"redis://:secret@", "no host"},
    {"redis://:secret@[::1", "no host"},
    {"redis://:secret@node7:65536", "port"},
    {"redis://node7/secret", "database"},
    {"redis://node7?password=a@secret", "belongs before"},
    {"unix://secret", "path"},
};

START_TEST(a_bad_url_is_refused_without_being_quoted)
{
    assert_fails(rp_place_parse(&place, bad[_i].url), REPRIEVE_ERR_SETTING, bad[_i].complaint);
    ck_assert_ptr_null(strstr(rp_error(), "secret"));
}
END_TEST

START_TEST(the_environment_fills_in_what_is_not_given)
{
    setenv(RP_URL_VARIABLE, "redis://node7", true);
    setenv(RP_PASSWORD_VARIABLE, "a%40", true);
    assert_ok(rp_place_parse(&place, NULL));
    ck_assert_str_eq(place.address, "node7");
    ck_assert_str_eq(place.password, "a%40");
    assert_ok(rp_place_parse(&place, "redis://:own@node8"));
    ck_assert_str_eq(place.password, "own");
}
END_TEST

START_TEST(a_damaged_handle_is_refused)
{
    reprieve_semaphore *semaphore, *copy;
    void *bytes;
    size_t size;
    assert_ok(reprieve_semaphore_open(&semaphore, "db", 2, "run", 0));
    assert_ok(reprieve_semaphore_export(semaphore, &bytes, &size));
    for (size_t cut = 0; cut < size; cut++)
        assert_fails(reprieve_semaphore_import(&copy, bytes, cut), REPRIEVE_ERR_DAMAGED, "handle");
    assert_ok(reprieve_semaphore_import(&copy, bytes, size));
    assert_fails(reprieve_semaphore_acquire(copy, 0, NULL), REPRIEVE_ERR_LEASE, "no run is open");
    reprieve_semaphore_free(copy);
    reprieve_semaphore_free(semaphore);
    free(bytes);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, urls_are_read_as_people_write_them, 0, RP_COUNT(good));
    tcase_add_loop_test(tests, a_bad_url_is_refused_without_being_quoted, 0, RP_COUNT(bad));
    tcase_add_test(tests, the_environment_fills_in_what_is_not_given);
    tcase_add_test(tests, a_damaged_handle_is_refused);
}
