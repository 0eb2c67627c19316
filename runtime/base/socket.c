#include "base/socket.h"

#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

static int open_local(const char *name, int type, bool listening)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    rp_format(address.sun_path + 1, sizeof address.sun_path - 1, "%s", name);
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);

    int fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (listening ? bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN)
                  : connect(fd, (struct sockaddr *)&address, length)) {
        int number = errno;
        close(fd);
        errno = number;
        return -1;
    }
    return fd;
}

int rp_local_listen(const char *name, int type)
{
    return open_local(name, type, true);
}

int rp_local_connect(const char *name, int type)
{
    return open_local(name, type, false);
}

bool rp_local_peer_is_us(int socket, pid_t *pid)
{
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length))
        return false;
    if (pid)
        *pid = peer.pid;
    return peer.uid == geteuid();
}
