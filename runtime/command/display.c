#include "command/display.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

#define REDRAW_MS 100

static int64_t drawn_ms; /* 0 while there is no line */

/* The cursor goes back to the start, so that a warning overwrites the line. */
static void draw(void *verb, uint64_t done, uint64_t total)
{
    if (drawn_ms && rp_now_ms() < drawn_ms + REDRAW_MS)
        return;
    drawn_ms = rp_now_ms();
    fprintf(stderr, "%s: %s of %s (%.0f%%)\033[K\r", (const char *)verb, rp_show_size(done).text,
            rp_show_size(total).text, total ? 100.0 * (double)done / (double)total : 0);
}

rp_progress rp_progress_line(const char *verb)
{
    return (rp_progress){isatty(STDERR_FILENO) ? draw : NULL, (void *)verb};
}

void rp_clear_progress(void)
{
    if (drawn_ms)
        fputs("\033[K", stderr);
    drawn_ms = 0;
}

void rp_print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(value);
}

int rp_conclude(reprieve_status status)
{
    rp_clear_progress();
    if ((fflush(stdout) || ferror(stdout)) && !status)
        status = rp_fail(REPRIEVE_ERR_SYSTEM, "cannot write to the standard output");
    if (status)
        rp_log("%s", rp_error());
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
