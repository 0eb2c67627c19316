/* A line to Redis or Valkey. hiredis connects, formats and parses; its own writes would raise
 * SIGPIPE in the host program. */
#include <fcntl.h>
#include <hiredis.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "lease/line.h"
#include "lease/script.h"
#include "link/uninherited.h"

#define DIAL_MS (5 * RP_SECOND_MS)
#define ANSWER_NUMBERS 7
/* For holders to find a server that has restarted. Its uptime is rounded, which may cost one. */
#define SETTLE_SECONDS 3
#define SECOND_US 1000000

typedef struct {
    rp_line line;
    const rp_place *place;
    redisReader *reader;
    const char *name; /* of the semaphore that was asked about */
    char script[41];
    char run_id[41];      /* the server's, which is new at each start */
    long long settled_us; /* on its clock */
} redis_line;

static void put(redis_line *to, const char *format, ...)
{
    char *command = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = redisvFormatCommand(&command, format, arguments);
    va_end(arguments);
    if (size < 0 || send(to->line.socket, command, size, MSG_NOSIGNAL) != size)
        shutdown(to->line.socket, SHUT_RDWR);
    if (size >= 0)
        redisFreeCommand(command);
    to->line.is_blocked = true;
}

static reprieve_status take(redis_line *from, redisReply **reply)
{
    while (redisReaderGetReply(from->reader, (void **)reply) == REDIS_OK) {
        if (*reply) {
            from->line.is_blocked = false;
            return REPRIEVE_OK;
        }
        char bytes[4096];
        ssize_t size = recv(from->line.socket, bytes, sizeof bytes, 0);
        if (size < 0 && errno == EAGAIN)
            return REPRIEVE_WAITING;
        if (size <= 0)
            return rp_fail(RP_BROKEN, "%s has hung up", from->place->shown);
        redisReaderFeed(from->reader, bytes, size);
    }
    return rp_fail(REPRIEVE_ERR_LEASE, "%s does not speak Redis's protocol; check the port",
                   from->place->shown);
}

static reprieve_status refusal(const redis_line *from, const char *text)
{
    static const char *const passing[] = {"LOADING",  "BUSY",       "NOSCRIPT",
                                          "READONLY", "MASTERDOWN", "ERR max number of clients"};
    if (rp_starts_with(text, "NOAUTH"))
        return rp_fail(REPRIEVE_ERR_SETTING,
                       "%s wants a password; put it in " RP_PASSWORD_VARIABLE " or in the URL",
                       from->place->shown);
    reprieve_status status = REPRIEVE_ERR_LEASE;
    for (size_t i = 0; i < RP_COUNT(passing); i++)
        if (rp_starts_with(text, passing[i]))
            status = RP_BROKEN;
    return rp_fail(status, "%s refuses: %.300s", from->place->shown, text);
}

/* Copies a reply of text, or of refusal, to `text`. */
static reprieve_status await_text(redis_line *from, char *text, size_t size, bool *refused)
{
    redisReply *reply;
    reprieve_status status;
    for (int64_t deadline_ms = rp_now_ms() + DIAL_MS;
         (status = take(from, &reply)) == REPRIEVE_WAITING;) {
        int64_t left_ms = deadline_ms - rp_now_ms();
        if (left_ms <= 0)
            return rp_fail(RP_BROKEN, "%s does not answer", from->place->shown);
        poll(&(struct pollfd){.fd = from->line.socket, .events = POLLIN}, 1, (int)left_ms);
    }
    if (status)
        return status;
    rp_format(text, size, "%s", reply->str ? reply->str : "");
    *refused = reply->type == REDIS_REPLY_ERROR;
    freeReplyObject(reply);
    return REPRIEVE_OK;
}

/* A refusal is not quoted, because it may quote the password. */
static reprieve_status log_in(redis_line *to)
{
    const rp_place *place = to->place;
    if (*place->user)
        put(to, "AUTH %s %s", place->user, place->password);
    else
        put(to, "AUTH %s", place->password);
    char text[64];
    bool refused;
    reprieve_status status = await_text(to, text, sizeof text, &refused);
    if (status || !refused)
        return status;
    if (rp_starts_with(text, "ERR max number of clients"))
        return refusal(to, text);
    return rp_fail(REPRIEVE_ERR_SETTING,
                   rp_starts_with(text, "WRONGPASS")
                       ? "%s refuses the password; check it, and the user"
                       : "%s takes no password; leave it out",
                   place->shown);
}

static reprieve_status expect(redis_line *from, char *text, size_t size)
{
    char reply[RP_ERROR_MAX];
    bool refused;
    reprieve_status status = await_text(from, reply, sizeof reply, &refused);
    if (!status)
        rp_format(text, size, "%s", reply);
    return status || !refused ? status : refusal(from, reply);
}

static const char *field_of(const char *info, const char *label)
{
    const char *found = strstr(info, label);
    return found ? found + strlen(label) : "";
}

/* A user who may not ask for INFO does without this. */
static reprieve_status learn_of_start(redis_line *to)
{
    char info[4096];
    bool refused;
    put(to, "INFO server");
    reprieve_status status = await_text(to, info, sizeof info, &refused);
    if (status ||
        (refused && !rp_starts_with(info, "NOPERM") && !rp_starts_with(info, "ERR unknown")))
        return status ? status : refusal(to, info);
    (void)!sscanf(field_of(info, "\nrun_id:"), "%40[0-9a-f]", to->run_id);
    long long started_s = strtoll(field_of(info, "\nserver_time_usec:"), NULL, 10) / SECOND_US -
                          strtoll(field_of(info, "\nuptime_in_seconds:"), NULL, 10);
    to->settled_us = (started_s + SETTLE_SECONDS) * SECOND_US;
    return REPRIEVE_OK;
}

