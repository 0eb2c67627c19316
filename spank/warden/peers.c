/* Connections: to ranks, and between the wardens of a batch script and of its steps. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/reason.h"
#include "base/socket.h"
#include "base/text.h"
#include "link/pulse.h"
#include "warden/launch.h"
#include "warden/state.h"

/* Per peer and turn, so that none can keep the warden from its other work. */
#define MESSAGES_MAX 64

static bool add_peer(rp_warden *warden, int socket, rp_peer_kind kind)
{
    pid_t pid;
    if (warden->peer_count == RP_PEERS_MAX || !rp_local_peer_is_us(socket, &pid)) {
        close(socket);
        return false;
    }
    warden->peers[warden->peer_count++] =
        (rp_peer){.kind = kind, .socket = socket, .pid = pid, .rank = RP_NONE};
    return true;
}

void rp_peers_tell(rp_warden *warden, rp_peer_kind kind, const rp_wire_message *message)
{
    for (size_t i = 0; i < warden->peer_count; i++)
        if (warden->peers[i].kind == kind)
            rp_wire_send(warden->peers[i].socket, message);
}

static void ignore_clamp(void *context, const char *line)
{
    (void)context, (void)line;
}

void rp_peers_configure(rp_warden *warden, const rp_settings *asked)
{
    /* The limits are the site's, whatever a peer has sent. */
    warden->asked = *asked;
    memcpy(warden->asked.limit, warden->own.limit, sizeof warden->own.limit);
    rp_settings allowed = warden->asked;
    rp_settings_clamp(&allowed, ignore_clamp, NULL);
    rp_policy_configure(&warden->policy, rp_now_ms(), &allowed);
    warden->adopted = 0;
}

void rp_peers_review_adoption(rp_warden *warden)
{
    /* They still have a say in what follows from their program's end. */
    if (warden->adopted && warden->task && !warden->policy.known.warned &&
        !rp_descends_from(warden->adopted, getpid()))
        rp_peers_configure(warden, &warden->own);
}

/* Each run starts from our own settings, so that one program's do not leak into the next one's. */
static void configure_for(rp_warden *warden, const rp_peer *peer, const char *settings)
{
    rp_settings asked = warden->own;
    for (size_t i = 0; i < warden->adoption_count; i++)
        if (rp_descends_from(peer->pid, warden->adoptions[i].pid))
            rp_settings_merge(&asked, warden->adoptions[i].settings);
    rp_settings_merge(&asked, settings);
    rp_peers_configure(warden, &asked);
}

/* Slurm's PMIx server answers a client's abort, or its death, by killing the step. */
static bool is_pmix_client(const rp_peer *rank)
{
    return getenv("PMIX_NAMESPACE") && rp_has_loaded(rank->pid, "/libpmix");
}

static void tell_script_of_run(rp_warden *warden, rp_peer *rank)
{
    rank->is_fragile = rank->is_fragile || is_pmix_client(rank);
    const rp_situation *known = &warden->policy.known;
    rp_wire_message join = {.verb = RP_WIRE_JOIN, .job = known->job};
    rp_settings_encode(&known->settings, join.settings);
    rp_peers_tell(warden, RP_PEER_SCRIPT, &join);
    rp_peers_tell(warden, RP_PEER_SCRIPT,
                  &(rp_wire_message){.verb = RP_WIRE_PROGRESS,
                                     .stop_ms = known->stop_ms,
                                     .strikes = known->strikes,
                                     .fragile = rank->is_fragile});
    warden->script_knows_of_run = true;
}

/* The script's warden can be reached only on its own node, which is usually task 0's too. */
static void join_script(rp_warden *warden)
{
    const rp_job *job = &warden->policy.known.job;
    const char *name = getenv(RP_BATCH_VARIABLE);
    if (warden->tried_script || !name || job->step == RP_NONE)
        return;
    warden->tried_script = true;
    int socket = rp_local_connect(name, SOCK_SEQPACKET);
    if (socket >= 0 && add_peer(warden, socket, RP_PEER_SCRIPT))
        rp_wire_send(socket, &(rp_wire_message){.verb = RP_WIRE_JOIN, .job = *job});
}

