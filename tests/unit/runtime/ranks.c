#include "ranks.h"

#include <glob.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/text.h"

reprieve_run *run;

static void be_rank(uint32_t rank, uint32_t ranks, void (*body)(uint32_t rank))
{
    char which[32], size[32];
    RP_FORMAT(which, "rank=%u", rank);
    RP_FORMAT(size, "world_size=%u", ranks);
    assert_ok(reprieve_open(&run, "run", (const char *[]){which, size, NULL}));
    body(rank);
    exit(EXIT_SUCCESS);
}

void on_ranks(uint32_t ranks, void (*body)(uint32_t rank))
{
    for (uint32_t rank = 0; rank < ranks; rank++)
        if (!check_fork())
            be_rank(rank, ranks, body);
    /* With no assertion here, the message that Check shows is the rank's. */
    for (int status; wait(&status) > 0;)
        if (status)
            exit(EXIT_FAILURE);
}

size_t count_paths(const char *pattern)
{
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t matches = found.gl_pathc;
    globfree(&found);
    return matches;
}
