#include "doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/log.h"
#include "journal/journal.h"

void rp_find(rp_doctor *doctor, const char *subject, rp_grade grade, const char *format, ...)
{
    static const char *const verdicts[] = {[RP_FINE] = "ok",
                                           [RP_WORTH_KNOWING] = "note",
                                           [RP_RISKY] = "warning",
                                           [RP_FAULTY] = "fault"};
    char text[RP_LOG_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    doctor->faults += grade == RP_FAULTY;
    json_array_append_new(doctor->findings,
                          json_pack("{so ss so sn}", "subject", rp_json_text(subject), "verdict",
                                    verdicts[grade], "text", rp_json_text(text), "remedy"));
}

void rp_prescribe(rp_doctor *doctor, const char *format, ...)
{
    char remedy[RP_LOG_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(remedy, sizeof remedy, format, arguments);
    va_end(arguments);
    json_object_set_new(json_array_get(doctor->findings, json_array_size(doctor->findings) - 1),
                        "remedy", rp_json_text(remedy));
}

static void note_clamp(void *doctor, const char *line)
{
    rp_find(doctor, "settings", RP_WORTH_KNOWING, "%s", line);
}

void rp_doctor_examine(rp_doctor *doctor)
{
    doctor->findings = json_array();
    rp_settings_init(&doctor->settings);
    rp_examine_slurm(doctor);
    if (doctor->config)
        rp_examine_plugin(doctor);
    if (rp_settings_read_environment(&doctor->settings)) {
        rp_find(doctor, "settings", RP_FAULTY, "%s", rp_error());
        rp_prescribe(doctor, "mend or unset that variable");
    }
    rp_settings_clamp(&doctor->settings, note_clamp, doctor);
    rp_examine_disk(doctor);
    rp_examine_gpu(doctor);
    if (json_array_size(doctor->partitions))
        rp_examine_events(doctor);
}

void rp_doctor_release(rp_doctor *doctor)
{
    json_decref(doctor->config);
    json_decref(doctor->partitions);
    json_decref(doctor->findings);
}
