/* An examination of the site. Each part adds its findings, and the facts that later parts need. */
#ifndef RP_DOCTOR_H
#define RP_DOCTOR_H

#include <jansson.h>

#include "base/job.h"
#include "settings/settings.h"

typedef enum {
    RP_FINE,
    RP_WORTH_KNOWING,
    RP_RISKY,  /* loses no work, but needs a person, or leaves little margin */
    RP_FAULTY, /* will lose work, or could not be examined */
} rp_grade;

typedef struct {
    const char *directory;
    const char *partition; /* names with commas between, or NULL for all */
    int64_t timeout_ms;    /* for each program that is asked */
    int64_t size;          /* of a checkpoint, or RP_NONE */

    json_t *config;     /* Slurm's settings by name; NULL with no Slurm */
    json_t *partitions; /* the same for each that the job may use */
    long top_tier;      /* of all partitions, hidden ones too */
    size_t hosts;
    rp_settings settings;
    double bytes_per_ms; /* 0 if it could not be measured */
    int64_t stop_ms;     /* from a notice to its commit, as the directory remembers it, or 0 */

    json_t *findings; /* each with `subject`, `verdict`, `text` and `remedy` */
    size_t faults;
} rp_doctor;

/* doctor.c */
void rp_doctor_examine(rp_doctor *doctor);
void rp_doctor_release(rp_doctor *doctor);
void rp_find(rp_doctor *doctor, const char *subject, rp_grade grade, const char *format, ...)
    RP_PRINTF(4);
/* For the latest finding. */
void rp_prescribe(rp_doctor *doctor, const char *format, ...) RP_PRINTF(2);

/* ask.c: each runs a child, which may hang or crash, and gives what it printed. The caller frees
 * that. After a failure it is NULL, and the thread's error has the child's last words. */
char *rp_ask_program(char *const *command, int64_t timeout_ms);
char *rp_ask_function(const char *name, void (*body)(void), int64_t timeout_ms);

/* site.c */
void rp_examine_slurm(rp_doctor *doctor);
/* "" for a setting that is missing. */
const char *rp_site_text(const json_t *settings, const char *key);
int64_t rp_site_seconds_ms(const json_t *settings, const char *key);
long rp_partition_tier(const json_t *partition);

void rp_examine_plugin(rp_doctor *doctor);
void rp_examine_disk(rp_doctor *doctor);
void rp_examine_gpu(rp_doctor *doctor);
void rp_examine_events(rp_doctor *doctor);

#endif
