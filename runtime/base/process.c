#include "base/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

rp_process rp_process_of(pid_t pid)
{
    char path[32], line[128] = "";
    RP_FORMAT(path, "/proc/%d/stat", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        (void)!read(file, line, sizeof line - 1);
        close(file);
    }
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    rp_process process = {0};
    const char *name = strchr(line, '('), *end = strrchr(line, ')');
    if (name && end > name && strlen(end) > 4) {
        RP_FORMAT(process.name, "%.*s", (int)(end - name - 1), name + 1);
        process.parent = (pid_t)strtol(end + 4, NULL, 10);
    }
    return process;
}
