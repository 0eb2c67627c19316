/* Sockets within a node. They are abstract, so they need no shared /tmp and leave no file behind.
 * All are non-blocking and closed on exec. */
#ifndef RP_SOCKET_H
#define RP_SOCKET_H

#include <stdbool.h>
#include <sys/socket.h>

/* Each gives a descriptor, or -1 and errno. */
int rp_local_listen(const char *name, int type);
int rp_local_connect(const char *name, int type);

/* Whether the other end belongs to our user. Gives its process id too, unless `pid` is NULL. */
bool rp_local_peer_is_us(int socket, pid_t *pid);

#endif
