/* Where a semaphore lives, from a URL. No error repeats any of the URL, which may hold a password.
 */
#ifndef RP_LEASE_PLACE_H
#define RP_LEASE_PLACE_H

#include "base/error.h"

#define RP_URL_MAX 2048
#define RP_URL_VARIABLE "REPRIEVE_LEASE_URL"
#define RP_PASSWORD_VARIABLE "REPRIEVE_LEASE_PASSWORD"

typedef struct {
    char url[RP_URL_MAX]; /* as given */
    char shown[300];      /* for messages */
    enum {
        RP_IN_RUN,
        RP_AT_HOST,
        RP_AT_SOCKET
    } kind;
    char address[256]; /* the host, or the socket's path */
    int port;
    int64_t database;
    char user[RP_URL_MAX];
    char password[RP_URL_MAX]; /* from the URL, else from the environment */
} rp_place;

/* Takes NULL, for the environment's URL or else the run. */
reprieve_status rp_place_parse(rp_place *place, const char *url);

#endif
