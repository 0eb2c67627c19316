/* Runs through the public calls, in the directory "run". */
#ifndef TESTS_RANKS_H
#define TESTS_RANKS_H

#include "suite.h"

extern reprieve_run *run;

/* Calls `body` in a process for each rank, with the run open, and requires that all pass. */
void on_ranks(uint32_t ranks, void (*body)(uint32_t rank));
size_t count_paths(const char *pattern);

#endif
