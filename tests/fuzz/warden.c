/* The input is a packet for a warden, the output of scontrol, and a stream of PMI requests. What is
 * read from it then drives the policy, whose arithmetic must hold for any of it. */
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "target.h"
#include "warden/pmi.h"
#include "warden/policy.h"
#include "warden/scontrol.h"

#define MARK "@5eed@"
#define TURNS 64

static bool read_packet(const uint8_t *bytes, size_t size, rp_wire_message *message)
{
    int pair[2];
    REQUIRE(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    REQUIRE(send(pair[0], bytes, size, 0) == (ssize_t)size);
    *message = (rp_wire_message){0};
    bool known = rp_wire_receive(pair[1], message) > 0 && message->verb != RP_WIRE_UNKNOWN;
    if (known) {
        rp_wire_message echo;
        REQUIRE(message->fd == -1 && rp_wire_send(pair[0], message));
        REQUIRE(rp_wire_receive(pair[1], &echo) > 0 && echo.verb == message->verb);
    }
    close(pair[0]);
    close(pair[1]);
    return known;
}

static void ignore_clamp(void *context, const char *line)
{
    (void)context, (void)line;
}

/* Whatever was taken must mean the same to the next process that is told of it. */
static void read_settings(const char *text, rp_settings *settings)
{
    rp_settings_init(settings);
    rp_settings_merge(settings, text);
    rp_settings_clamp(settings, ignore_clamp, NULL);
    char encoded[RP_SETTINGS_TEXT_MAX];
    rp_settings_encode(settings, encoded);
    rp_settings passed_on;
    rp_settings_init(&passed_on);
    rp_settings_merge(&passed_on, encoded);
    for (rp_setting setting = 0; setting < RP_SETTING_COUNT; setting++) {
        REQUIRE(passed_on.value[setting].form == settings->value[setting].form);
        REQUIRE(passed_on.value[setting].number == settings->value[setting].number);
    }
}

static bool read_output(const uint8_t *bytes, size_t size, rp_facts *facts)
{
    rp_scontrol scontrol;
    rp_scontrol_init(&scontrol, "scontrol", &(rp_job){.id = 12, .array_id = RP_NONE});
    RP_COPY(scontrol.mark, MARK);
    scontrol.asking = true;
    scontrol.output = memfd_create("output", 0);
    REQUIRE(write(scontrol.output, bytes, size) == (ssize_t)size);
    bool answered = rp_scontrol_finish(&scontrol, 0, facts);
    /* It becomes an argument of the next call. */
    REQUIRE(!scontrol.job[strspn(scontrol.job, "0123456789_")]);
    return answered;
}

static void relay(const uint8_t *bytes, size_t size)
{
    static rp_pmi pmi;
    static uint8_t relayed[sizeof pmi.requests.bytes];
    int task[2];
    int slurm[2];
    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, task));
    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM, 0, slurm));
    rp_pmi_init(&pmi, task[1], slurm[0]);
    REQUIRE(send(task[0], bytes, size, 0) == (ssize_t)size);
    if (rp_pmi_serve(&pmi)) {
        REQUIRE(recv(slurm[1], relayed, size, MSG_DONTWAIT) < 0);
        rp_pmi_release(&pmi);
        input_was_accepted = true;
    }
    REQUIRE(recv(slurm[1], relayed, size, MSG_DONTWAIT) == (ssize_t)size);
    REQUIRE(!memcmp(bytes, relayed, size));
    for (int end = 0; end < 2; end++) {
        close(task[end]);
        close(slurm[end]);
    }
}

static void drive(const rp_wire_message *message, const rp_settings *settings,
                  const rp_facts *facts)
{
    rp_policy policy;
    rp_policy_init(&policy, &(rp_job){.id = 12, .task = message->rank > 0}, settings, 1);
    int64_t now_ms = rp_now_ms();
    rp_policy_configure(&policy, now_ms, settings);
    rp_policy_rank_joined(&policy);
    rp_policy_progress(&policy, message);
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn == TURNS / 2)
            rp_policy_rank_ended(&policy, now_ms, message->rank, true, message->outcome,
                                 message->reasons);
        rp_action_kind kind = rp_policy_next(&policy, now_ms).kind;
        int64_t wake_ms = rp_policy_wake_ms(&policy, now_ms);
        if (kind == RP_DO_QUERY)
            rp_policy_answered(&policy, now_ms, facts);
        else if (kind == RP_DO_REQUEUE)
            rp_policy_requeue_returned(&policy, now_ms);
        else if (!kind && wake_ms != RP_NEVER)
            now_ms = wake_ms;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!size || size > sizeof(rp_pmi){0}.requests.bytes)
        return 0;
    rp_wire_message message;
    rp_settings settings;
    rp_facts facts;
    input_was_accepted = read_packet(bytes, size, &message);
    read_settings(message.settings, &settings);
    if (read_output(bytes, size, &facts))
        input_was_accepted = true;
    else
        facts = (rp_facts){.running = true,
                           .batch = true,
                           .may_requeue = true,
                           .end_ms = rp_now_ms() + RP_HOUR_MS};
    relay(bytes, size);
    drive(&message, &settings, &facts);
    return 0;
}
