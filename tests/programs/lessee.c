/* Uses one semaphore as it is told, for tests/scenarios/leasing.py. lessee.py is its twin.
 * Each line of stdin is a verb and its words, and gets one line on stdout. */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <reprieve_lease.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define THREADS_MAX 16
#define DESCRIPTORS 64

static reprieve_run *run;
static reprieve_semaphore *semaphore;
static reprieve_semaphore *set_aside;
static char *words[5];
static int64_t state;

static int64_t number(int index)
{
    return strtoll(words[index], NULL, 10);
}

static const char *unless_dash(const char *word)
{
    return strcmp(word, "-") ? word : NULL;
}

static reprieve_status say(reprieve_status status, const char *text)
{
    if (status >= 0)
        puts(text);
    return status;
}

static reprieve_status say_number(reprieve_status status, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    return say(status, text);
}

static reprieve_status do_run(void)
{
    reprieve_status status = reprieve_open(&run, words[1], NULL);
    if (!status)
        status = reprieve_register_bytes(run, "state", &state, sizeof state);
    return say(status ? status : reprieve_restore(run), "ok");
}

static reprieve_status do_end(void)
{
    reprieve_status status = reprieve_close(run);
    run = NULL;
    return say(status, "ok");
}

static reprieve_status do_stop(void)
{
    return say(reprieve_request_stop(run), "ok");
}

static reprieve_status do_pending(void)
{
    return say(REPRIEVE_OK, reprieve_stop_pending(run) ? "true" : "false");
}

static reprieve_status do_step(void)
{
    reprieve_status status = reprieve_step(run);
    return say(status, status == REPRIEVE_STOPPED ? "stopped" : "ok");
}

/* Its word is a script. */
static reprieve_status do_spawn(void)
{
    pid_t child = fork();
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execl("/bin/sh", "sh", words[1], (char *)NULL);
        _exit(EXIT_FAILURE);
    }
    return say_number(REPRIEVE_OK, child);
}

static reprieve_status do_open(void)
{
    reprieve_semaphore_free(semaphore);
    return say(reprieve_semaphore_open(&semaphore, unless_dash(words[1]), (uint32_t)number(2),
                                       unless_dash(words[3]), number(4)),
               "ok");
}

/* So that the next open leaves this handle's leases held. */
static reprieve_status do_aside(void)
{
    set_aside = semaphore;
    semaphore = NULL;
    return say(REPRIEVE_OK, "ok");
}

static reprieve_status do_acquire(void)
{
    uint64_t token = 0;
    reprieve_status status = reprieve_semaphore_acquire(semaphore, number(1), &token);
    if (status == REPRIEVE_OK)
        return say_number(status, token);
    return say(status, status == REPRIEVE_EMPTY ? "none" : "gave way");
}

static reprieve_status do_release(void)
{
    reprieve_status status = reprieve_semaphore_release(semaphore, 0);
    return status == REPRIEVE_ERR_LEASE ? say(REPRIEVE_OK, "false") : say(status, "true");
}

static reprieve_status do_valid(void)
{
    return say(REPRIEVE_OK, reprieve_semaphore_check(semaphore, 0) ? "false" : "true");
}

static reprieve_status do_held(void)
{
    uint32_t held;
    reprieve_status status = reprieve_semaphore_held(semaphore, &held);
    return say_number(status, held);
}

static reprieve_status do_metrics(void)
{
    char *json;
    reprieve_status status = reprieve_semaphore_metrics(semaphore, &json);
    say(status, json);
    free(json);
    return status;
}

static reprieve_status do_close(void)
{
    return say(reprieve_semaphore_close(semaphore, NULL, NULL), "ok");
}

static reprieve_status do_export(void)
{
    void *bytes = NULL;
    size_t size = 0;
    reprieve_status status = reprieve_semaphore_export(semaphore, &bytes, &size);
    FILE *file = fopen(words[1], "we");
    fwrite(bytes, 1, size, file);
    fclose(file);
    free(bytes);
    return say(status, "ok");
}

static reprieve_status do_import(void)
{
    char bytes[1024];
    FILE *file = fopen(words[1], "re");
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    reprieve_semaphore_free(semaphore);
    return say(reprieve_semaphore_import(&semaphore, bytes, size), "ok");
}

static reprieve_status do_busy(void)
{
    usleep(number(1) * 1000);
    return say(REPRIEVE_OK, "ok");
}

/* Requests still go out, and their answers are lost. */
static reprieve_status do_deafen(void)
{
    int sockets = 0;
    for (int fd = STDERR_FILENO + 1; fd < DESCRIPTORS; fd++)
        sockets += !shutdown(fd, SHUT_RD);
    return say_number(REPRIEVE_OK, sockets);
}

static void *take_turns(void *log)
{
    for (int64_t turn = 0; turn < number(2); turn++) {
        uint64_t token;
        if (reprieve_semaphore_acquire(semaphore, REPRIEVE_FOREVER, &token)) {
            fprintf(stderr, "%s\n", reprieve_error());
            break;
        }
        dprintf(*(int *)log, "+%" PRIu64 "\n", token);
        usleep(200);
        dprintf(*(int *)log, "-%" PRIu64 "\n", reprieve_semaphore_token(semaphore));
        reprieve_semaphore_release(semaphore, 0);
    }
    return NULL;
}

/* THREADS TURNS LOG */
static reprieve_status do_hammer(void)
{
    int log = open(words[3], O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    pthread_t threads[THREADS_MAX];
    int64_t count = number(1);
    for (int64_t i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, take_turns, &log);
    for (int64_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    close(log);
    return say(REPRIEVE_OK, "ok");
}

static const struct {
    const char *name;
    reprieve_status (*carry_out)(void);
} verbs[] = {
    {"run", do_run},         {"end", do_end},       {"stop", do_stop},
    {"step", do_step},       {"spawn", do_spawn},   {"open", do_open},
    {"valid", do_valid},     {"held", do_held},     {"acquire", do_acquire},
    {"release", do_release}, {"close", do_close},   {"busy", do_busy},
    {"metrics", do_metrics}, {"export", do_export}, {"import", do_import},
    {"deafen", do_deafen},   {"hammer", do_hammer}, {"aside", do_aside},
    {"pending", do_pending},
};

int main(void)
{
    setlinebuf(stdout);
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        for (size_t i = 0; i < sizeof words / sizeof *words; i++)
            words[i] = strsep(&rest, "\t\n");
        for (size_t i = 0; i < sizeof verbs / sizeof *verbs; i++)
            if (!strcmp(words[0], verbs[i].name) && verbs[i].carry_out() < 0)
                printf("error: %s\n", reprieve_error());
    }
    reprieve_semaphore_free(semaphore);
    reprieve_semaphore_free(set_aside);
    reprieve_quit(run);
    return EXIT_SUCCESS;
}
