/* A language model that predicts each byte of a text from the bytes before it. */
#ifndef MODEL_H
#define MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum {
    VOCABULARY = 256,
    CONTEXT = 8, /* the bytes that a prediction looks back on */
    EMBEDDING = 12,
    HIDDEN = 96,
    INPUTS = CONTEXT * EMBEDDING,
    PARAMETERS = VOCABULARY * EMBEDDING + (INPUTS + 1) * HIDDEN + (HIDDEN + 1) * VOCABULARY,
};

/* All that training changes, and so all that a checkpoint must hold. */
struct model {
    float weights[PARAMETERS];
    float adam_mean[PARAMETERS];
    float adam_variance[PARAMETERS];
    float recent_loss;    /* a running average, as one batch says little */
    uint64_t text_digest; /* of the text that it is being trained on */
};

struct text {
    const unsigned char *bytes;
    size_t size;
    uint64_t digest;
};

/* Maps a file for the life of the process, or says on stderr why it cannot be trained on. */
bool text_load(struct text *text, const char *path);

void model_init(struct model *model, const struct text *text);

/* Takes one step together with the other MPI ranks, and gives the recent loss. The result depends
 * only on the model, the text, the step's index and the number of ranks. */
float model_train(struct model *model, const struct text *text, uint64_t step);

/* Prints a digest of the weights, and what the model writes when given the start of the text. */
void model_report(const struct model *model, const struct text *text, FILE *out);

#endif
