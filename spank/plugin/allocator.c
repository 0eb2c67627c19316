/* In sbatch: keeping the job's output across restarts. Slurm truncates the file at each one unless
 * the job was submitted in append mode, and a plugin can only ask for that through a variable. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "plugin/plugin.h"

#define OPEN_MODE "SBATCH_OPEN_MODE"

void rp_allocator_keep_output(bool keep)
{
    static bool is_ours;
    if (keep && !getenv(OPEN_MODE))
        is_ours = !setenv(OPEN_MODE, "append", 0);
    else if (!keep && is_ours)
        is_ours = unsetenv(OPEN_MODE);
}

static bool is_script(const char *path)
{
    struct stat info;
    FILE *file = !stat(path, &info) && S_ISREG(info.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char start[3] = "";
    bool found = fgets(start, sizeof start, file) && !strcmp(start, "#!");
    fclose(file);
    return found;
}

/* sbatch reads its variables after the #SBATCH lines but before the command line, so the callback
 * for a flag on the command line comes too late. Look ahead, as far as the script's name. */
void rp_allocator_init(void)
{
    FILE *line = fopen("/proc/self/cmdline", "re");
    if (!line)
        return;
    char *word = NULL;
    size_t size = 0;
    for (int place = 0; getdelim(&word, &size, '\0', line) > 0; place++) {
        if (place && is_script(word))
            break;
        if (rp_starts_with(word, "--reprieve"))
            rp_allocator_keep_output(true);
    }
    free(word);
    fclose(line);
}
