/* One line for each decision, in the job's output and in the journal. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/reason.h"
#include "base/text.h"
#include "journal/journal.h"
#include "settings/quantity.h"
#include "warden/state.h"

typedef struct {
    char text[RP_LOG_MAX];
} sentence;

void rp_voice_use_journal(rp_warden *warden, int folder)
{
    rp_voice *voice = &warden->voice;
    if (voice->folder >= 0)
        close(voice->folder);
    if (voice->journal >= 0)
        close(voice->journal);
    voice->folder = folder;
    voice->journal = -1;
}

/* Opened late, because most wardens of a large job never have anything to say. */
static int journal(rp_warden *warden)
{
    rp_voice *voice = &warden->voice;
    if (voice->journal < 0 && voice->folder >= 0)
        voice->journal = rp_journal_open(voice->folder, "warden");
    return voice->journal;
}

static json_t *fields(const rp_warden *warden, uint32_t cause)
{
    const rp_job *job = &warden->policy.known.job;
    return json_pack("{sIsIss}", "job", (json_int_t)job->id, "restarts", (json_int_t)job->restarts,
                     "cause", rp_name_reasons(cause).text);
}

static const char *setting(const rp_warden *warden, rp_setting which)
{
    return warden->policy.known.settings.value[which].text;
}

static rp_quantity time_left(const rp_warden *warden)
{
    int64_t left_ms = warden->policy.known.facts.end_ms - rp_now_ms() + RP_SECOND_MS / 2;
    return rp_show_duration(MAX(left_ms, 0) / RP_SECOND_MS * RP_SECOND_MS);
}

static void say_clamp(void *context, const char *line)
{
    rp_warden *warden = context;
    if (strstr(warden->voice.clamps, line))
        return;
    RP_APPEND(warden->voice.clamps, "%s\n", line);
    rp_log("%s", line);
}

void rp_voice_clamps(rp_warden *warden)
{
    rp_settings asked = warden->asked;
    if (rp_policy_leads(&warden->policy))
        rp_settings_clamp(&asked, say_clamp, warden);
}

static const char *describe_cause(uint32_t cause)
{
    switch (cause) {
    case RP_TIMELIMIT:
        return "its time limit is near";
    case RP_PREEMPT:
        return "it is being preempted";
    case RP_FAILURE:
        return "a rank has failed";
    default:
        return "it got the signal to save and requeue";
    }
}

static const char *const fixed_grounds[] = {
    [RP_VERDICT_ASKED_TO_STOP] = "the run was asked to stop",
    [RP_VERDICT_MISUSED] = "the program must be corrected first",
    [RP_VERDICT_NO_CAUSE] = "it was stopped, but not by a time limit or a preemption",
    [RP_VERDICT_CANCELLED] = "it was cancelled",
    [RP_VERDICT_TIMED_OUT] = "Slurm ended it at a time limit that came too suddenly",
    [RP_VERDICT_PREEMPTED] = "Slurm has already ended it, by preemption in CANCEL mode or scancel",
    [RP_VERDICT_INTERACTIVE] = "Slurm requeues only jobs that were submitted with sbatch",
    [RP_VERDICT_FORBIDDEN] = "it has --no-requeue, or needs --requeue at a site with JobRequeue=0",
    [RP_VERDICT_NO_PROGRESS] = "two runs in a row have made no new checkpoint",
    [RP_VERDICT_NEVER_OPENED] = "its time ran out before it opened a run; give it a longer limit",
    [RP_VERDICT_NOTHING_NEW] =
        "its time ran out after a run that had already finished; raise its limit",
};

static sentence grounds(const rp_warden *warden, rp_verdict verdict, uint32_t cause)
{
    sentence why;
    if (verdict == RP_VERDICT_CAUSE_EXCLUDED)
        RP_FORMAT(why.text, "%s, and requeue-on is %s", describe_cause(cause),
                  setting(warden, RP_SET_REQUEUE_ON));
    else if (verdict == RP_VERDICT_TOO_MANY_RESTARTS)
        RP_FORMAT(why.text, "it has reached max-restarts=%s", setting(warden, RP_SET_MAX_RESTARTS));
    else if (verdict == RP_VERDICT_UNREACHABLE)
        RP_FORMAT(why.text, "the controller did not take the request (%s)",
                  *warden->scontrol.problem ? warden->scontrol.problem : "it gave no reason");
    else
        RP_COPY(why.text, fixed_grounds[verdict]);
    return why;
}

static void greet(rp_warden *warden)
{
    const char *job = warden->scontrol.job;
    rp_verdict obstacle = rp_obstacle(&warden->policy.known);
    const char *open_mode = getenv("SLURM_OPEN_MODE");
    const rp_value *allowed = &warden->own.limit[RP_SET_REQUEUE_ON];
    if (obstacle)
        rp_log("nothing will requeue job %s: %s", job, grounds(warden, obstacle, 0).text);
    else if (allowed->source == RP_FROM_SITE && !allowed->number)
        rp_log("nothing will requeue job %s: this site has limit.requeue_on=none", job);
    else if (!open_mode || *open_mode != 'a')
        rp_log("a restart will overwrite this job's output, unless the site has JobFileAppend=1; "
               "add `#SBATCH --reprieve` or `#SBATCH --open-mode=append` to keep it");
}

