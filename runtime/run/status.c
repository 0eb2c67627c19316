#include "run/status.h"

#include <stdio.h>
#include <unistd.h>

#include "store/files.h"

static rp_path path_of(const char *directory, uint64_t epoch, const char *name)
{
    char folder[PATH_MAX];
    rp_epoch_path(folder, directory, epoch);
    return rp_join(folder, name);
}

void rp_status_write(const char *directory, uint64_t epoch, json_t *status)
{
    json_object_set_new(status, "time_ms", json_integer(rp_wall_ms()));
    rp_path draft = path_of(directory, epoch, "status.json.new");
    if (rp_write_json(draft.text, status, 0666, false) ||
        rename(draft.text, path_of(directory, epoch, "status.json").text))
        unlink(draft.text);
}

json_t *rp_status_read(const char *directory, uint64_t epoch)
{
    return json_load_file(path_of(directory, epoch, "status.json").text, 0, NULL);
}
