#include "collective.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define RANKS_MAX 64
#define JOIN_SECONDS 60
#define VALUES_SIZE (2 * sizeof(uint64_t))

static int peers[RANKS_MAX];
static uint32_t peer_count;
static bool is_root;

static bool accept_all(const struct sockaddr_un *address, uint32_t count)
{
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct timeval patience = {.tv_sec = JOIN_SECONDS};
    bool ok = count <= RANKS_MAX &&
              !setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) &&
              !bind(listener, (const struct sockaddr *)address, sizeof *address) &&
              !listen(listener, RANKS_MAX);
    for (; ok && peer_count < count; peer_count++) {
        peers[peer_count] = (int)TEMP_FAILURE_RETRY(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
        ok = peers[peer_count] >= 0;
        setsockopt(peers[peer_count], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0},
                   sizeof patience);
    }
    close(listener);
    return ok;
}

bool collective_join(uint64_t group, uint32_t rank, uint32_t ranks)
{
    if (peer_count || ranks == 1)
        return true;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "test-collective-%" PRIx64, group);
    is_root = rank == 0;
    if (is_root)
        return accept_all(&address, ranks - 1);

    peers[peer_count++] = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    for (int tries = 0; tries < JOIN_SECONDS * 1000; tries++) {
        if (!connect(peers[0], (struct sockaddr *)&address, sizeof address))
            return true;
        usleep(1000);
    }
    return false;
}

static bool give(int peer, const uint64_t *values)
{
    return TEMP_FAILURE_RETRY(send(peer, values, VALUES_SIZE, MSG_NOSIGNAL)) == VALUES_SIZE;
}

static bool take(int peer, uint64_t *values)
{
    return TEMP_FAILURE_RETRY(recv(peer, values, VALUES_SIZE, 0)) == VALUES_SIZE;
}

bool collective_sum(uint64_t values[2])
{
    if (!is_root)
        return !peer_count || (give(peers[0], values) && take(peers[0], values));
    for (uint32_t i = 0; i < peer_count; i++) {
        uint64_t theirs[2];
        if (!take(peers[i], theirs))
            return false;
        values[0] += theirs[0];
        values[1] += theirs[1];
    }
    for (uint32_t i = 0; i < peer_count; i++)
        if (!give(peers[i], values))
            return false;
    return true;
}