void rp_voice_facts(rp_warden *warden, bool answered)
{
    rp_voice *voice = &warden->voice;
    const rp_situation *known = &warden->policy.known;
    if (!rp_policy_leads(&warden->policy))
        return;
    if (!answered) {
        if (!voice->missed_controller)
            rp_journal_announce(journal(warden), "warning", fields(warden, 0),
                                "cannot ask Slurm about job %s, and will try again: %s",
                                warden->scontrol.job, warden->scontrol.problem);
        voice->missed_controller = true;
        return;
    }
    voice->missed_controller = false;
    if (!voice->greeted)
        greet(warden);
    voice->greeted = true;
    if (!voice->doubted_lead && !known->facts.preempted && rp_lead_is_too_long(known) &&
        (known->job.step != RP_NONE || warden->policy.ranks)) {
        voice->doubted_lead = true;
        rp_log("lead=%s is not shorter than the time limit; using half of the limit",
               setting(warden, RP_SET_LEAD));
    }
}

void rp_voice_notice(rp_warden *warden, uint32_t reasons)
{
    if (reasons & RP_TIMELIMIT)
        rp_journal_announce(journal(warden), "notice", fields(warden, reasons),
                            "the time limit is in %s; telling the run to save and stop",
                            time_left(warden).text);
    else if (rp_policy_leads(&warden->policy))
        rp_journal_record(journal(warden), "notice", fields(warden, reasons));
}

void rp_voice_warning(rp_warden *warden, rp_catchers catchers)
{
    if (!rp_policy_leads(&warden->policy))
        return;
    const char *signal = setting(warden, RP_SET_SIGNAL);
    if (catchers.signalled)
        rp_log("the job ends in %s; sent SIG%s, and will requeue if the program exits 0 or 75",
               time_left(warden).text, signal);
    else if (!catchers.has_steps)
        rp_log("the job ends in %s, but no process catches SIG%s; leaving it to run",
               time_left(warden).text, signal);
}

static void say_of_rank(rp_warden *warden, const char *event, int64_t rank, const sentence *what)
{
    const char *node = warden->policy.known.job.node;
    json_t *about = fields(warden, RP_FAILURE);
    json_object_set_new(about, "rank", json_integer(rank));
    json_object_set_new(about, "node", rp_json_text(node));
    rp_journal_announce(journal(warden), event, about, "rank %" PRId64 " on %s %s", rank, node,
                        what->text);
}

void rp_voice_death(rp_warden *warden, int64_t rank, int status)
{
    sentence what = {"has ended without closing the run"};
    if (WIFSIGNALED(status))
        RP_FORMAT(what.text, "was killed by signal %d (%s)", WTERMSIG(status),
                  strsignal(WTERMSIG(status)));
    else if (status)
        RP_FORMAT(what.text, "has exited with code %d without closing the run",
                  WEXITSTATUS(status));
    say_of_rank(warden, "rank-lost", rank, &what);
}

void rp_voice_abort(rp_warden *warden, int64_t rank)
{
    say_of_rank(warden, "rank-lost", rank, &(sentence){"has called MPI_Abort"});
}

void rp_voice_silence(rp_warden *warden, int64_t rank, int64_t silent_ms)
{
    sentence what;
    RP_FORMAT(what.text, "is frozen: its warden has not heard from it for %s",
              rp_show_duration(silent_ms).text);
    say_of_rank(warden, "rank-lost", rank, &what);
}

void rp_voice_survivor(rp_warden *warden, int64_t rank, int64_t grace_ms)
{
    const rp_policy *policy = &warden->policy;
    if (!rp_policy_leads(policy) && !rp_policy_is_deputy(policy, rank))
        return;
    sentence what;
    RP_FORMAT(what.text, "is still there %s after the run failed; killing it, and any like it",
              rp_show_duration(grace_ms).text);
    say_of_rank(warden, "warning", rank, &what);
}

static void say_refusal(rp_warden *warden, const rp_action *action)
{
    bool can_go_on = warden->policy.known.opened && action->verdict != RP_VERDICT_NOTHING_NEW;
    rp_journal_announce(journal(warden), "no-requeue", fields(warden, action->reasons),
                        "job %s will not be requeued: %s%s", warden->scontrol.job,
                        grounds(warden, action->verdict, action->reasons).text,
                        can_go_on ? "; start it again to go on from the last checkpoint" : "");
}

void rp_voice_verdict(rp_warden *warden, const rp_action *action)
{
    const rp_situation *known = &warden->policy.known;
    if (action->quiet || action->verdict == RP_VERDICT_NO_JOB)
        return;
    if (!known->opened)
        rp_voice_clamps(warden);
    if (action->verdict == RP_VERDICT_REQUEUE)
        rp_journal_announce(journal(warden), "requeue", fields(warden, action->reasons),
                            "requeueing job %s because %s (restart %" PRId64 " of at most %s)%s",
                            warden->scontrol.job, describe_cause(action->reasons),
                            known->job.restarts + 1, setting(warden, RP_SET_MAX_RESTARTS),
                            warden->policy.ranks && action->reasons != RP_FAILURE
                                ? "; the run has not stopped yet, and has KillWait left to save"
                                : "");
    else if (action->verdict == RP_VERDICT_REQUEUED)
        rp_journal_record(journal(warden), "requeued", fields(warden, action->reasons));
    else if (action->verdict == RP_VERDICT_ALREADY_REQUEUED)
        rp_journal_announce(journal(warden), "requeued", fields(warden, action->reasons),
                            "job %s has already been requeued", warden->scontrol.job);
    else
        say_refusal(warden, action);
}
