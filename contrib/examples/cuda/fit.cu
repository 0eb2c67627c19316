#include "fit.h"

extern "C" __global__ void fit_gradient(const struct fit fit)
{
    fit_gradient_of(&fit, threadIdx.x);
}

extern "C" __global__ void fit_update(const struct fit fit)
{
    fit_update_of(&fit, threadIdx.x);
}
