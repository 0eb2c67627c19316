/* What the C benchmarks share. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <err.h>
#include <ftw.h>
#include <reprieve.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static inline double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static inline void must(reprieve_status status)
{
    if (status)
        errx(EXIT_FAILURE, "%s", reprieve_error());
}

static inline int by_value(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

/* Sorts the values. */
static inline double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

static inline int remove_entry(const char *path, const struct stat *info, int type,
                               struct FTW *walk)
{
    (void)info, (void)type;
    return walk->level ? remove(path) : 0;
}

static inline void empty_folder(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Makes a folder from the template `scratch`, in the one that the command line names. */
static inline void enter_scratch(char *scratch, int argc, char **argv)
{
    if ((argc > 1 && chdir(argv[1])) || !mkdtemp(scratch) || chdir(scratch))
        err(EXIT_FAILURE, "cannot make a folder in %s", argc > 1 ? argv[1] : ".");
}

static inline void remove_scratch(const char *scratch)
{
    empty_folder(".");
    if (chdir("..") || rmdir(scratch))
        err(EXIT_FAILURE, "cannot remove %s", scratch);
}

#endif
