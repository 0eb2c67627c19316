#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include <check.h>
#include <string.h>

#include "base/error.h"

/* Each test program defines this. Every test runs in its own process, in a fresh, empty working
 * directory that is removed afterwards. */
void add_tests(TCase *tests);

#define assert_ok(call) ck_assert_msg((call) == REPRIEVE_OK, "%s: %s", #call, rp_error())
#define assert_contains(text, part) \
    ck_assert_msg(strstr((text), (part)), "\"%s\" is not in \"%s\"", (part), (text))
#define assert_fails(call, status, message_part)   \
    do {                                           \
        ck_assert_int_eq((call), (status));        \
        assert_contains(rp_error(), message_part); \
    } while (0)

#endif
