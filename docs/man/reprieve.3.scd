reprieve(3)

# NAME

reprieve - checkpoint and resume for training jobs, with no step lost

# SYNOPSIS

*#include <reprieve.h>*

cc train.c $(pkg-config --cflags --libs reprieve)

# DESCRIPTION

Each rank opens the same run directory with *reprieve\_open*(), registers its
state, and calls *reprieve\_restore*(). It then takes its steps from
*reprieve\_next*(), and ends with *reprieve\_close*(). At a SIGTERM, a time limit or
a preemption, all ranks save the same step and get *REPRIEVE\_STOPPED*. The
program should then exit with *REPRIEVE\_EXIT\_STOPPED*.

Failures are negative, and *reprieve\_error*() names the cause. The headers list
the codes and the types, and begin with the rules for threads and ownership.

# FUNCTIONS

@FUNCTIONS@

# SEE ALSO

*reprieve*(1), *spank\_reprieve*(8), and _c.md_ in the manual, which has a whole
program.