/* For `reprieve status`. */
void rp_peers_update_deadline(rp_warden *warden, int64_t now_ms)
{
    const rp_situation *known = &warden->policy.known;
    int64_t end_ms = known->facts.end_ms;
    int64_t stop_ms = rp_stop_time_ms(known);
    for (rp_peer *peer = warden->peers; peer < warden->peers + warden->peer_count; peer++) {
        if (!known->informed || peer->kind != RP_PEER_RANK || peer->rank != 0 ||
            (peer->told_end_ms == end_ms && peer->told_stop_ms == stop_ms))
            continue;
        peer->told_end_ms = end_ms;
        peer->told_stop_ms = stop_ms;
        rp_wire_send(
            peer->socket,
            &(rp_wire_message){.verb = RP_WIRE_DEADLINE,
                               .left_ms = end_ms == RP_NEVER ? RP_NONE : MAX(end_ms - now_ms, 0),
                               .lead_ms = stop_ms < end_ms ? end_ms - stop_ms : 0});
    }
}

void rp_peers_update_script(rp_warden *warden)
{
    const rp_policy *policy = &warden->policy;
    if (policy->known.facts.preempted && rp_policy_leads(policy) &&
        !warden->script_knows_of_preemption) {
        warden->script_knows_of_preemption = true;
        join_script(warden);
        rp_peers_tell(warden, RP_PEER_SCRIPT,
                      &(rp_wire_message){.verb = RP_WIRE_NOTICE, .reasons = RP_PREEMPT});
    }
    /* Until then it keeps the job running for us, even if its script has died. */
    if (warden->script_knows_of_run && !policy->ranks && policy->phase != RP_DECIDING) {
        warden->script_knows_of_run = false;
        rp_peers_tell(warden, RP_PEER_SCRIPT,
                      &(rp_wire_message){.verb = RP_WIRE_END, .outcome = policy->outcome});
    }
}

static void welcome(rp_warden *warden, const rp_peer *peer, const rp_wire_message *hello)
{
    configure_for(warden, peer, hello->settings);
    rp_wire_message answer = {.verb = RP_WIRE_WELCOME, .job = warden->policy.known.job};
    rp_settings_encode(&warden->policy.known.settings, answer.settings);
    rp_wire_send(peer->socket, &answer);
}

static void adopt(rp_warden *warden, const rp_peer *peer, const char *settings)
{
    size_t kept = 0;
    for (size_t i = 0; i < warden->adoption_count; i++)
        if (rp_descends_from(warden->adoptions[i].pid, getpid()))
            warden->adoptions[kept++] = warden->adoptions[i];
    if (kept == RP_ADOPTIONS_MAX)
        memmove(warden->adoptions, warden->adoptions + 1, --kept * sizeof(rp_adoption));
    warden->adopted = warden->adoptions[kept].pid = peer->pid;
    RP_COPY(warden->adoptions[kept].settings, settings);
    warden->adoption_count = kept + 1;
}

static void end_rank(rp_warden *warden, rp_peer *peer, rp_outcome outcome, uint32_t reasons)
{
    peer->kind = RP_PEER_ENDED_RANK;
    rp_policy_rank_ended(&warden->policy, rp_now_ms(), peer->rank, peer->pid == warden->task,
                         outcome, reasons);
    if (outcome == RP_OUTCOME_STOPPED && warden->leaver_count < RP_PEERS_MAX)
        warden->leavers[warden->leaver_count++] = peer->pid;
    peer->has_stopped = outcome == RP_OUTCOME_STOPPED;
    if (peer->rank != RP_NONE && rp_is_failure(outcome, reasons))
        rp_vigil_note_failure(warden, peer);
}

