#include "journal/reader.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define LINE_BYTES_MAX 65536

typedef struct {
    rp_record_fn *visit;
    void *context;
    size_t skipped;
    size_t file;
} reading;

int64_t rp_record_number(const rp_record *record, const char *key)
{
    const json_t *field = json_object_get(record->fields, key);
    json_int_t number = json_is_integer(field) ? json_integer_value(field) : -1;
    return number < 0 || number > RP_RECORD_NUMBER_MAX ? -1 : number;
}

const char *rp_record_text(const rp_record *record, const char *key)
{
    const char *text = json_string_value(json_object_get(record->fields, key));
    return text ? text : "";
}

bool rp_record_is(const rp_record *record, const char *event)
{
    return !strcmp(record->event, event);
}

/* Gives the line's length, which is more than was kept if it is too long, or -1 at the end. */
static ssize_t read_line(FILE *file, char line[LINE_BYTES_MAX])
{
    ssize_t length = 0;
    int byte;
    for (; (byte = getc_unlocked(file)) != EOF && byte != '\n'; length++)
        if (length < LINE_BYTES_MAX)
            line[length] = (char)byte;
    return byte == EOF && !length ? -1 : length;
}

static reprieve_status read_records(reading *work, FILE *file)
{
    reprieve_status status = REPRIEVE_OK;
    char line[LINE_BYTES_MAX];
    for (ssize_t length; !status && (length = read_line(file, line)) >= 0;) {
        rp_record record = {.file = work->file};
        record.fields = length <= LINE_BYTES_MAX ? json_loadb(line, length, 0, NULL) : NULL;
        record.event = rp_record_text(&record, "event");
        record.time_ms = rp_record_number(&record, "time_ms");
        if (*record.event && record.time_ms >= 0)
            status = work->visit(work->context, &record);
        else
            work->skipped++;
        json_decref(record.fields);
    }
    return status;
}

static reprieve_status read_file(reading *work, const char *folder, const char *name)
{
    char path[PATH_MAX];
    RP_FORMAT(path, "%s/%s", folder, name);
    struct stat info;
    if (stat(path, &info) || !S_ISREG(info.st_mode))
        return REPRIEVE_OK;
    FILE *file = fopen(path, "re");
    if (!file)
        return rp_fail_errno("cannot read %s", path);
    reprieve_status status = read_records(work, file);
    if (!status && ferror(file))
        status = rp_fail_errno("cannot read %s", path);
    fclose(file);
    return status;
}

static int is_journal(const struct dirent *entry)
{
    return !fnmatch("*.jsonl", entry->d_name, FNM_PERIOD);
}

reprieve_status rp_journal_read(const char *directory, rp_record_fn *visit, void *context,
                                size_t *skipped)
{
    char folder[PATH_MAX];
    RP_FORMAT(folder, "%s/journal", directory);
    struct dirent **names = NULL;
    int count = scandir(folder, &names, is_journal, versionsort);
    reprieve_status status = REPRIEVE_OK;
    if (count < 0 && (errno != ENOENT || access(directory, F_OK)))
        status = rp_fail_errno("cannot read the journal in %s", directory);
    reading work = {.visit = visit, .context = context};
    for (int i = 0; i < count; i++, work.file++) {
        if (!status)
            status = read_file(&work, folder, names[i]->d_name);
        free(names[i]);
    }
    free(names);
    *skipped = work.skipped;
    return status;
}
