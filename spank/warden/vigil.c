/* Ranks that fall silent, and those that a failed run leaves behind. */
#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "link/pulse.h"
#include "warden/state.h"

/* The coordinator knows a silent rank's last step, and so speaks first. This also covers the two
 * seconds for which a suspension stops the task and not us. */
#define DEFERENCE_MS (3 * RP_SECOND_MS)
#define TICK_MAX_MS (5 * RP_SECOND_MS)
#define STUCK_GRACE_MS (30 * RP_SECOND_MS)

static bool is_off(const rp_warden *warden)
{
    return !rp_silence_patience_ms(&warden->policy.known.settings);
}

static int64_t patience_ms(const rp_warden *warden)
{
    return is_off(warden) ? RP_AUTO_SILENCE_MS
                          : rp_silence_patience_ms(&warden->policy.known.settings);
}

void rp_vigil_note_failure(rp_warden *warden, const rp_peer *peer)
{
    rp_vigil *vigil = &warden->vigil;
    if (vigil->survivor_count < RP_PEERS_MAX)
        vigil->survivors[vigil->survivor_count++] = (rp_survivor){peer->pid, peer->rank, 0, true};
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

/* A program that has closed the run may have more to do, but with its peers gone it is as likely to
 * hang in their last collective. */
static int64_t grace_ms(const rp_warden *warden, const rp_survivor *survivor)
{
    if (survivor->is_in_run)
        return MIN(patience_ms(warden), STUCK_GRACE_MS);
    bool is_spared = is_off(warden) || warden->policy.run_size == 1;
    return is_spared ? RP_NEVER : MAX(patience_ms(warden), STUCK_GRACE_MS);
}

/* False once there is no more to wait for. */
static bool await_exit(rp_warden *warden, rp_survivor *survivor, int64_t elapsed_ms)
{
    int64_t limit_ms = grace_ms(warden, survivor);
    if (limit_ms == RP_NEVER || !rp_descends_from(survivor->pid, getpid()))
        return false;
    survivor->waited_ms += elapsed_ms;
    /* Not before the requeue, or the script would go on to its next line. */
    if (survivor->waited_ms < limit_ms || rp_policy_is_busy(&warden->policy, rp_now_ms()))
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
    peer->silent_ms = unread ? peer->silent_ms + elapsed_ms : 0;
    if (!unread) {
        rp_wire_send(peer->socket, &(rp_wire_message){.verb = RP_WIRE_PING});
    } else if (peer->silent_ms - DEFERENCE_MS >= patience_ms(warden)) {
        rp_voice_silence(warden, peer->rank, patience_ms(warden));
        rp_peers_give_up(warden, peer);
    }
}

int64_t rp_vigil_serve(rp_warden *warden, int64_t now_ms)
{
    rp_vigil *vigil = &warden->vigil;
    bool listens = warden->policy.ranks && !is_off(warden);
    int64_t tick_ms = MIN(patience_ms(warden) / 8, TICK_MAX_MS);
    if (!listens && !vigil->survivor_count)
        return RP_NEVER;
    if (now_ms < vigil->ticked_ms + tick_ms)
        return vigil->ticked_ms + tick_ms;
    /* However late it is, a tick counts as one: we may have been suspended too. */
    vigil->ticked_ms = now_ms;
    for (size_t i = vigil->survivor_count; i-- > 0;)
        if (!await_exit(warden, &vigil->survivors[i], tick_ms))
            vigil->survivors[i] = vigil->survivors[--vigil->survivor_count];
    for (size_t i = 0; listens && i < warden->peer_count; i++)
        if (warden->peers[i].kind == RP_PEER_RANK && warden->peers[i].rank != RP_NONE)
            listen_to(warden, &warden->peers[i], tick_ms);
    return now_ms + tick_ms;
}

/* srun reports a death by signal before any exit code, and otherwise the highest code. */
int rp_vigil_status(const rp_warden *warden, int status)
{
    return warden->vigil.has_killed && rp_died_of(status, SIGKILL) ? W_EXITCODE(1, 0) : status;
}
