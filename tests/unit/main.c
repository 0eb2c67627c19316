#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "suite.h"

#ifdef __SANITIZE_THREAD__
/* A process that exits with threads running waits for them to race with it, by default for a
 * second. Hundreds of tests end so, and their threads wake far more often than this. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
    return "atexit_sleep_ms=120";
}
#endif

static void enter_fresh_folder(void)
{
    char name[] = "test-XXXXXX";
    ck_assert(mkdtemp(name) && !chdir(name));
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

int main(void)
{
    char scratch[] = P_tmpdir "/reprieve-unit-XXXXXX";
    if (!mkdtemp(scratch) || chdir(scratch)) {
        perror(scratch);
        return EXIT_FAILURE;
    }

    TCase *tests = tcase_create("unit");
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, enter_fresh_folder, NULL);
    add_tests(tests);
    Suite *suite = suite_create(program_invocation_short_name);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