static reprieve_status prepare(redis_line *to)
{
    reprieve_status status = *to->place->password || *to->place->user ? log_in(to) : REPRIEVE_OK;
    if (status || (status = learn_of_start(to)))
        return status;
    if (to->place->database) {
        put(to, "SELECT %lld", (long long)to->place->database);
        if ((status = expect(to, (char[1]){0}, 1)))
            return status;
    }
    put(to, "SCRIPT LOAD %s", RP_LEASE_SCRIPT);
    return expect(to, to->script, sizeof to->script);
}

static reprieve_status connect_to(const rp_place *place, int *socket)
{
    struct timeval patience = {.tv_sec = DIAL_MS / RP_SECOND_MS};
    redisContext *context = place->kind == RP_AT_HOST
                                ? redisConnectWithTimeout(place->address, place->port, patience)
                                : redisConnectUnixWithTimeout(place->address, patience);
    if (!context)
        return rp_fail_memory();
    if (context->err) {
        rp_set_error("cannot reach %s: %s; check the address, and that the server is running",
                     place->shown, context->errstr);
        redisFree(context);
        return RP_BROKEN;
    }
    *socket = rp_uninherited(redisFreeKeepFd(context));
    fcntl(*socket, F_SETFD, FD_CLOEXEC);
    fcntl(*socket, F_SETFL, O_NONBLOCK);
    return REPRIEVE_OK;
}

static void hang_up(rp_line *line)
{
    redis_line *own = (redis_line *)line;
    rp_uninherited_close(line->socket);
    if (own->reader)
        redisReaderFree(own->reader);
    free(own);
}

static reprieve_status dial(const rp_place *place, rp_line **line)
{
    redis_line *own = malloc(sizeof *own);
    if (!own)
        return rp_fail_memory();
    *own = (redis_line){.line.socket = -1, .place = place, .reader = redisReaderCreate()};
    reprieve_status status = own->reader ? connect_to(place, &own->line.socket) : rp_fail_memory();
    if (status || (status = prepare(own))) {
        hang_up(&own->line);
        return status;
    }
    *line = &own->line;
    return REPRIEVE_OK;
}

static void send_request(rp_line *line, const rp_lease_request *request)
{
    redis_line *own = (redis_line *)line;
    own->name = request->name;
    put(own, "EVALSHA %s 0 %d %s %u %llu %llx %s %lld %llu %s %lld", own->script,
        (int)request->verb, request->name, request->limit, (unsigned long long)request->seen,
        (unsigned long long)request->id, request->holder, (long long)request->timeout_ms,
        (unsigned long long)request->token, own->run_id, own->settled_us);
}

static void listen_for_turn(rp_line *line, uint64_t id, int64_t recheck_ms)
{
    put((redis_line *)line, "BLPOP reprieve:wake:%llx %d.%03d", (unsigned long long)id,
        (int)(recheck_ms / RP_SECOND_MS), (int)(recheck_ms % RP_SECOND_MS));
}

static bool read_wake(const redisReply *wake, rp_lease_answer *answer)
{
    if (wake->type != REDIS_REPLY_STRING)
        return false;
    char *token;
    answer->outcome = (rp_lease_outcome)strtol(wake->str, &token, 10);
    answer->token = strtoull(token, NULL, 10);
    return true;
}

static bool read_answer(const redis_line *from, const redisReply *reply, rp_lease_answer *answer)
{
    *answer = (rp_lease_answer){.outcome = RP_LEASE_LOST};
    if (reply->type != REDIS_REPLY_ARRAY)
        return reply->type == REDIS_REPLY_NIL;
    redisReply **part = reply->element;
    if (reply->elements <= ANSWER_NUMBERS)
        return reply->elements == 2 && read_wake(part[1], answer);
    *answer = (rp_lease_answer){
        .outcome = (rp_lease_outcome)part[0]->integer,
        .seen = part[1]->integer,
        .token = part[2]->integer,
        .limit = (uint32_t)part[3]->integer,
        .held = (uint32_t)part[4]->integer,
        .waiters = (uint32_t)part[5]->integer,
        .recheck_ms = part[6]->integer,
        .report = part[ANSWER_NUMBERS]->len ? strdup(part[ANSWER_NUMBERS]->str) : NULL,
    };
    for (size_t i = ANSWER_NUMBERS + 1; i < reply->elements; i++)
        rp_log("semaphore \"%s\": the lease of %s has expired", from->name,
               part[i]->str ? part[i]->str : "");
    return true;
}

static reprieve_status receive(rp_line *line, rp_lease_answer *answer)
{
    redis_line *own = (redis_line *)line;
    redisReply *reply;
    reprieve_status status = take(own, &reply);
    if (status)
        return status;
    if (reply->type == REDIS_REPLY_ERROR)
        status = refusal(own, reply->str);
    else if (!read_answer(own, reply, answer))
        status =
            rp_fail(REPRIEVE_ERR_LEASE, "%s gave an answer that makes no sense", own->place->shown);
    freeReplyObject(reply);
    return status;
}

const rp_line_kind rp_redis_line = {
    dial, hang_up, send_request, listen_for_turn, receive, .redial_when_silent = true};
