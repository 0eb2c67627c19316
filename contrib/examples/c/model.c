/* Byte embeddings, one hidden layer and a softmax, trained by Adam. Nothing here knows Reprieve. */
#include "model.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Where each layer starts in the weights. A dense layer has a row per input, then its biases. */
enum {
    HIDDEN_LAYER = VOCABULARY * EMBEDDING,
    OUTPUT_LAYER = HIDDEN_LAYER + (INPUTS + 1) * HIDDEN,
};

enum {
    BATCH_PER_RANK = 32,
    MIN_TEXT_SIZE = 64,
    SAMPLE_SIZE = 160
};

#define LEARNING_RATE 0.005f
#define MEAN_DECAY 0.9f
#define VARIANCE_DECAY 0.99f

struct activations {
    float input[INPUTS];
    float hidden[HIDDEN];
    float probability[VOCABULARY];
};

struct gradient {
    float weights[PARAMETERS];
    float loss;
};

/* FNV-1a: enough to tell two runs apart. */
static uint64_t digest(const void *data, size_t size)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3;
    return hash;
}

static const char *map_text(struct text *text, int fd)
{
    struct stat info;
    if (fd < 0 || fstat(fd, &info))
        return strerror(errno);
    if (!S_ISREG(info.st_mode))
        return "not a regular file";
    if (info.st_size < MIN_TEXT_SIZE)
        return info.st_size ? "too short" : "the file is empty";
    text->size = (size_t)info.st_size;
    text->bytes = mmap(NULL, text->size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (text->bytes == MAP_FAILED)
        return strerror(errno);
    text->digest = digest(text->bytes, text->size);
    return NULL;
}

bool text_load(struct text *text, const char *path)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK);
    const char *problem = map_text(text, fd);
    if (problem)
        fprintf(stderr, "train: %s: %s; give a text file of at least %d bytes\n", path, problem,
                MIN_TEXT_SIZE);
    if (fd >= 0)
        close(fd);
    return !problem;
}

/* The n-th number of SplitMix64. Drawing by index leaves no generator state to save. */
static uint64_t random_bits(uint64_t n)
{
    n = (n + 1) * 0x9e3779b97f4a7c15;
    n = (n ^ n >> 30) * 0xbf58476d1ce4e5b9;
    n = (n ^ n >> 27) * 0x94d049bb133111eb;
    return n ^ n >> 31;
}

static float random_fraction(uint64_t n)
{
    return (float)(random_bits(n) >> 40) / (1 << 24);
}

void model_init(struct model *model, const struct text *text)
{
    memset(model, 0, sizeof *model);
    model->text_digest = text->digest;
    for (int i = 0; i < PARAMETERS; i++)
        model->weights[i] = (2 * random_fraction(i) - 1) * (i < HIDDEN_LAYER ? 1 : 0.1f);
}

static void dense(const float *layer, const float *in, int inputs, float *out, int outputs)
{
    memcpy(out, layer + inputs * outputs, outputs * sizeof *out);
    for (int i = 0; i < inputs; i++)
        for (int o = 0; o < outputs; o++)
            out[o] += in[i] * layer[i * outputs + o];
}

/* Adds to the layer's gradient, and turns the error of its outputs into that of its inputs. */
static void dense_backward(const float *layer, float *gradient, const float *in, float *in_error,
                           int inputs, const float *out_error, int outputs)
{
    for (int o = 0; o < outputs; o++)
        gradient[inputs * outputs + o] += out_error[o];
    for (int i = 0; i < inputs; i++) {
        float sum = 0;
        for (int o = 0; o < outputs; o++) {
            gradient[i * outputs + o] += in[i] * out_error[o];
            sum += layer[i * outputs + o] * out_error[o];
        }
        in_error[i] = sum;
    }
}

static void softmax(float *values)
{
    float highest = values[0], sum = 0;
    for (int i = 1; i < VOCABULARY; i++)
        highest = fmaxf(highest, values[i]);
    /* The floor keeps the loss finite, and the arithmetic clear of slow subnormal numbers. */
    for (int i = 0; i < VOCABULARY; i++)
        sum += values[i] = expf(fmaxf(values[i] - highest, -25));
    for (int i = 0; i < VOCABULARY; i++)
        values[i] /= sum;
}

static void predict(const float *weights, const unsigned char *context, struct activations *pass)
{
    for (int i = 0; i < INPUTS; i++)
        pass->input[i] = weights[context[i / EMBEDDING] * EMBEDDING + i % EMBEDDING];
    dense(weights + HIDDEN_LAYER, pass->input, INPUTS, pass->hidden, HIDDEN);
    for (int i = 0; i < HIDDEN; i++)
        pass->hidden[i] = tanhf(pass->hidden[i]);
    dense(weights + OUTPUT_LAYER, pass->hidden, HIDDEN, pass->probability, VOCABULARY);
    softmax(pass->probability);
}

