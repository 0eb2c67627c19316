#include "link/address.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/text.h"
#include "link/uninherited.h"

/* An address may be stale or unroutable from here, and the caller will try again. */
#define CONNECT_MS (2 * RP_SECOND_MS)
/* Hanging up after the JOIN would end the run, so a busy coordinator gets longer. */
#define ADMISSION_MS RP_MINUTE_MS

reprieve_status rp_address_listen_locally(rp_address *address, int *listener)
{
    *address = (rp_address){0};
    uint64_t unique;
    randombytes_buf(&address->key, sizeof address->key);
    randombytes_buf(&unique, sizeof unique);
    RP_FORMAT(address->local, "reprieve-link-%016" PRIx64, unique);
    *listener = rp_uninherited(rp_local_listen(address->local, SOCK_STREAM));
    return *listener < 0 ? rp_fail_errno("cannot listen for the other ranks") : REPRIEVE_OK;
}

static bool is_usable(const struct ifaddrs *entry, int family, const char *interface)
{
    if (!entry->ifa_addr || entry->ifa_addr->sa_family != family || !(entry->ifa_flags & IFF_UP))
        return false;
    if (family == AF_INET6 &&
        IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr))
        return false;
    return interface ? !strcmp(entry->ifa_name, interface) : !(entry->ifa_flags & IFF_LOOPBACK);
}

static void collect_hosts(rp_address *address, const struct ifaddrs *entry, int family,
                          const char *interface)
{
    size_t most = interface ? 1 : RP_HOSTS_MAX;
    for (; entry && address->host_count < most; entry = entry->ifa_next)
        if (is_usable(entry, family, interface) &&
            !getnameinfo(entry->ifa_addr, sizeof(struct sockaddr_storage),
                         address->hosts[address->host_count], INET6_ADDRSTRLEN, NULL, 0,
                         NI_NUMERICHOST))
            address->host_count++;
}

/* A socket that is bound or, given a port, connecting. */
static int open_tcp(const char *host, int port)
{
    char service[12];
    RP_FORMAT(service, "%d", port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    if (getaddrinfo(host, service, &hints, &found))
        return -1;
    int fd =
        rp_uninherited(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd >= 0 && (port ? connect(fd, found->ai_addr, found->ai_addrlen) && errno != EINPROGRESS
                         : bind(fd, found->ai_addr, found->ai_addrlen))) {
        rp_uninherited_close(fd);
        fd = -1;
    }
    freeaddrinfo(found);
    return fd;
}

reprieve_status rp_address_listen_on_network(rp_address *address, const char *interface,
                                             int *listener)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces))
        return rp_fail_errno("cannot list the network interfaces");
    collect_hosts(address, interfaces, AF_INET, interface);
    const char *any = address->host_count ? "0.0.0.0" : "::";
    if (!address->host_count)
        collect_hosts(address, interfaces, AF_INET6, interface);
    freeifaddrs(interfaces);
    if (!address->host_count)
        return rp_fail(REPRIEVE_ERR_SETTING,
                       "interface=%s: rank 0's node has no such interface with an address; name "
                       "one that `ip address` shows there",
                       interface ? interface : "auto");

    struct sockaddr_in6 bound = {0}; /* its port is where IPv4 has it too */
    *listener = open_tcp(interface ? address->hosts[0] : any, 0);
    if (*listener < 0 || listen(*listener, SOMAXCONN) ||
        getsockname(*listener, (struct sockaddr *)&bound, &(socklen_t){sizeof bound})) {
        rp_uninherited_close(*listener);
        return rp_fail_errno("cannot listen for ranks on other nodes");
    }
    address->port = ntohs(bound.sin6_port);
    return REPRIEVE_OK;
}

json_t *rp_address_to_json(const rp_address *address)
{
    char key[2 * sizeof address->key + 1];
    sodium_bin2hex(key, sizeof key, address->key.bytes, sizeof address->key);
    json_t *hosts = json_array();
    for (size_t i = 0; i < address->host_count; i++)
        json_array_append_new(hosts, json_string(address->hosts[i]));
    return json_pack("{sssssiso}", "key", key, "local", address->local, "port", address->port,
                     "hosts", hosts);
}

bool rp_address_from_json(json_t *json, rp_address *address)
{
    *address = (rp_address){0};
    const char *key;
    const char *local;
    json_t *hosts;
    if (json_unpack(json, "{sssssiso}", "key", &key, "local", &local, "port", &address->port,
                    "hosts", &hosts))
        return false;
    for (const char *host; address->host_count < RP_HOSTS_MAX &&
                           (host = json_string_value(json_array_get(hosts, address->host_count)));
         address->host_count++)
        RP_COPY(address->hosts[address->host_count], host);
    return RP_COPY(address->local, local) &&
           !sodium_hex2bin(address->key.bytes, sizeof address->key, key, strlen(key), NULL, NULL,
                           NULL);
}

static bool await_socket(int socket, short events, int64_t deadline_ms)
{
    for (int64_t left_ms; (left_ms = deadline_ms - rp_now_ms()) > 0;)
        if (poll(&(struct pollfd){.fd = socket, .events = events}, 1, (int)left_ms) > 0)
            return true;
    return false;
}

static bool is_admitted(rp_channel *channel, const rp_message *join)
{
    int socket = rp_channel_socket(channel);
    rp_message answer;
    int64_t deadline_ms = rp_now_ms() + CONNECT_MS;
    while (!rp_channel_is_ready(channel))
        if (!await_socket(socket, POLLIN, deadline_ms) || rp_channel_receive(channel, &answer))
            return false;

    rp_channel_send(channel, join);
    deadline_ms = rp_now_ms() + ADMISSION_MS;
    int got = 0;
    while (!got && await_socket(socket, POLLIN, deadline_ms))
        got = rp_channel_receive(channel, &answer);
    return got > 0 && answer.kind == RP_ADMITTED;
}

static rp_channel *join_through(int socket, const rp_key *key, const rp_message *join)
{
    if (socket < 0 || !await_socket(socket, POLLOUT, rp_now_ms() + CONNECT_MS)) {
        rp_uninherited_close(socket);
        return NULL;
    }
    rp_channel *channel = rp_channel_new(socket, key, false);
    if (channel && is_admitted(channel, join))
        return channel;
    rp_channel_free(channel);
    return NULL;
}

rp_channel *rp_address_dial(const rp_address *address, bool same_node, const rp_message *join)
{
    if (same_node)
        return join_through(rp_local_connect(address->local, SOCK_STREAM), &address->key, join);
    rp_channel *channel = NULL;
    for (size_t i = 0; !channel && address->port && i < address->host_count; i++)
        channel = join_through(open_tcp(address->hosts[i], address->port), &address->key, join);
    return channel;
}

void rp_address_narrow(rp_address *address, const rp_channel *channel)
{
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    if (!getpeername(rp_channel_socket(channel), (struct sockaddr *)&peer, &size) &&
        peer.ss_family != AF_UNIX &&
        !getnameinfo((struct sockaddr *)&peer, size, address->hosts[0], INET6_ADDRSTRLEN, NULL, 0,
                     NI_NUMERICHOST))
        address->host_count = 1;
}

int rp_address_connect(const rp_address *address)
{
    return open_tcp(address->hosts[0], address->port);
}
