/* A line to rank 0's desk. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/socket.h"
#include "base/text.h"
#include "lease/guest.h"
#include "lease/line.h"
#include "lease/signpost.h"

typedef struct {
    rp_line line;
    rp_channel *channel;
    uint64_t run;
    rp_message asked;
    char *report; /* the pages so far */
    size_t report_size;
} run_line;

/* The last run to say goodbye. From another node, its silence would look like an outage. */
static _Atomic uint64_t ended_run;

static uint64_t run_at(const rp_signpost *signpost)
{
    uint64_t mark;
    memcpy(&mark, signpost->route.address.key.bytes, sizeof mark);
    return mark;
}

static reprieve_status run_is_over(void)
{
    return rp_fail(RP_NO_RUN, "the run has ended, and its semaphores with it; rank 0's close waits "
                              "for other ranks only if a semaphore has been made by then");
}

static bool nobody_listens(const rp_signpost *signpost)
{
    if (!signpost->route.same_node)
        return false;
    int socket = rp_local_connect(signpost->route.address.local, SOCK_STREAM);
    if (socket < 0)
        return errno == ECONNREFUSED;
    close(socket);
    return false;
}

static reprieve_status dial(const rp_place *place, rp_line **line)
{
    (void)place;
    rp_signpost signpost;
    if (!rp_signpost_find(&signpost))
        return rp_fail(RP_NO_RUN, "no run is open in this process or above it; use the semaphore "
                                  "inside a run, or give it a redis:// URL");
    if (run_at(&signpost) == ended_run)
        return run_is_over();
    rp_channel *channel = rp_address_dial(&signpost.route.address, signpost.route.same_node,
                                          &(rp_message){.kind = RP_GUEST});
    if (!channel)
        return nobody_listens(&signpost) ? run_is_over()
                                         : rp_fail(RP_BROKEN, "cannot reach rank 0");
    run_line *own = malloc(sizeof *own);
    if (!own) {
        rp_channel_free(channel);
        return rp_fail_memory();
    }
    *own = (run_line){
        .line.socket = rp_channel_socket(channel), .channel = channel, .run = run_at(&signpost)};
    *line = &own->line;
    return REPRIEVE_OK;
}

static void hang_up(rp_line *line)
{
    run_line *own = (run_line *)line;
    rp_channel_free(own->channel);
    free(own->report);
    free(own);
}

static void send_request(rp_line *line, const rp_lease_request *request)
{
    run_line *own = (run_line *)line;
    own->asked = rp_guest_request(request, own->asked.serial + 1);
    own->report_size = 0;
    rp_channel_send(own->channel, &own->asked);
}

/* The second answer comes unasked. */
static void listen_for_turn(rp_line *line, uint64_t id, int64_t recheck_ms)
{
    (void)line, (void)id, (void)recheck_ms;
}

static bool turn_page(run_line *own, const char *page)
{
    size_t size = strlen(page);
    char *longer = realloc(own->report, own->report_size + size + 1);
    if (!longer)
        return false;
    memcpy(longer + own->report_size, page, size + 1);
    own->report = longer;
    own->asked.size = own->report_size += size;
    rp_channel_send(own->channel, &own->asked);
    return true;
}

static reprieve_status receive(rp_line *line, rp_lease_answer *answer)
{
    run_line *own = (run_line *)line;
    rp_message message;
    int got;
    while ((got = rp_channel_receive(own->channel, &message)) > 0) {
        if (message.kind == RP_OVER) {
            ended_run = own->run;
            return rp_fail(RP_BROKEN, "rank 0 has closed the run"); /* another may be open */
        }
        if (message.serial != own->asked.serial)
            continue;
        if (!*message.text)
            break;
        if (!turn_page(own, message.text))
            return rp_fail_memory();
    }
    if (got <= 0)
        return got ? rp_fail(RP_BROKEN, "the link to rank 0 has broken") : REPRIEVE_WAITING;
    *answer = rp_guest_read_answer(&message);
    if (own->report_size) {
        answer->report = own->report;
        own->report = NULL;
    }
    return REPRIEVE_OK;
}

const rp_line_kind rp_run_line = {
    dial, hang_up, send_request, listen_for_turn, receive, .redial_when_silent = false};
