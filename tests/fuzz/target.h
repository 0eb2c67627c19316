/* A target keeps its files in the working directory, and aborts where a promise is broken. */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H

#include <stdio.h>
#include <stdlib.h>

#include "store/checkpoint.h"

#define FOLDER "step-000000001"

#define REQUIRE(condition)                                                                   \
    do {                                                                                     \
        if (!(condition)) {                                                                  \
            fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, rp_error()); \
            abort();                                                                         \
        }                                                                                    \
    } while (0)

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* Whether the last input got past every check, which shows that the seeds have not gone stale. */
extern bool input_was_accepted;

/* Replaces a file in FOLDER. */
void put_file(const char *name, const void *bytes, size_t size);

#endif
