/* Text that came from a job or a site, on its way to a terminal or a page. */
#ifndef RP_PRINTABLE_H
#define RP_PRINTABLE_H

#include <stdio.h>

/* Both write U+FFFD for what would steer a terminal or reorder a line, and for bad UTF-8. */
void rp_print_text(FILE *to, const char *text);
void rp_print_html(FILE *to, const char *text);

/* To the standard output, from column `indent` on, in lines that end by column 100. */
void rp_print_wrapped(int indent, const char *text);

#endif