/* Adds the cross-entropy of the byte that follows `context`, and its gradient. */
static void add_example(const float *weights, const unsigned char *context, struct gradient *sum)
{
    struct activations pass;
    predict(weights, context, &pass);
    sum->loss -= logf(pass.probability[context[CONTEXT]]);

    float *output_error = pass.probability, hidden_error[HIDDEN], input_error[INPUTS];
    output_error[context[CONTEXT]] -= 1;
    dense_backward(weights + OUTPUT_LAYER, sum->weights + OUTPUT_LAYER, pass.hidden, hidden_error,
                   HIDDEN, output_error, VOCABULARY);
    for (int i = 0; i < HIDDEN; i++)
        hidden_error[i] *= 1 - pass.hidden[i] * pass.hidden[i];
    dense_backward(weights + HIDDEN_LAYER, sum->weights + HIDDEN_LAYER, pass.input, input_error,
                   INPUTS, hidden_error, HIDDEN);
    for (int i = 0; i < INPUTS; i++)
        sum->weights[context[i / EMBEDDING] * EMBEDDING + i % EMBEDDING] += input_error[i];
}

/* Adds in rank order. MPI_Allreduce may choose its order by where the ranks run, which a requeue
 * can change, and then the last bits would differ. */
static void average_over_ranks(struct gradient *mine, int ranks)
{
    struct gradient *all = malloc(ranks * sizeof *all);
    if (!all) {
        perror("train");
        exit(EXIT_FAILURE);
    }
    MPI_Allgather(mine, sizeof *mine, MPI_BYTE, all, sizeof *mine, MPI_BYTE, MPI_COMM_WORLD);
    memset(mine, 0, sizeof *mine);
    float share = 1.0f / (float)(ranks * BATCH_PER_RANK);
    for (int rank = 0; rank < ranks; rank++) {
        mine->loss += share * all[rank].loss;
        for (int i = 0; i < PARAMETERS; i++)
            mine->weights[i] += share * all[rank].weights[i];
    }
    free(all);
}

static void adam(struct model *model, const float *gradient, uint64_t step)
{
    float count = (float)(step + 1);
    float rate =
        LEARNING_RATE * sqrtf(1 - powf(VARIANCE_DECAY, count)) / (1 - powf(MEAN_DECAY, count));
    for (int i = 0; i < PARAMETERS; i++) {
        float *mean = &model->adam_mean[i], *variance = &model->adam_variance[i];
        *mean += (1 - MEAN_DECAY) * (gradient[i] - *mean);
        *variance += (1 - VARIANCE_DECAY) * (gradient[i] * gradient[i] - *variance);
        model->weights[i] -= rate * *mean / (sqrtf(*variance) + 1e-8f);
    }
}

float model_train(struct model *model, const struct text *text, uint64_t step)
{
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    struct gradient gradient = {0};
    uint64_t first = (step * ranks + rank) * BATCH_PER_RANK;
    for (uint64_t example = first; example < first + BATCH_PER_RANK; example++) {
        size_t offset = random_bits(example) % (text->size - CONTEXT);
        add_example(model->weights, text->bytes + offset, &gradient);
    }
    average_over_ranks(&gradient, ranks);
    adam(model, gradient.weights, step);
    model->recent_loss += (step ? 0.05f : 1) * (gradient.loss - model->recent_loss);
    return model->recent_loss;
}

static unsigned char draw_byte(const float *probability, float fraction)
{
    int byte = 0;
    while (byte < VOCABULARY - 1 && (fraction -= probability[byte]) > 0)
        byte++;
    return (unsigned char)byte;
}

void model_report(const struct model *model, const struct text *text, FILE *out)
{
    fprintf(out, "weights %016" PRIx64 "\nsample ", digest(model->weights, sizeof model->weights));
    unsigned char sample[CONTEXT + SAMPLE_SIZE];
    memcpy(sample, text->bytes, CONTEXT);
    for (int i = 0; i < SAMPLE_SIZE; i++) {
        struct activations pass;
        predict(model->weights, sample + i, &pass);
        unsigned char byte = draw_byte(pass.probability, random_fraction(i));
        sample[CONTEXT + i] = byte;
        fputc(iscntrl(byte) ? ' ' : byte, out);
    }
    fputc('\n', out);
}
