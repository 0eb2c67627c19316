#include "journal/journal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"

int rp_journal_open(int folder_fd, const char *writer)
{
    char name[NAME_MAX];
    RP_FORMAT(name, "%" PRId64 "-%s-%d.jsonl", rp_wall_ms(), writer, getpid());
    return openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
}

json_t *rp_json_text(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char ascii[PATH_MAX];
    RP_COPY(ascii, text);
    for (char *at = ascii; *at; at++)
        if ((unsigned char)*at > 127)
            *at = '?';
    return json_string(ascii);
}

void rp_journal_record(int journal, const char *event, json_t *fields)
{
    json_t *entry = json_pack("{sIss}", "time_ms", (json_int_t)rp_wall_ms(), "event", event);
    json_object_update(entry, fields);
    char *line = journal < 0 ? NULL : json_dumps(entry, JSON_COMPACT);
    if (line) {
        struct iovec parts[] = {{line, strlen(line)}, {"\n", 1}};
        (void)!writev(journal, parts, RP_COUNT(parts));
    }
    free(line);
    json_decref(entry);
    json_decref(fields);
}

void rp_journal_announce(int journal, const char *event, json_t *fields, const char *format, ...)
{
    char message[RP_LOG_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    rp_log("%s", message);
    if (!fields)
        fields = json_object();
    json_object_set_new(fields, "message", rp_json_text(message));
    rp_journal_record(journal, event, fields);
}
