#include "store/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "store/files.h"
#include "store/writer.h"

/* One version of control groups. */
typedef struct {
    const char *marker; /* what precedes our group in /proc/self/cgroup */
    const char *mount;
    const char *limits[2];
    const char *usage;
    const char *cache[2]; /* in memory.stat: counted as used, yet given back on demand */
} hierarchy;

static const hierarchy hierarchies[] = {
    {"::",
     "sys/fs/cgroup",
     {"memory.max", "memory.high"},
     "memory.current",
     {"inactive_file ", "active_file "}},
    {":memory:",
     "sys/fs/cgroup/memory",
     {"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"},
     "memory.usage_in_bytes",
     {"total_inactive_file ", "total_active_file "}},
};

/* The number after `key`, on the first line that starts with it. */
static uint64_t number_in(const char *folder, const char *name, const char *key, uint64_t otherwise)
{
    FILE *file = fopen(rp_join(folder, name).text, "re");
    if (!file)
        return otherwise;
    char line[256];
    const char *value = NULL;
    while (!value && fgets(line, sizeof line, file))
        value = rp_after(line, key);
    fclose(file);
    char *end = NULL;
    uint64_t number = value ? strtoull(value, &end, 10) : 0;
    return end == value ? otherwise : number;
}

static uint64_t room_in_group(const char *group, const hierarchy *kind)
{
    uint64_t limit = UINT64_MAX;
    uint64_t used = number_in(group, kind->usage, "", 0);
    for (size_t i = 0; i < RP_COUNT(kind->limits); i++) {
        uint64_t one = number_in(group, kind->limits[i], "", UINT64_MAX);
        limit = MIN(limit, one);
    }
    for (size_t i = 0; i < RP_COUNT(kind->cache); i++) {
        uint64_t cache = number_in(group, "memory.stat", kind->cache[i], 0);
        used -= MIN(used, cache);
    }
    return limit - MIN(limit, used);
}

/* Slurm puts its limits on the job and the step, which are above the task's own group. */
static uint64_t room_up_from(const char *root, const char *group, const hierarchy *kind)
{
    rp_path path = rp_join(root, kind->mount);
    char *below_mount = path.text + strlen(path.text);
    RP_APPEND(path.text, "%.*s", (int)strcspn(group, "\n"), group);
    uint64_t room = UINT64_MAX;
    for (char *end = below_mount + strlen(below_mount); end; end = strrchr(below_mount, '/')) {
        *end = '\0';
        uint64_t here = room_in_group(path.text, kind);
        room = MIN(room, here);
    }
    return room;
}

uint64_t rp_memory_headroom_under(const char *root)
{
    uint64_t room = number_in(root, "proc/meminfo", "MemAvailable:", 0) * 1024;
    FILE *groups = fopen(rp_join(root, "proc/self/cgroup").text, "re");
    if (!groups)
        return room;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        for (size_t i = 0; i < RP_COUNT(hierarchies); i++) {
            const char *group = rp_after(line + strcspn(line, ":"), hierarchies[i].marker);
            uint64_t here = group ? room_up_from(root, group, &hierarchies[i]) : room;
            room = MIN(room, here);
        }
    }
    fclose(groups);
    return room;
}

uint64_t rp_memory_headroom(void)
{
    return rp_memory_headroom_under("");
}
