/* What each event will do to a job. docs/slurm.md gives the rules that this follows. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "doctor/doctor.h"
#include "settings/quantity.h"
#include "warden/situation.h"

/* The step under way must end before the save begins, and disks have bad days. */
#define MARGIN 2

typedef struct {
    char subject[128];
    int64_t warning_ms; /* from the notice to the job's end */
    uint32_t cause;     /* that requeue-on must list, or 0 if Reprieve does not requeue */
    const char *sequel;
    const char *sequel_remedy; /* if that needs a person */
    char remedy[160];          /* completed by a number of seconds that would do */
} event;

static int64_t save_ms(const rp_doctor *doctor)
{
    if (doctor->stop_ms)
        return doctor->stop_ms;
    if (doctor->size == RP_NONE || !doctor->bytes_per_ms)
        return RP_NONE;
    return (int64_t)MIN((double)doctor->size / doctor->bytes_per_ms,
                        (double)INT32_MAX * RP_SECOND_MS) +
           1;
}

static bool requeues(const rp_doctor *doctor, uint32_t cause)
{
    const rp_value *values = doctor->settings.value;
    return values[RP_SET_REQUEUE_ON].number & cause && values[RP_SET_MAX_RESTARTS].number;
}

static bool must_ask(const rp_doctor *doctor)
{
    return !strcmp(rp_site_text(doctor->config, "JobRequeue"), "0");
}

static const char *requeue_sequel(const rp_doctor *doctor)
{
    return must_ask(doctor) ? "then the job is requeued, but only with --requeue"
                            : "then the job is requeued";
}

static void judge(rp_doctor *doctor, event what)
{
    if (what.cause && !requeues(doctor, what.cause)) {
        what.sequel = "then requeue-on or max-restarts lets the job end";
        what.sequel_remedy = "submit it again, and it goes on from that save";
    }
    int64_t needed_ms = save_ms(doctor);
    int64_t budget_ms = what.warning_ms + rp_site_seconds_ms(doctor->config, "KillWait");
    char fit[128] = "";
    if (needed_ms != RP_NONE)
        RP_FORMAT(fit, ", and %s %s", doctor->stop_ms ? "recent ones took" : "needs about",
                  rp_show_duration(needed_ms).text);
    else if (doctor->bytes_per_ms)
        RP_FORMAT(fit, ", enough for about %s",
                  rp_show_size((uint64_t)(doctor->bytes_per_ms * (double)budget_ms / MARGIN)).text);
    bool fails = needed_ms > budget_ms || !budget_ms, is_tight = MARGIN * needed_ms > budget_ms;
    rp_find(doctor, what.subject,
            fails                            ? RP_FAULTY
            : is_tight || what.sequel_remedy ? RP_RISKY
                                             : RP_FINE,
            "a save has %s%s; %s", rp_show_duration(budget_ms).text, fit,
            fails ? "the steps since the last periodic save will be lost" : what.sequel);
    if (fails || is_tight)
        rp_prescribe(doctor, "%s%" PRId64 ", or save less or to a faster file system", what.remedy,
                     (MARGIN * MAX(needed_ms, RP_SECOND_MS)) / RP_SECOND_MS + 16);
    else if (what.sequel_remedy)
        rp_prescribe(doctor, "%s", what.sequel_remedy);
}

/* The warden's own arithmetic, for a job that starts at time 0. By its end, a periodic save has
 * told lead=auto how long one takes. */
static int64_t warning_ms(const rp_doctor *doctor, int64_t end_ms, bool preempted)
{
    bool learns = doctor->settings.value[RP_SET_EVERY].form == RP_AUTO;
    rp_situation known = {.informed = true,
                          .settings = doctor->settings,
                          .stop_ms = learns ? MAX(save_ms(doctor), 0) : doctor->stop_ms,
                          .facts = {.running = true, .preempted = preempted, .end_ms = end_ms}};
    return MAX(rp_last_call_ms(&known) - (preempted ? 0 : rp_stop_time_ms(&known)), 0);
}

static void judge_time_limit(rp_doctor *doctor)
{
    int64_t longest_ms = 0;
    for (size_t i = 0; i < json_array_size(doctor->partitions); i++) {
        const json_t *partition = json_array_get(doctor->partitions, i);
        int64_t limit_ms;
        if (!rp_parse_duration(rp_site_text(partition, "MaxTime"), &limit_ms))
            limit_ms = RP_DAY_MS;
        longest_ms = MAX(longest_ms, limit_ms);
    }
    judge(doctor,
          (event){"time limit", warning_ms(doctor, longest_ms, false), RP_TIMELIMIT,
                  requeue_sequel(doctor),
                  .remedy = "use a time limit of over twice the lead, and --reprieve-lead="});
}

