/* Trains a small language model on several MPI ranks, and loses no step when it is stopped. */
#include <inttypes.h>
#include <mpi.h>
#include <reprieve.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

static struct model model;
static struct text text;
static uint64_t total_steps = 2000;
static uint64_t pause_ms; /* after each step, to stand in for a larger model */

static reprieve_status restore(reprieve_run *run)
{
    model_init(&model, &text);
    reprieve_status status = reprieve_register_bytes(run, "model", &model, sizeof model);
    return status == REPRIEVE_OK ? reprieve_restore(run) : status;
}

static reprieve_status train(reprieve_run *run)
{
    bool speaks = reprieve_rank(run) == 0;
    if (speaks)
        printf("starting after %" PRIu64 " steps\n", reprieve_completed(run));

    uint64_t step;
    reprieve_status status;
    while ((status = reprieve_next(run, total_steps, &step)) == REPRIEVE_OK) {
        float loss = model_train(&model, &text, step);
        if (speaks && step % 100 == 0)
            printf("step %" PRIu64 " loss %.4f\n", step, loss);
        nanosleep(&(struct timespec){pause_ms / 1000, pause_ms % 1000 * 1000000}, NULL);
    }

    if (speaks && status == REPRIEVE_STOPPED)
        printf("stopped after %" PRIu64 " steps\n", reprieve_completed(run));
    if (speaks && status == REPRIEVE_FINISHED)
        model_report(&model, &text, stdout);
    return status;
}

static bool parse_number(const char *digits, uint64_t *number)
{
    *number = strtoull(digits, NULL, 10);
    return *digits && !digits[strspn(digits, "0123456789")];
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 5 || (argc > 3 && !parse_number(argv[3], &total_steps)) ||
        (argc > 4 && !parse_number(argv[4], &pause_ms))) {
        fputs("usage: train TEXT_FILE CHECKPOINT_DIRECTORY [STEPS [PAUSE_MS]]\n", stderr);
        return EXIT_FAILURE;
    }
    if (!text_load(&text, argv[1]))
        return EXIT_FAILURE;
    MPI_Init(&argc, &argv);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);

    reprieve_run *run;
    reprieve_status status = reprieve_open(&run, argv[2], NULL);
    if (status == REPRIEVE_OK)
        status = restore(run);
    if (status == REPRIEVE_OK && model.text_digest != text.digest) {
        fprintf(stderr, "train: %s was trained on another text; give a new directory\n", argv[2]);
        reprieve_abandon(run);
        return EXIT_FAILURE;
    }
    if (status == REPRIEVE_OK)
        status = train(run);

    if (status < 0)
        reprieve_abandon(run);
    if (status < 0 || reprieve_close(run) < 0) {
        /* No MPI_Finalize: it would wait for ranks that may be gone. */
        fprintf(stderr, "train: %s\n", reprieve_error());
        return EXIT_FAILURE;
    }
    MPI_Finalize();
    return status == REPRIEVE_STOPPED ? REPRIEVE_EXIT_STOPPED : EXIT_SUCCESS;
}
