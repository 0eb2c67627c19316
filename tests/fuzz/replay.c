/* Runs a target on its seeds. Those named good-* must be accepted, and the others refused. */
#include <glob.h>

#include "base/text.h"
#include "suite.h"
#include "target.h"

static void replay(const char *path, bool cut_short)
{
    static uint8_t bytes[1 << 16];
    FILE *file = fopen(path, "r");
    ck_assert(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    for (size_t length = 0; cut_short && length < size; length++)
        LLVMFuzzerTestOneInput(bytes, length);
    LLVMFuzzerTestOneInput(bytes, size);
    ck_assert_msg(input_was_accepted == !!rp_after(basename(path), "good-"), "%s: %s", path,
                  rp_error());
}

START_TEST(seeds_are_accepted_or_refused_and_no_prefix_of_one_does_harm)
{
    glob_t seeds;
    ck_assert(!glob(SEEDS "/*", 0, NULL, &seeds));
    for (size_t i = 0; i < seeds.gl_pathc; i++)
        replay(seeds.gl_pathv[i], !strstr(seeds.gl_pathv[i], "-large"));
    globfree(&seeds);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, seeds_are_accepted_or_refused_and_no_prefix_of_one_does_harm);
}
