/* Finding the warden above this process. In a container we may see neither our ancestors nor our
 * environment, so we ask each warden, and the one whose descendant we are answers. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/socket.h"
#include "wire/wire.h"

#define CANDIDATES_MAX 512
/* The named warden is ours and only needs a turn on a busy node. Others may be suspended. */
#define NAMED_PATIENCE_MS (60 * RP_SECOND_MS)
#define SEARCH_PATIENCE_MS (10 * RP_SECOND_MS)
#define REQUEUE_PATIENCE_MS (6 * RP_MINUTE_MS)

typedef struct {
    rp_wire_message hello;
    struct pollfd sockets[CANDIDATES_MAX];
    size_t count;
    bool is_blind; /* it asks all, so most are other jobs' */
} warden_search;

typedef struct {
    pid_t warden;
    bool reached_top;
} lineage;

static bool is_the_warden(const rp_process *ancestor, void *context)
{
    lineage *line = context;
    /* One that is being reaped shows no parent either, but no threads. */
    line->reached_top = !ancestor->parent && ancestor->threads;
    return ancestor->pid == line->warden;
}

/* One that is suspended would keep us waiting for its refusal. In doubt, it is asked. */
static bool is_stranger(pid_t warden)
{
    lineage line = {.warden = warden};
    return warden && rp_own_process().pid == getpid() &&
           !rp_search_ancestors(is_the_warden, &line) && line.reached_top;
}

static void greet(warden_search *search, const char *name)
{
    int socket = search->count < CANDIDATES_MAX ? rp_local_connect(name, SOCK_SEQPACKET) : -1;
    if (socket < 0)
        return;
    pid_t warden;
    if (rp_local_peer_is_us(socket, &warden) && !(search->is_blind && is_stranger(warden)) &&
        rp_wire_send(socket, &search->hello))
        search->sockets[search->count++] = (struct pollfd){.fd = socket, .events = POLLIN};
    else
        close(socket);
}

static void greet_all(warden_search *search)
{
    FILE *table = fopen("/proc/net/unix", "re");
    if (!table)
        return;
    search->is_blind = true;
    char line[256];
    while (fgets(line, sizeof line, table)) {
        /* Accepted connections are listed under the same name; this flag marks the listener. */
        char *name = strstr(line, " @" RP_WARDEN_SOCKET_PREFIX);
        if (name && strstr(line, " 00010000 ")) {
            name[strcspn(name, "\n")] = '\0';
            greet(search, name + 2);
        }
    }
    fclose(table);
}

static int take_socket(warden_search *search, size_t index)
{
    int socket = search->sockets[index].fd;
    search->sockets[index] = search->sockets[--search->count];
    return socket;
}

static int first_to_welcome(warden_search *search, int64_t patience_ms, rp_wire_message *welcome)
{
    int warden = -1;
    int64_t deadline_ms = rp_now_ms() + patience_ms;
    for (int64_t left_ms;
         warden < 0 && search->count && (left_ms = deadline_ms - rp_now_ms()) > 0;) {
        poll(search->sockets, search->count, (int)left_ms);
        for (size_t i = search->count; warden < 0 && i-- > 0;) {
            int got = rp_wire_receive(search->sockets[i].fd, welcome);
            if (got > 0 && welcome->verb == RP_WIRE_WELCOME)
                warden = take_socket(search, i);
            else if (got < 0)
                close(take_socket(search, i));
        }
    }
    while (search->count)
        close(take_socket(search, 0));
    return warden;
}

static int find(rp_wire_verb greeting, const rp_settings *own, rp_wire_message *welcome)
{
    warden_search search = {.hello.verb = greeting};
    rp_settings_encode(own, search.hello.settings);

    const char *named = getenv(RP_WARDEN_VARIABLE);
    if (named)
        greet(&search, named);
    int warden = first_to_welcome(&search, NAMED_PATIENCE_MS, welcome);
    if (warden >= 0)
        return warden;
    greet_all(&search);
    return first_to_welcome(&search, SEARCH_PATIENCE_MS, welcome);
}

int rp_wire_find_warden(const rp_settings *own, rp_wire_message *welcome)
{
    return find(RP_WIRE_HELLO, own, welcome);
}

bool rp_wire_hand_over(const rp_settings *settings)
{
    rp_wire_message welcome;
    int warden = find(RP_WIRE_ADOPT, settings, &welcome);
    if (warden >= 0)
        close(warden);
    return warden >= 0;
}

void rp_wire_await(const char *name)
{
    warden_search search = {.hello.verb = RP_WIRE_AWAIT};
    greet(&search, name);
    first_to_welcome(&search, REQUEUE_PATIENCE_MS, &(rp_wire_message){0});
}
