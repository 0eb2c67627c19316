#include "warden/pmi.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

/* In version 2 of the protocol, a command comes after six characters of length. */
#define LENGTH_FIELD 6

void rp_pmi_init(rp_pmi *pmi, int task, int slurm)
{
    pmi->requests.from = pmi->answers.to = task;
    pmi->answers.from = pmi->requests.to = slurm;
}

static struct pollfd awaited(const rp_pmi_lane *lane)
{
    return lane->length ? (struct pollfd){.fd = lane->to, .events = POLLOUT}
                        : (struct pollfd){.fd = lane->from, .events = POLLIN};
}

void rp_pmi_watch(const rp_pmi *pmi, struct pollfd watched[RP_PMI_SOCKETS])
{
    watched[0] = pmi->holds_abort ? (struct pollfd){.fd = -1} : awaited(&pmi->requests);
    watched[1] = awaited(&pmi->answers);
}

static bool take(rp_pmi_lane *lane)
{
    if (lane->length || lane->from < 0)
        return false;
    ssize_t length = recv(lane->from, lane->bytes, sizeof lane->bytes, MSG_DONTWAIT);
    if (length > 0)
        lane->length = (size_t)length;
    else if (!length || errno != EAGAIN)
        lane->from = -1;
    return length > 0;
}

static void give(rp_pmi_lane *lane)
{
    if (!lane->length)
        return;
    ssize_t sent = send(lane->to, lane->bytes + lane->sent, lane->length - lane->sent,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN)
        return;
    if (sent < 0 || (lane->sent += (size_t)sent) == lane->length)
        lane->sent = lane->length = 0;
}

static bool has_abort_at(const rp_pmi_lane *lane, size_t offset)
{
    static const char command[] = "cmd=abort";
    return lane->length >= offset + strlen(command) &&
           !memcmp(lane->bytes + offset, command, strlen(command));
}

bool rp_pmi_serve(rp_pmi *pmi)
{
    take(&pmi->answers);
    give(&pmi->answers);
    /* Not the other way: slurmstepd would spin on the end of the stream, and log each turn. */
    if (pmi->answers.from < 0 && pmi->answers.to >= 0) {
        shutdown(pmi->answers.to, SHUT_WR);
        pmi->answers.to = -1;
    }
    /* A client awaits the answer to each request, so a read begins with a command. */
    rp_pmi_lane *requests = &pmi->requests;
    bool aborts =
        take(requests) && (has_abort_at(requests, 0) || has_abort_at(requests, LENGTH_FIELD));
    pmi->holds_abort |= aborts;
    if (!pmi->holds_abort)
        give(requests);
    return aborts;
}

void rp_pmi_release(rp_pmi *pmi)
{
    pmi->holds_abort = false;
    give(&pmi->requests);
}
