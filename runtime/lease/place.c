#include "lease/place.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#include "base/text.h"
#include "settings/typed.h"

#define REDIS_PORT 6379
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static reprieve_status refuse(const char *why)
{
    return rp_fail(REPRIEVE_ERR_SETTING,
                   "cannot use the semaphore's URL: %s; give "
                   "redis://[[user]:password@]host[:port][/database], unix:///path, or run",
                   why);
}

/* A % that starts no escape stands for itself. */
static void unescape(char *to, const char *from)
{
    for (; *from; from++, to++) {
        bool escape = from[0] == '%' && isxdigit((unsigned char)from[1]) &&
                      isxdigit((unsigned char)from[2]) && strncmp(from, "%00", 3) != 0;
        *to = escape ? (char)strtol((char[]){from[1], from[2], '\0'}, NULL, 16) : *from;
        from += escape ? 2 : 0;
    }
    *to = '\0';
}

/* Ends `text` at the first `mark`, and gives what follows, or NULL. */
static char *cut(char *text, char mark)
{
    char *at = strchr(text, mark);
    if (at)
        *at++ = '\0';
    return at;
}

/* They reach to the last @, so a password needs no escapes. One word alone is the password. */
static char *take_credentials(rp_place *place, char *rest)
{
    char *end = *rest == '/' && place->kind == RP_AT_SOCKET ? NULL : strrchr(rest, '@');
    if (!end)
        return rest;
    *end = '\0';
    char *password = cut(rest, ':');
    unescape(place->user, password ? rest : "");
    unescape(place->password, password ? password : rest);
    return end + 1;
}

static reprieve_status take_host(rp_place *place, char *host)
{
    char *database = cut(host, '/');
    bool bracketed = *host == '[';
    char *tail = bracketed ? cut(++host, ']') : host;
    char *port = tail ? cut(tail, ':') : NULL;
    if (!tail || (bracketed && *tail) || !*host || !RP_COPY(place->address, host) ||
        host[strspn(host, bracketed ? HOST_LETTERS ":%" : HOST_LETTERS)])
        return refuse("it names no host");
    int64_t number = REDIS_PORT;
    if (port && (!rp_parse_count(port, &number) || !number || number > UINT16_MAX))
        return refuse("its port is not a number from 1 to 65535");
    place->port = (int)number;
    if (database && *database && !rp_parse_count(database, &place->database))
        return refuse("its database is not a number");
    RP_FORMAT(place->shown, bracketed ? "redis://[%s]:%d" : "redis://%s:%d", host, place->port);
    if (place->database)
        RP_APPEND(place->shown, "/%" PRId64, place->database);
    return REPRIEVE_OK;
}

static reprieve_status take_path(rp_place *place, const char *path)
{
    if (*path != '/' || strchr(path, '?') ||
        strlen(path) >= sizeof((struct sockaddr_un){0}).sun_path)
        return refuse("its path is not a short, absolute one");
    RP_COPY(place->address, path);
    RP_FORMAT(place->shown, "unix://%s", path);
    return REPRIEVE_OK;
}

static reprieve_status take_server(rp_place *place, char *scheme)
{
    char *rest = cut(scheme, ':');
    if (!strcasecmp(scheme, "rediss") || !strcasecmp(scheme, "valkeys"))
        return refuse("TLS is not supported, except through a tunnel such as stunnel");
    place->kind = strcasecmp(scheme, "unix") ? RP_AT_HOST : RP_AT_SOCKET;
    bool is_redis = !strcasecmp(scheme, "redis") || !strcasecmp(scheme, "valkey");
    if (!rest || strncmp(rest, "//", 2) != 0 || (place->kind == RP_AT_HOST && !is_redis))
        return refuse("it does not begin with redis://");
    if (strstr(rest, "?password=") || strstr(rest, "&password="))
        return refuse("the password belongs before the host, or in " RP_PASSWORD_VARIABLE);
    rest = take_credentials(place, rest + 2);
    const char *password = getenv(RP_PASSWORD_VARIABLE);
    if (!*place->password && password && !RP_COPY(place->password, password))
        return rp_fail(REPRIEVE_ERR_SETTING, RP_PASSWORD_VARIABLE " is too long");
    return place->kind == RP_AT_HOST ? take_host(place, rest) : take_path(place, rest);
}

reprieve_status rp_place_parse(rp_place *place, const char *url)
{
    *place = (rp_place){.shown = "the run"};
    if (!url && !(url = getenv(RP_URL_VARIABLE)))
        url = "run";
    rp_span bare = rp_trim(rp_span_of(url));
    if (bare.length >= sizeof place->url)
        return refuse("it is too long");
    memcpy(place->url, bare.start, bare.length);
    /* It comes from a variable that was never set. The run would not hold back other jobs. */
    if (!*place->url)
        return refuse("it is empty");
    char pieces[RP_URL_MAX];
    RP_COPY(pieces, place->url);
    return strcmp(pieces, "run") ? take_server(place, pieces) : REPRIEVE_OK;
}
