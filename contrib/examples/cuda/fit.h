/* The model: a linear fit to made-up samples. Each function is one thread's work on one weight. */
#ifndef FIT_H
#define FIT_H

#include <stdint.h>

#ifdef __CUDACC__
#define FIT_CODE static __device__
#else
#define FIT_CODE static inline
#endif

#define FIT_WEIGHTS 64

struct fit {
    float *weights;
    float *velocities;
    float *gradients;
    uint64_t sample; /* which no other step or rank sees */
};

/* Between -1 and 1. */
FIT_CODE float fit_feature(uint64_t sample, uint32_t index)
{
    uint64_t bits = (sample * FIT_WEIGHTS + index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
    return (float)(bits >> 40) / (1 << 23) - 1;
}

/* What a weight should come to. */
FIT_CODE float fit_truth(uint32_t index)
{
    return (float)index / FIT_WEIGHTS;
}

FIT_CODE void fit_gradient_of(const struct fit *fit, uint32_t index)
{
    float error = 0;
    for (uint32_t i = 0; i < FIT_WEIGHTS; i++)
        error += (fit->weights[i] - fit_truth(i)) * fit_feature(fit->sample, i);
    fit->gradients[index] = error * fit_feature(fit->sample, index);
}

FIT_CODE void fit_update_of(const struct fit *fit, uint32_t index)
{
    fit->velocities[index] = 0.9F * fit->velocities[index] + fit->gradients[index];
    fit->weights[index] -= 0.0005F * fit->velocities[index];
}

#endif
