#include "wire/wire.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/reason.h"
#include "base/text.h"

#define PACKET_MAX 4096
#define ON(verb) (1U << RP_WIRE_##verb)

static const char *const verbs[] = {
    [RP_WIRE_UNKNOWN] = "",          [RP_WIRE_HELLO] = "hello",     [RP_WIRE_OPEN] = "open",
    [RP_WIRE_PROGRESS] = "progress", [RP_WIRE_END] = "end",         [RP_WIRE_WELCOME] = "welcome",
    [RP_WIRE_NOTICE] = "notice",     [RP_WIRE_RELEASE] = "release", [RP_WIRE_ADOPT] = "adopt",
    [RP_WIRE_JOIN] = "join",         [RP_WIRE_PING] = "ping",       [RP_WIRE_DEADLINE] = "deadline",
    [RP_WIRE_AWAIT] = "await",
};

static const char *const outcomes[] = {
    [RP_OUTCOME_CLOSED] = "closed",
    [RP_OUTCOME_STOPPED] = "stopped",
    [RP_OUTCOME_FAILED] = "failed",
    [RP_OUTCOME_BROKEN] = "broken",
};

/* A number that is left out reads as `absent`. */
static const struct {
    const char *key;
    size_t offset;
    unsigned verbs;
    int64_t absent;
} numbers[] = {
    {"rank", offsetof(rp_wire_message, rank), ON(OPEN), 0},
    {"ranks", offsetof(rp_wire_message, ranks), ON(OPEN), 1},
    {"step", offsetof(rp_wire_message, step), ON(PROGRESS) | ON(END), 0},
    {"stop_ms", offsetof(rp_wire_message, stop_ms), ON(OPEN) | ON(PROGRESS), 0},
    {"strikes", offsetof(rp_wire_message, strikes), ON(OPEN) | ON(PROGRESS), 0},
    {"fragile", offsetof(rp_wire_message, fragile), ON(PROGRESS), 0},
    {"left_ms", offsetof(rp_wire_message, left_ms), ON(DEADLINE), RP_NONE},
    {"lead_ms", offsetof(rp_wire_message, lead_ms), ON(DEADLINE), 0},
    {"job", offsetof(rp_wire_message, job.id), ON(WELCOME) | ON(JOIN), RP_NONE},
    {"array", offsetof(rp_wire_message, job.array_id), ON(WELCOME), RP_NONE},
    {"array_task", offsetof(rp_wire_message, job.array_task), ON(WELCOME), RP_NONE},
    {"restarts", offsetof(rp_wire_message, job.restarts), ON(WELCOME), 0},
    {"job_step", offsetof(rp_wire_message, job.step), ON(WELCOME), RP_NONE},
    {"task", offsetof(rp_wire_message, job.task), ON(WELCOME), RP_NONE},
    {"tasks", offsetof(rp_wire_message, job.tasks), ON(WELCOME), RP_NONE},
};

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} descriptor_space;

static void encode(const rp_wire_message *message, char *packet)
{
    unsigned verb = 1U << message->verb;
    rp_format(packet, PACKET_MAX, "%s version=%d", verbs[message->verb], RP_WIRE_VERSION);
    for (size_t i = 0; i < RP_COUNT(numbers); i++) {
        int64_t number = *(const int64_t *)((const char *)message + numbers[i].offset);
        if (numbers[i].verbs & verb && number != RP_NONE)
            rp_append(packet, PACKET_MAX, " %s=%" PRId64, numbers[i].key, number);
    }
    if (verb & (ON(END) | ON(NOTICE)))
        rp_append(packet, PACKET_MAX, " reasons=%s", rp_name_reasons(message->reasons).text);
    if (verb & ON(END))
        rp_append(packet, PACKET_MAX, " outcome=%s", outcomes[message->outcome]);
    if (verb & ON(WELCOME))
        rp_append(packet, PACKET_MAX, " node=%s", message->job.node);
    if (*message->settings)
        rp_append(packet, PACKET_MAX, " %s", message->settings);
}

static size_t index_of(const char *word, const char *const *words, size_t count, size_t otherwise)
{
    for (size_t i = 0; word && i < count; i++)
        if (!strcmp(word, words[i]))
            return i;
    return otherwise;
}

static int64_t *number_at(rp_wire_message *message, size_t index)
{
    return (int64_t *)((char *)message + numbers[index].offset);
}

static void decode_pair(rp_wire_message *message, const char *key, const char *value)
{
    if (strchr(key, '.'))
        RP_APPEND(message->settings, "%s%s=%s", *message->settings ? " " : "", key, value);
    else if (!strcmp(key, "version"))
        rp_parse_count(value, &message->version);
    else if (!strcmp(key, "reasons"))
        rp_parse_reasons(value, &message->reasons);
    else if (!strcmp(key, "outcome"))
        message->outcome = index_of(value, outcomes, RP_COUNT(outcomes), RP_OUTCOME_FAILED);
    else if (!strcmp(key, "node"))
        RP_COPY(message->job.node, value);
    for (size_t i = 0; i < RP_COUNT(numbers); i++)
        if (!strcmp(key, numbers[i].key))
            rp_parse_count(value, number_at(message, i));
}

static void decode(char *packet, rp_wire_message *message)
{
    *message = (rp_wire_message){.fd = -1};
    for (size_t i = 0; i < RP_COUNT(numbers); i++)
        *number_at(message, i) = numbers[i].absent;
    message->verb = index_of(strsep(&packet, " "), verbs, RP_COUNT(verbs), RP_WIRE_UNKNOWN);
    for (char *value; (value = strsep(&packet, " "));) {
        const char *key = strsep(&value, "=");
        if (value)
            decode_pair(message, key, value);
    }
}

bool rp_wire_send(int socket, const rp_wire_message *message)
{
    char packet[PACKET_MAX];
    encode(message, packet);
    struct iovec body = {packet, strlen(packet)};
    struct msghdr envelope = {.msg_iov = &body, .msg_iovlen = 1};
    descriptor_space space = {.bytes = {0}};
    if (message->verb == RP_WIRE_OPEN && message->fd >= 0) {
        space.header.cmsg_len = CMSG_LEN(sizeof(int));
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), &message->fd, sizeof(int));
        envelope.msg_control = &space;
        envelope.msg_controllen = sizeof space;
    }
    return sendmsg(socket, &envelope, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

int rp_wire_receive(int socket, rp_wire_message *message)
{
    char packet[PACKET_MAX];
    struct iovec body = {packet, sizeof packet - 1};
    descriptor_space space;
    struct msghdr envelope = {.msg_iov = &body,
                              .msg_iovlen = 1,
                              .msg_control = &space,
                              .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t length = recvmsg(socket, &envelope, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    /* A peer that exits with a packet unread causes one reset, ahead of its own last words. */
    if (length < 0 && errno == ECONNRESET)
        length = recvmsg(socket, &envelope, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (length <= 0)
        return length < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    packet[length] = '\0';
    decode(packet, message);

    struct cmsghdr *attached = CMSG_FIRSTHDR(&envelope);
    if (attached && attached->cmsg_type == SCM_RIGHTS) {
        int fd;
        memcpy(&fd, CMSG_DATA(attached), sizeof fd);
        if (message->verb == RP_WIRE_OPEN)
            message->fd = fd;
        else
            close(fd);
    }
    return 1;
}
