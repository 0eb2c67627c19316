/* Making, copying and freeing handles. */
#include <inttypes.h>
#include <jansson.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "base/job.h"
#include "base/text.h"
#include "lease/client.h"
#include "lease/signpost.h"
#include "settings/quantity.h"

#define DEFAULT_TIMEOUT_MS (30 * RP_SECOND_MS)
#define SHORTEST_TIMEOUT_MS 100
#define LONGEST_TIMEOUT_MS (7 * RP_DAY_MS)
#define EXPORT_FORMAT 1
#define ENVELOPE_SIZE (crypto_secretbox_KEYBYTES + crypto_secretbox_MACBYTES)

static atomic_uint forks;

static void count_fork(void)
{
    forks++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

static void name_holder(rp_client *client)
{
    rp_job job = rp_job_from_environment();
    RP_FORMAT(client->holder, "pid %d on %s", getpid(), job.node);
    rp_signpost signpost;
    if (rp_signpost_find(&signpost))
        RP_APPEND(client->holder, ", rank %u", signpost.rank);
    if (job.array_task != RP_NONE)
        RP_APPEND(client->holder, ", job %" PRId64 "_%" PRId64, job.array_id, job.array_task);
    else if (job.id != RP_NONE)
        RP_APPEND(client->holder, ", job %" PRId64, job.id);
}

/* In a child the parent's client is left alone: its locks may be held, and its sockets are shut. */
rp_client *rp_client_of(reprieve_semaphore *semaphore)
{
    rp_client *present = semaphore ? semaphore->client : NULL;
    if (!semaphore || (present && present->forks == forks))
        return present;
    rp_client *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    uint64_t first_id;
    randombytes_buf(&first_id, sizeof first_id);
    *made = (rp_client){.semaphore = semaphore,
                        .forks = forks,
                        .last_id = first_id,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .quit = PTHREAD_COND_INITIALIZER};
    name_holder(made);
    if (atomic_compare_exchange_strong(&semaphore->client, &present, made))
        return made;
    free(made);
    return present;
}

void reprieve_semaphore_free(reprieve_semaphore *semaphore)
{
    if (!semaphore)
        return;
    rp_client *client = semaphore->client;
    if (client && client->forks == forks) {
        rp_renewer_stop(client);
        /* Once the table has failed to answer, the rest are left to expire. */
        while (client->tickets && !reprieve_semaphore_release(semaphore, client->tickets->token))
            continue;
        rp_ticket *ticket, *next_ticket;
        DL_FOREACH_SAFE(client->tickets, ticket, next_ticket)
            free(ticket);
        rp_line *line, *next_line;
        LL_FOREACH_SAFE(client->idle_lines, line, next_line)
            semaphore->lines->hang_up(line);
        free(client);
    }
    rp_signpost_count_handles(-(semaphore->lines == &rp_run_line));
    sodium_memzero(semaphore, sizeof *semaphore);
    free(semaphore);
}

static bool is_plain_text(const char *text)
{
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            return false;
    json_t *string = json_string(text);
    bool is_utf8 = string;
    json_decref(string);
    return is_utf8;
}

static reprieve_status take_name(reprieve_semaphore *semaphore, const char *name)
{
    if (!name) {
        uint64_t unique[2];
        randombytes_buf(unique, sizeof unique);
        RP_FORMAT(semaphore->name, "semaphore-%016" PRIx64 "%016" PRIx64, unique[0], unique[1]);
    } else if (!*name || !RP_COPY(semaphore->name, name) || !is_plain_text(name)) {
        return rp_fail(REPRIEVE_ERR_USAGE,
                       "a semaphore's name is 1 to %d bytes of UTF-8, with no control characters",
                       RP_LEASE_NAME_MAX);
    } else if (strstr(name, "://") && strchr(name, '@')) {
        return rp_fail(REPRIEVE_ERR_USAGE, "the semaphore's name looks like a URL with a password, "
                                           "and names are logged; give it as the URL");
    }
    return REPRIEVE_OK;
}

static reprieve_status make(reprieve_semaphore **made, const char *name, uint32_t limit,
                            const char *url, int64_t timeout_ms)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    if (!limit || limit > INT32_MAX)
        return rp_fail(REPRIEVE_ERR_USAGE, "a semaphore has from 1 to %d leases", INT32_MAX);
    if (timeout_ms < SHORTEST_TIMEOUT_MS || timeout_ms > LONGEST_TIMEOUT_MS)
        return rp_fail(REPRIEVE_ERR_USAGE, "a lease's timeout is from 100ms to 7 days");
    reprieve_semaphore *semaphore = calloc(1, sizeof *semaphore);
    if (!semaphore)
        return rp_fail_memory();
    reprieve_status status = take_name(semaphore, name);
    if (status || (status = rp_place_parse(&semaphore->place, url))) {
        reprieve_semaphore_free(semaphore);
        return status;
    }
    semaphore->limit = limit;
    semaphore->timeout_ms = timeout_ms;
    semaphore->lines = semaphore->place.kind == RP_IN_RUN ? &rp_run_line : &rp_redis_line;
    rp_signpost_count_handles(semaphore->lines == &rp_run_line);
    *made = semaphore;
    return REPRIEVE_OK;
}