static void judge_preemption(rp_doctor *doctor, event what, const char *mode, int64_t grace_ms)
{
    if (strcasestr(mode, "SUSPEND")) {
        rp_find(doctor, what.subject, RP_FINE, "the job is suspended, and goes on where it was");
        return;
    }
    what.warning_ms = warning_ms(doctor, grace_ms, true);
    what.sequel = requeue_sequel(doctor);
    what.cause = grace_ms ? RP_PREEMPT : 0;
    if (!grace_ms && !strcasestr(mode, "REQUEUE")) {
        what.sequel = "then Slurm cancels the job, with no grace time in which to requeue it";
        what.sequel_remedy =
            "submit it again each time, or have the site set a GraceTime or PreemptMode=REQUEUE";
    }
    judge(doctor, what);
}

static void judge_partition(rp_doctor *doctor, const json_t *partition)
{
    event what = {.remedy = "choose another partition, or have the site set its GraceTime="};
    RP_FORMAT(what.subject, "preemption in %s", rp_site_text(partition, "PartitionName"));
    const char *mode = rp_site_text(partition, "PreemptMode");
    bool ends_jobs =
        strcasestr(mode, "REQUEUE") || strcasestr(mode, "CANCEL") || strcasestr(mode, "SUSPEND");
    if (ends_jobs && rp_partition_tier(partition) < doctor->top_tier)
        judge_preemption(doctor, what, mode, rp_site_seconds_ms(partition, "GraceTime"));
    else
        rp_find(doctor, what.subject, RP_FINE, "does not happen");
}

static void judge_preemptions(rp_doctor *doctor)
{
    const char *type = rp_site_text(doctor->config, "PreemptType");
    if (!*type || strstr(type, "none")) {
        rp_find(doctor, "preemption", RP_FINE, "does not happen");
    } else if (strstr(type, "partition_prio")) {
        for (size_t i = 0; i < json_array_size(doctor->partitions); i++)
            judge_partition(doctor, json_array_get(doctor->partitions, i));
    } else {
        judge_preemption(
            doctor,
            (event){"preemption, if the job's QOS has no GraceTime or mode of its own",
                    .remedy = "see \"sacctmgr show qos\", and use a QOS with at least GraceTime="},
            rp_site_text(doctor->config, "PreemptMode"), 0);
    }
}

static void judge_death(rp_doctor *doctor, const char *subject, bool restarts, const char *remedy)
{
    const rp_value *every = &doctor->settings.value[RP_SET_EVERY];
    if (every->form == RP_OFF) {
        rp_find(doctor, subject, RP_FAULTY,
                "every=off, so all steps since the last stop will be lost");
        rp_prescribe(doctor, "use --reprieve-every=auto");
        return;
    }
    rp_find(doctor, subject, restarts ? RP_WORTH_KNOWING : RP_RISKY,
            "the job %s, and repeats the steps since its last save: at most %s",
            restarts && must_ask(doctor) ? "is requeued, but only with --requeue"
            : restarts                   ? "is requeued"
                                         : "waits for you to submit it again",
            every->form == RP_AUTO ? "30m" : every->text);
    if (!restarts)
        rp_prescribe(doctor, "%s", remedy);
}

/* docs/failures.md has these rules. */
static void judge_hang(rp_doctor *doctor)
{
    const rp_value *hang = &doctor->settings.value[RP_SET_HANG];
    if (hang->form == RP_GIVEN) {
        rp_find(doctor, "hung rank", RP_FINE, "counts as dead after %s", hang->text);
        return;
    }
    bool is_off = hang->form == RP_OFF;
    rp_find(doctor, "hung rank", is_off ? RP_RISKY : RP_WORTH_KNOWING,
            "%s only warned of, and holds the job until its time limit",
            is_off ? "hang=off, so it is"
                   : "a silent one counts as dead; one that lives and ends no step is");
    rp_prescribe(doctor, "set --reprieve-hang= to more than your slowest step takes");
}

void rp_examine_events(rp_doctor *doctor)
{
    judge_time_limit(doctor);
    judge_preemptions(doctor);
    judge(
        doctor,
        (event){
            "scancel", .sequel = "then the job ends",
            .remedy =
                "use \"reprieve stop\", which waits for the save; or have the site set KillWait="});
    judge_death(doctor, "dead rank", requeues(doctor, RP_FAILURE),
                "list failure in requeue-on, and allow some restarts");
    judge_hang(doctor);
    judge_death(doctor, "dead node",
                rp_site_seconds_ms(doctor->config, "SlurmdTimeout") || requeues(doctor, RP_FAILURE),
                "have the site set a SlurmdTimeout");
}
