/* Ranks that fall silent, and those that a failed run leaves behind. */
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "warden/state.h"

/* The coordinator knows a silent rank's last step, and so speaks first. This also covers the two
 * seconds for which a suspension stops the task and not us. */
#define DEFERENCE_MS (3 * RP_SECOND_MS)
#define TICKS_PER_WAIT 8
#define TICK_MAX_MS (5 * RP_SECOND_MS)
#define STUCK_GRACE_MS (30 * RP_SECOND_MS)

void rp_vigil_note_failure(rp_warden *warden, const rp_peer *peer)
{
    rp_vigil *vigil = &warden->vigil;
    if (vigil->survivor_count < RP_PEERS_MAX)
        vigil->survivors[vigil->survivor_count++] =
            (rp_survivor){.pid = peer->pid,
                          .birth = rp_process_of(peer->pid).birth,
                          .rank = peer->rank,
                          .has_peers = peer->has_peers,
                          .patience_ms = peer->patience_ms,
                          .is_in_run = true};
}

void rp_vigil_note_close(rp_warden *warden, pid_t pid)
{
    rp_vigil *vigil = &warden->vigil;
    for (size_t i = 0; i < vigil->survivor_count; i++)
        vigil->survivors[i].is_in_run &= vigil->survivors[i].pid != pid;
}

void rp_vigil_note_new_run(rp_warden *warden, pid_t pid)
{
    rp_vigil *vigil = &warden->vigil;
    vigil->has_killed = false;
    for (size_t i = vigil->survivor_count; i-- > 0;)
        if (vigil->survivors[i].pid == pid)
            vigil->survivors[i] = vigil->survivors[--vigil->survivor_count];
}

void rp_vigil_end(rp_warden *warden, pid_t pid)
{
    warden->vigil.has_killed = true;
    kill(pid, SIGKILL);
}

static int64_t stuck_grace_ms(const rp_survivor *survivor)
{
    return survivor->patience_ms ? MIN(survivor->patience_ms, STUCK_GRACE_MS) : STUCK_GRACE_MS;
}

/* A program that has closed the run may have more to do, but with its peers gone it is as likely to
 * hang in their last collective. */
static int64_t grace_ms(const rp_survivor *survivor)
{
    int64_t patience_ms = survivor->patience_ms;
    if (survivor->is_in_run && !rp_is_dumping_core(survivor->pid))
        return stuck_grace_ms(survivor);
    return patience_ms && survivor->has_peers ? MAX(patience_ms, STUCK_GRACE_MS) : RP_NEVER;
}

/* False once there is no more to wait for. */
static bool await_exit(rp_warden *warden, rp_survivor *survivor, int64_t tick_ms)
{
    int64_t limit_ms = grace_ms(survivor);
    if (limit_ms == RP_NEVER || !survivor->birth ||
        rp_process_of(survivor->pid).birth != survivor->birth)
        return false;
    if (rp_is_in_debugger(survivor->pid))
        return true;
    /* The first tick may come at once, so each counts only at the next. */
    bool is_overdue = survivor->waited_ms >= limit_ms;
    survivor->waited_ms += tick_ms;
    /* Not before the requeue, or the script would go on to its next line. */
    if (!is_overdue || rp_policy_is_busy(&warden->policy, rp_now_ms()))
        return true;
    rp_vigil_end(warden, survivor->pid);
    rp_voice_survivor(warden, survivor->rank, limit_ms);
    return false;
}

/* A rank's link thread reads whatever we send at once, in any release. */
static void listen_to(rp_warden *warden, rp_peer *peer, int64_t elapsed_ms)
{
    int unread = 0;
    ioctl(peer->socket, SIOCOUTQ, &unread);
    peer->silent_ms = unread && !rp_is_in_debugger(peer->pid) ? peer->silent_ms + elapsed_ms : 0;
    if (!unread) {
        rp_wire_send(peer->socket, &(rp_wire_message){.verb = RP_WIRE_PING});
    } else if (peer->silent_ms - DEFERENCE_MS >= peer->patience_ms) {
        rp_voice_silence(warden, peer->rank, peer->patience_ms);
        rp_peers_give_up(warden, peer);
    }
}

static bool is_listened_to(const rp_peer *peer)
{
    return peer->kind == RP_PEER_RANK && peer->rank != RP_NONE && peer->patience_ms;
}

/* RP_NEVER with nobody to watch. */
static int64_t choose_tick_ms(const rp_warden *warden)
{
    int64_t shortest_ms = RP_NEVER;
    for (size_t i = 0; i < warden->peer_count; i++)
        if (is_listened_to(&warden->peers[i]))
            shortest_ms = MIN(shortest_ms, warden->peers[i].patience_ms);
    for (size_t i = 0; i < warden->vigil.survivor_count; i++)
        shortest_ms = MIN(shortest_ms, stuck_grace_ms(&warden->vigil.survivors[i]));
    return shortest_ms == RP_NEVER ? RP_NEVER : MIN(shortest_ms / TICKS_PER_WAIT, TICK_MAX_MS);
}

int64_t rp_vigil_serve(rp_warden *warden, int64_t now_ms)
{
    rp_vigil *vigil = &warden->vigil;
    int64_t tick_ms = choose_tick_ms(warden);
    if (tick_ms == RP_NEVER)
        return RP_NEVER;
    if (now_ms < vigil->ticked_ms + tick_ms)
        return vigil->ticked_ms + tick_ms;
    /* However late it is, a tick counts as one: we may have been suspended too. */
    vigil->ticked_ms = now_ms;
    for (size_t i = vigil->survivor_count; i-- > 0;)
        if (!await_exit(warden, &vigil->survivors[i], tick_ms))
            vigil->survivors[i] = vigil->survivors[--vigil->survivor_count];
    for (size_t i = 0; i < warden->peer_count; i++)
        if (is_listened_to(&warden->peers[i]))
            listen_to(warden, &warden->peers[i], tick_ms);
    return now_ms + tick_ms;
}

/* srun reports a death by signal before any exit code, and otherwise the highest code. */
int rp_vigil_status(const rp_warden *warden, int status)
{
    return warden->vigil.has_killed && rp_died_of(status, SIGKILL) ? W_EXITCODE(1, 0) : status;
}
