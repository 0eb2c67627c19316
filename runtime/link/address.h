/* How to reach a coordinator. */
#ifndef RP_ADDRESS_H
#define RP_ADDRESS_H

#include <jansson.h>
#include <netinet/in.h>

#include "link/channel.h"

#define RP_HOSTS_MAX 8

typedef struct {
    rp_key key;
    char local[64]; /* the socket for ranks on the coordinator's node */
    int port;       /* 0 while it does not listen on the network */
    size_t host_count;
    char hosts[RP_HOSTS_MAX][INET6_ADDRSTRLEN];
} rp_address;

/* How one process reaches it. */
typedef struct {
    rp_address address;
    bool same_node;
} rp_route;

/* Makes a fresh key, and listens within the node. */
reprieve_status rp_address_listen_locally(rp_address *address, int *listener);

/* Listens on the named interface, or on all if it is NULL. */
reprieve_status rp_address_listen_on_network(rp_address *address, const char *interface,
                                             int *listener);

json_t *rp_address_to_json(const rp_address *address);
bool rp_address_from_json(json_t *json, rp_address *address);

/* Connects and sends `join`. NULL unless a coordinator with the same key has admitted us. */
rp_channel *rp_address_dial(const rp_address *address, bool same_node, const rp_message *join);

/* Keeps only the host that the channel has reached, if that was over the network. */
void rp_address_narrow(rp_address *address, const rp_channel *channel);

/* A socket that has begun to connect to the first host, or -1. */
int rp_address_connect(const rp_address *address);

#endif
