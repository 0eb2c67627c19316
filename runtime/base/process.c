#include "base/process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define ANCESTORS_MAX 64

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    NAME = 2,
    STATE = 3,
    PARENT = 4,
    THREADS = 20,
    START_TIME = 22,
    EXIT_CODE = 52,
};

/* `text` is empty on failure. */
static void read_text(const char *path, char *text, size_t size)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? -1 : read(file, text, size - 1);
    text[length < 0 ? 0 : length] = '\0';
    if (file >= 0)
        close(file);
}

/* NULL if the line ends before it. */
static const char *find_field(const char *name_end, int wanted)
{
    const char *at = name_end;
    for (int field = NAME; at && field < wanted; field++)
        at = strchr(at + 1, ' ');
    return at ? at + 1 : NULL;
}

static int64_t number_in(const char *name_end, int field)
{
    const char *digits = find_field(name_end, field);
    return digits ? strtoll(digits, NULL, 10) : 0;
}

static rp_process read_process(const char *path)
{
    char line[2048];
    read_text(path, line, sizeof line);
    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name = strchr(line, '('), *end = name ? strrchr(name, ')') : NULL;
    if (!find_field(end, START_TIME))
        return (rp_process){0};
    rp_process process = {.pid = (pid_t)strtol(line, NULL, 10),
                          .parent = (pid_t)number_in(end, PARENT),
                          .state = *find_field(end, STATE),
                          .threads = number_in(end, THREADS),
                          .birth = number_in(end, START_TIME),
                          .wait_status = (int)number_in(end, EXIT_CODE)};
    RP_FORMAT(process.name, "%.*s", (int)(end - name - 1), name + 1);
    return process;
}

rp_process rp_process_of(pid_t pid)
{
    char path[32];
    RP_FORMAT(path, "/proc/%d/stat", pid);
    return read_process(path);
}

rp_process rp_own_process(void)
{
    return read_process("/proc/self/stat");
}

bool rp_search_ancestors(bool (*visit)(const rp_process *ancestor, void *context), void *context)
{
    rp_process ancestor = rp_process_of(getppid());
    for (int depth = 0; ancestor.pid && depth < ANCESTORS_MAX; depth++) {
        if (visit(&ancestor, context))
            return true;
        ancestor = rp_process_of(ancestor.parent);
    }
    return false;
}

pid_t rp_next_pid(DIR *all)
{
    if (!all)
        return 0;
    int64_t pid;
    for (const struct dirent *entry; (entry = readdir(all));)
        if (rp_parse_count(entry->d_name, &pid) && pid)
            return (pid_t)pid;
    closedir(all);
    return 0;
}

rp_boot rp_boot_id(void)
{
    rp_boot boot;
    read_text("/proc/sys/kernel/random/boot_id", boot.text, sizeof boot.text);
    return boot;
}

sigset_t rp_heeded_signals(const int *numbers, size_t count)
{
    sigset_t heeded;
    sigemptyset(&heeded);
    for (size_t i = 0; i < count; i++) {
        struct sigaction current;
        if (!sigaction(numbers[i], NULL, &current) && current.sa_handler != SIG_IGN)
            sigaddset(&heeded, numbers[i]);
    }
    return heeded;
}
