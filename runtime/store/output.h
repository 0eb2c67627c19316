/* A new file that appears under its name only once it is whole and synced. */
#ifndef RP_OUTPUT_H
#define RP_OUTPUT_H

#include "store/files.h"

typedef struct {
    int fd;
    const char *path;
    bool replace;
    rp_path folder;
    rp_path draft;
    bool has_draft; /* else the file has no name yet, and even a kill leaves nothing behind */
} rp_output;

/* Both refuse a `path` that exists, unless it is a plain file and `replace` is set. */
reprieve_status rp_output_open(rp_output *output, const char *path, bool replace);
reprieve_status rp_output_publish(rp_output *output);
/* Removes the file, unless it was published. Call it whatever the others gave. */
void rp_output_close(rp_output *output);

#endif
