#include "run/status.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "store/files.h"

#define FINISH_MAX_MS (10.0 * 365 * RP_DAY_MS)

static rp_path path_of(const char *directory, uint64_t epoch, const char *name)
{
    char folder[PATH_MAX];
    rp_epoch_path(folder, directory, epoch);
    return rp_join(folder, name);
}

void rp_status_add_deadline(json_t *status, const rp_deadline *deadline)
{
    int64_t end_ms = deadline->end_ms;
    if (!end_ms)
        return;
    int64_t left_ms = end_ms - rp_now_ms();
    json_object_set_new(status, "time_left_ms", json_integer(left_ms));
    json_object_set_new(status, "stop_in_ms", json_integer(left_ms - deadline->lead_ms));
}

void rp_status_write(const char *directory, uint64_t epoch, json_t *status)
{
    json_object_set_new(status, "time_ms", json_integer(rp_wall_ms()));
    rp_path draft = path_of(directory, epoch, "status.json.new");
    if (rp_write_json(draft.text, status, 0666, false) ||
        rename(draft.text, path_of(directory, epoch, "status.json").text))
        unlink(draft.text);
}

static void count_down(json_t *status, const char *key, int64_t by_ms)
{
    json_t *left = json_object_get(status, key);
    json_int_t left_ms = json_integer_value(left);
    json_integer_set(left, left_ms > by_ms ? left_ms - by_ms : 0);
}

static void estimate_finish(json_t *status)
{
    json_int_t step;
    json_int_t total;
    double speed;
    if (json_unpack(status, "{sIsIsf}", "step", &step, "total_steps", &total, "steps_per_second",
                    &speed))
        return;
    double left_ms = ((double)total - (double)step) / speed * RP_SECOND_MS;
    if (left_ms > 0 && left_ms < FINISH_MAX_MS)
        json_object_set_new(status, "finish_in_ms", json_integer((json_int_t)left_ms));
}

/* Its node may have died days ago, so nothing is foretold. */
static void mark_silent(json_t *status)
{
    static const char *const forecasts[] = {"steps_per_second", "finish_in_ms",   "saving",
                                            "next_save_in_ms",  "next_save_step", "stop_in_ms",
                                            "time_left_ms"};
    for (size_t i = 0; i < RP_COUNT(forecasts); i++)
        json_object_del(status, forecasts[i]);
    json_object_set_new(status, "state", json_string("silent"));
}

json_t *rp_status_read(const char *directory)
{
    uint64_t epoch = rp_epoch_newest(directory);
    if (!epoch || !rp_epoch_is_held(directory, epoch))
        return json_pack("{ss}", "state", "not running");
    json_t *status = json_load_file(path_of(directory, epoch, "status.json").text, 0, NULL);
    json_int_t time_ms;
    const char *state;
    if (json_unpack(status, "{sIss}", "time_ms", &time_ms, "state", &state) || time_ms < 0) {
        json_decref(status);
        return json_pack("{ss}", "state", "joining");
    }
    int64_t age_ms = MAX(rp_wall_ms() - time_ms, 0);
    estimate_finish(status);
    const char *const countdowns[] = {"finish_in_ms", "next_save_in_ms", "stop_in_ms",
                                      "time_left_ms"};
    for (size_t i = 0; i < RP_COUNT(countdowns); i++)
        count_down(status, countdowns[i], age_ms);
    if (age_ms >= RP_OWNER_STALE_MS)
        mark_silent(status);
    return status;
}
