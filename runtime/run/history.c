#include "run/history.h"

#include "base/text.h"

#define HISTORY_PATH "%s/" RP_PRIVATE_FOLDER "/history.json"

rp_history rp_history_read(const char *directory, int64_t job)
{
    char path[PATH_MAX];
    RP_FORMAT(path, HISTORY_PATH, directory);
    json_t *file = json_load_file(path, 0, NULL);
    bool same_job = job != RP_NONE && json_integer_value(json_object_get(file, "job")) == job;
    json_int_t strikes = json_integer_value(json_object_get(file, "strikes"));
    json_int_t stop_ms = json_integer_value(json_object_get(file, "stop_ms"));
    json_decref(file);
    return (rp_history){
        .job = job,
        .strikes = same_job && strikes > 0 && strikes < INT32_MAX ? strikes : 0,
        .stop_ms = stop_ms > 0 && stop_ms < INT32_MAX ? stop_ms : 0,
    };
}

void rp_history_write(rp_owner *owner, const char *directory, const rp_history *history)
{
    char path[PATH_MAX];
    RP_FORMAT(path, HISTORY_PATH, directory);
    json_t *file = json_pack("{sIsIsI}", "job", (json_int_t)history->job, "strikes",
                             (json_int_t)history->strikes, "stop_ms", (json_int_t)history->stop_ms);
    /* A failure costs only a cautious lead time, and saves will report a disk that is in trouble.
     */
    rp_owner_publish(owner, path, file, 0666);
    json_decref(file);
}
