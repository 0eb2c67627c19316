#include "run/rendezvous.h"

#include <dirent.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "coordinator/coordinator.h"
#include "journal/journal.h"
#include "settings/quantity.h"
#include "store/files.h"
#include "store/owner.h"

#define KNOCK "knock"
#define RETRY_MIN_MS 2
#define RETRY_MAX_MS 250

typedef struct {
    char text[17];
} digest;

static digest digest_of(const char *text)
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const uint8_t *)text, strlen(text), NULL, 0);
    digest result;
    sodium_bin2hex(result.text, sizeof result.text, hash, sizeof result.text / 2);
    return result;
}

/* The launch's identity is part of the name, so one launch never reads another's files. */
static void path_of(char path[PATH_MAX], const rp_launch *launch, uint64_t epoch, const char *what)
{
    rp_epoch_path(path, launch->directory, epoch);
    rp_append(path, PATH_MAX, "/%s-%s", what, digest_of(launch->identity).text);
}

/* Takes over `content`, and keeps this thread's error. */
static bool put(const rp_launch *launch, uint64_t epoch, const char *what, json_t *content)
{
    char path[PATH_MAX];
    char draft[PATH_MAX];
    path_of(path, launch, epoch, what);
    RP_FORMAT(draft, "%s.XXXXXX", path);
    int file = mkostemp(draft, O_CLOEXEC);
    char *text = json_dumps(content, JSON_ENCODE_ANY); /* json_dumpfd() misses some failures */
    bool whole = file >= 0 && text && rp_write_at(file, text, strlen(text), 0);
    free(text);
    json_decref(content);
    return file >= 0 && !close(file) && whole && !rename(draft, path);
}

static json_t *get(const rp_launch *launch, uint64_t epoch, const char *what)
{
    /* Opening the folder makes an NFS client forget that the file was missing. */
    char path[PATH_MAX];
    rp_epoch_path(path, launch->directory, epoch);
    DIR *folder = opendir(path);
    if (folder)
        closedir(folder);
    path_of(path, launch, epoch, what);
    return json_load_file(path, JSON_DECODE_ANY, NULL);
}

static bool exists(const rp_launch *launch, uint64_t epoch, const char *what)
{
    json_t *content = get(launch, epoch, what);
    bool found = content;
    json_decref(content);
    return found;
}

reprieve_status rp_rendezvous_publish(const rp_launch *launch, uint64_t epoch,
                                      const rp_address *address)
{
    if (launch->ranks == 1)
        return REPRIEVE_OK;
    json_t *content = rp_address_to_json(address);
    json_object_set_new(content, "place", json_string(digest_of(launch->place).text));
    return put(launch, epoch, "address", content)
               ? REPRIEVE_OK
               : rp_fail_errno("cannot leave rank 0's address in \"%s\"", launch->directory);
}

bool rp_rendezvous_has_knock(const rp_launch *launch, uint64_t epoch)
{
    return exists(launch, epoch, KNOCK);
}

void rp_rendezvous_refuse(const rp_launch *launch)
{
    if (launch->ranks > 1)
        put(launch, rp_epoch_newest(launch->directory), "refusal", rp_json_text(rp_error()));
}

static reprieve_status check_refusal(const rp_launch *launch, uint64_t epoch)
{
    json_t *refusal = get(launch, epoch, "refusal");
    const char *text = json_string_value(refusal);
    reprieve_status status = text ? rp_fail(REPRIEVE_ERR_OWNED, "%s", text) : REPRIEVE_OK;
    json_decref(refusal);
    return status;
}

/* `tried` is set if there was an address to try. */
static rp_channel *try_address(const rp_launch *launch, uint64_t epoch, const rp_message *join,
                               rp_route *route, bool *tried)
{
    json_t *content = get(launch, epoch, "address");
    const char *place = json_string_value(json_object_get(content, "place"));
    rp_channel *channel = NULL;
    *tried = place && rp_address_from_json(content, &route->address);
    if (*tried) {
        route->same_node = !strcmp(place, digest_of(launch->place).text);
        if (!route->same_node && !route->address.port && !exists(launch, epoch, KNOCK))
            put(launch, epoch, KNOCK, json_true());
        channel = rp_address_dial(&route->address, route->same_node, join);
    }
    if (channel)
        rp_address_narrow(&route->address, channel);
    json_decref(content);
    return channel;
}

reprieve_status rp_rendezvous_join(const rp_launch *launch, const rp_message *join,
                                   bool (*give_up)(void), rp_channel **channel, rp_route *route,
                                   uint64_t *epoch)
{
    int64_t patience_ms = rp_join_patience_ms(&launch->settings);
    bool tried = false;
    bool owes_warning = launch->rank == 1;
    int64_t pause_ms = RETRY_MIN_MS;
    for (int64_t deadline_ms = rp_now_ms() + patience_ms; rp_now_ms() < deadline_ms;) {
        *epoch = rp_epoch_newest(launch->directory);
        if (*epoch && rp_epoch_is_held(launch->directory, *epoch)) {
            if ((*channel = try_address(launch, *epoch, join, route, &tried)))
                return REPRIEVE_OK;
            reprieve_status status = check_refusal(launch, *epoch);
            if (status)
                return status;
        }
        if (give_up())
            return REPRIEVE_STOPPED;
        if (owes_warning && deadline_ms - rp_now_ms() < patience_ms - RP_JOIN_WARNING_MS) {
            owes_warning = false;
            rp_log("still waiting for rank 0 of %u; " RP_JOIN_ADVICE, launch->ranks);
        }
        int64_t due_ms = rp_now_ms() + pause_ms;
        usleep(pause_ms * 1000);
        deadline_ms = rp_put_off(deadline_ms, due_ms);
        pause_ms = MIN(pause_ms * 3 / 2, RETRY_MAX_MS);
    }
    rp_quantity patience = rp_show_duration(patience_ms);
    if (tried)
        return rp_fail(REPRIEVE_ERR_PEER,
                       "rank %u could not reach rank 0 within %s; see rank 0's output, or set "
                       "interface to a network that all nodes share",
                       launch->rank, patience.text);
    return rp_fail(REPRIEVE_ERR_PEER,
                   "rank 0 of %u did not open the run within %s; " RP_JOIN_ADVICE
                   " (this is \"%s\")",
                   launch->ranks, patience.text, launch->directory);
}