static reprieve_status prepare(reprieve_semaphore **semaphore)
{
    if (!semaphore)
        return rp_fail(REPRIEVE_ERR_USAGE, "give a place for the semaphore");
    *semaphore = NULL;
    return sodium_init() < 0 ? rp_fail(REPRIEVE_ERR_SYSTEM, "cannot initialise libsodium")
                             : REPRIEVE_OK;
}

reprieve_status reprieve_semaphore_open(reprieve_semaphore **semaphore, const char *name,
                                        uint32_t max_leases, const char *url,
                                        int64_t lease_timeout_ms)
{
    reprieve_status status = prepare(semaphore);
    if (status || (status = make(semaphore, name, max_leases, url,
                                 lease_timeout_ms ? lease_timeout_ms : DEFAULT_TIMEOUT_MS)))
        return status;
    /* Data sets, which hold handles, are built before the run opens. */
    if ((*semaphore)->place.kind == RP_IN_RUN && !rp_signpost_find(&(rp_signpost){0}))
        return REPRIEVE_OK;
    if ((status = reprieve_semaphore_held(*semaphore, NULL))) {
        reprieve_semaphore_free(*semaphore);
        *semaphore = NULL;
    }
    return status;
}

reprieve_status rp_semaphore_look_up(reprieve_semaphore **semaphore, const char *name,
                                     const char *url)
{
    reprieve_status status = prepare(semaphore);
    if (!status && !(status = make(semaphore, name, 1, url, SHORTEST_TIMEOUT_MS)))
        (*semaphore)->limit = 0;
    return status;
}

/* The key travels with the box. That keeps a password from being printed, and detects damage. */
static const uint8_t nonce[crypto_secretbox_NONCEBYTES];

reprieve_status reprieve_semaphore_export(const reprieve_semaphore *semaphore, void **bytes,
                                          size_t *size)
{
    if (!semaphore || !bytes || !size)
        return rp_fail(REPRIEVE_ERR_USAGE, "export: give a semaphore, and places for the result");
    json_t *fields = json_pack("[isIoII]", EXPORT_FORMAT, semaphore->name,
                               (json_int_t)semaphore->limit, json_string(semaphore->place.url),
                               (json_int_t)semaphore->timeout_ms, (json_int_t)semaphore->seen);
    if (!fields)
        return rp_fail(REPRIEVE_ERR_USAGE, "export: the URL is not UTF-8; use %% escapes in it");
    char *plain = json_dumps(fields, JSON_COMPACT);
    json_decref(fields);
    *size = ENVELOPE_SIZE + (plain ? strlen(plain) : 0);
    uint8_t *key = *bytes = plain ? malloc(*size) : NULL;
    if (key) {
        crypto_secretbox_keygen(key);
        crypto_secretbox_easy(key + crypto_secretbox_KEYBYTES, (uint8_t *)plain, strlen(plain),
                              nonce, key);
    }
    free(plain);
    return key ? REPRIEVE_OK : rp_fail_memory();
}

static json_t *unseal(const uint8_t *bytes, size_t size)
{
    char plain[8 * RP_URL_MAX];
    if (!bytes || size < ENVELOPE_SIZE || size > sizeof plain ||
        crypto_secretbox_open_easy((uint8_t *)plain, bytes + crypto_secretbox_KEYBYTES,
                                   size - crypto_secretbox_KEYBYTES, nonce, bytes))
        return NULL;
    return json_loadb(plain, size - ENVELOPE_SIZE, 0, NULL);
}

reprieve_status reprieve_semaphore_import(reprieve_semaphore **semaphore, const void *bytes,
                                          size_t size)
{
    reprieve_status status = prepare(semaphore);
    if (status)
        return status;
    json_t *fields = unseal(bytes, size);
    int format, limit;
    const char *name, *url;
    json_int_t timeout_ms, seen;
    if (json_unpack(fields, "[isisII]", &format, &name, &limit, &url, &timeout_ms, &seen) ||
        format != EXPORT_FORMAT)
        status = rp_fail(REPRIEVE_ERR_DAMAGED,
                         "this is no semaphore's handle, or one from another release");
    else if (!(status = make(semaphore, name, limit, url, timeout_ms)))
        (*semaphore)->seen = seen;
    json_decref(fields);
    return status;
}

const char *reprieve_semaphore_name(const reprieve_semaphore *semaphore)
{
    return semaphore ? semaphore->name : "";
}

const char *reprieve_semaphore_place(const reprieve_semaphore *semaphore)
{
    return semaphore ? semaphore->place.shown : "";
}

uint32_t reprieve_semaphore_limit(const reprieve_semaphore *semaphore)
{
    return semaphore ? semaphore->limit : 0;
}

reprieve_status reprieve_parse_duration(const char *text, int64_t *ms)
{
    if (text && ms && rp_parse_duration(text, ms))
        return REPRIEVE_OK;
    return rp_fail(REPRIEVE_ERR_USAGE, "not a duration: \"%.40s\"; give one such as 25ms or 5m",
                   text ? text : "");
}