void rp_peers_give_up(rp_warden *warden, rp_peer *peer)
{
    end_rank(warden, peer, RP_OUTCOME_FAILED, 0);
    /* If it wakes, it must not wait for a release. */
    shutdown(peer->socket, SHUT_WR);
}

void rp_peers_abort(rp_warden *warden)
{
    for (rp_peer *peer = warden->peers; peer < warden->peers + warden->peer_count; peer++) {
        if (peer->kind != RP_PEER_RANK || peer->rank == RP_NONE)
            continue;
        rp_voice_abort(warden, peer->rank);
        rp_peers_give_up(warden, peer);
        /* It would wait for Slurm to kill it. Its death is what tells the other ranks. */
        rp_vigil_end(warden, peer->pid);
    }
}

static void hear_ended_rank(rp_warden *warden, rp_peer *peer, const rp_wire_message *message)
{
    if (!peer->has_stopped || message->verb != RP_WIRE_END || message->outcome != RP_OUTCOME_BROKEN)
        return;
    peer->has_stopped = false;
    rp_policy_stop_broke(&warden->policy, rp_now_ms(), peer->rank);
}

static void hear_rank(rp_warden *warden, rp_peer *peer, rp_wire_message *message)
{
    if (message->verb == RP_WIRE_OPEN) {
        peer->rank = message->rank;
        peer->has_peers = message->ranks != 1;
        rp_voice_use_journal(warden, message->fd);
        message->fd = -1;
    }
    if (message->verb == RP_WIRE_OPEN || message->verb == RP_WIRE_PROGRESS) {
        rp_policy_progress(&warden->policy, message);
        if (peer->rank == 0) {
            join_script(warden);
            if (message->verb == RP_WIRE_OPEN)
                rp_peers_tell(warden, RP_PEER_SCRIPT,
                              &(rp_wire_message){.verb = RP_WIRE_OPEN, .fd = warden->voice.folder});
            tell_script_of_run(warden, peer);
        }
    } else if (message->verb == RP_WIRE_NOTICE) {
        rp_wire_message stop = {.verb = RP_WIRE_NOTICE, .reasons = message->reasons & RP_STOP};
        rp_policy_told(&warden->policy, rp_now_ms(), stop.reasons);
        rp_peers_tell(warden, RP_PEER_SCRIPT, &stop);
    } else if (message->verb == RP_WIRE_END) {
        end_rank(warden, peer, message->outcome, message->reasons);
    }
}

/* This and the three that follow are false to hang up. */
static bool hear_step(rp_warden *warden, rp_peer *peer, rp_wire_message *message)
{
    rp_policy *policy = &warden->policy;
    if (message->verb == RP_WIRE_JOIN) {
        /* A job that was submitted from ours inherits the name of our socket. */
        if (message->job.id != policy->known.job.id)
            return false;
        bool was_awake = policy->awake;
        configure_for(warden, peer, message->settings);
        /* If we were dormant, the step has spoken for the job. */
        warden->voice.greeted |= !was_awake;
    } else if (message->verb == RP_WIRE_OPEN) {
        rp_voice_use_journal(warden, message->fd);
        message->fd = -1;
    } else if (message->verb == RP_WIRE_PROGRESS) {
        if (peer->kind == RP_PEER_STEP)
            rp_policy_step_opened(policy);
        peer->kind = RP_PEER_OPEN_STEP;
        peer->is_fragile = message->fragile;
        rp_policy_progress(policy, message);
    } else if (message->verb == RP_WIRE_END && peer->kind == RP_PEER_OPEN_STEP) {
        peer->kind = RP_PEER_STEP;
        rp_policy_step_ended(policy, rp_now_ms(), message->outcome);
    } else if (message->verb == RP_WIRE_NOTICE) {
        rp_policy_told(policy, rp_now_ms(), message->reasons & (RP_PREEMPT | RP_STOP));
    }
    return true;
}

static bool hear_newcomer(rp_warden *warden, rp_peer *peer, rp_wire_message *message)
{
    if (message->verb == RP_WIRE_AWAIT) {
        peer->kind = RP_PEER_SRUN;
        return true;
    }
    if (message->verb == RP_WIRE_JOIN) {
        peer->kind = RP_PEER_STEP;
        return hear_step(warden, peer, message);
    }
    if ((message->verb != RP_WIRE_HELLO && message->verb != RP_WIRE_ADOPT) ||
        !rp_descends_from(peer->pid, getpid()))
        return false;
    welcome(warden, peer, message);
    if (message->verb == RP_WIRE_ADOPT) {
        adopt(warden, peer, message->settings);
        return false;
    }
    peer->kind = RP_PEER_RANK;
    peer->patience_ms = rp_silence_patience_ms(&warden->policy.known.settings);
    rp_vigil_note_new_run(warden, peer->pid);
    rp_policy_rank_joined(&warden->policy);
    rp_voice_clamps(warden);
    return true;
}

static bool hear(rp_warden *warden, rp_peer *peer, rp_wire_message *message)
{
    switch (peer->kind) {
    case RP_PEER_NEW:
        return hear_newcomer(warden, peer, message);
    case RP_PEER_RANK:
        hear_rank(warden, peer, message);
        return true;
    case RP_PEER_ENDED_RANK:
        hear_ended_rank(warden, peer, message);
        return true;
    case RP_PEER_STEP:
    case RP_PEER_OPEN_STEP:
        return hear_step(warden, peer, message);
    case RP_PEER_SCRIPT:
        if (message->verb == RP_WIRE_NOTICE)
            rp_policy_told(&warden->policy, rp_now_ms(), message->reasons);
        return true;
    default:
        return true;
    }
}

static bool serve(rp_warden *warden, rp_peer *peer)
{
    for (int count = 0; count < MESSAGES_MAX; count++) {
        rp_wire_message message;
        int got = rp_wire_receive(peer->socket, &message);
        if (got <= 0)
            return !got;
        bool stays = hear(warden, peer, &message);
        if (message.fd >= 0)
            close(message.fd);
        if (!stays)
            return false;
    }
    return true;
}

static void drop(rp_warden *warden, rp_peer *peer)
{
    if (peer->kind == RP_PEER_RANK && peer->rank != RP_NONE)
        rp_voice_death(warden, peer->rank, rp_process_of(peer->pid).wait_status);
    if (peer->kind == RP_PEER_RANK)
        end_rank(warden, peer, RP_OUTCOME_FAILED, 0);
    if (peer->kind == RP_PEER_ENDED_RANK)
        rp_vigil_note_close(warden, peer->pid);
    else if (peer->kind == RP_PEER_OPEN_STEP)
        rp_policy_step_killed(&warden->policy, rp_now_ms(), peer->is_fragile);
    close(peer->socket);
    warden->peer_count--;
    memmove(peer, peer + 1, (size_t)(warden->peers + warden->peer_count - peer) * sizeof *peer);
}

void rp_peers_release_sruns(rp_warden *warden)
{
    for (size_t i = warden->peer_count; i-- > 0;)
        if (warden->peers[i].kind == RP_PEER_SRUN)
            drop(warden, &warden->peers[i]);
}

size_t rp_peers_watch(const rp_warden *warden, struct pollfd *watched)
{
    for (size_t i = 0; i < warden->peer_count; i++)
        watched[i] = (struct pollfd){.fd = warden->peers[i].socket, .events = POLLIN};
    watched[warden->peer_count] = (struct pollfd){.fd = warden->listener, .events = POLLIN};
    return warden->peer_count + 1;
}

void rp_peers_serve(rp_warden *warden)
{
    int socket = accept4(warden->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0)
        add_peer(warden, socket, RP_PEER_NEW);
    /* Oldest first: a process ends one run before it greets us for the next. */
    for (size_t i = 0; i < warden->peer_count;) {
        if (serve(warden, &warden->peers[i]))
            i++;
        else
            drop(warden, &warden->peers[i]);
    }
}
