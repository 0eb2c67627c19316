/* NVIDIA's libraries are tried in a child, since a sick driver can hang whoever starts it. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "doctor/doctor.h"
#include "reprieve_cuda.h"

#define SUBJECT "GPU"
#define NCCL_LEAST 21700

/* 0 if the library has no such call. */
static int number_from(void *library, const char *name)
{
    int (*call)(int *number), number = 0;
    *(void **)&call = dlsym(library, name);
    return call && !call(&number) ? number : 0;
}

/* Each prints nothing if its library is missing. */
static void try_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library)
        printf("%d %s", number_from(library, "cuDriverGetVersion"),
               reprieve_cuda_check() ? rp_error() : "");
}

static void try_nccl(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (library)
        printf("%d", number_from(library, "ncclGetVersion"));
}

static void examine_nccl(rp_doctor *doctor)
{
    char *answer = rp_ask_function("NCCL", try_nccl, doctor->timeout_ms);
    long version = answer ? strtol(answer, NULL, 10) : 0;
    if (!answer) {
        rp_find(doctor, SUBJECT, RP_RISKY, "cannot load NCCL: %s", rp_error());
    } else if (!*answer) {
        rp_find(doctor, SUBJECT, RP_WORTH_KNOWING,
                "no NCCL on the library path; PyTorch brings its own, and only agreement over NCCL "
                "needs it");
    } else if (version < NCCL_LEAST) {
        rp_find(doctor, SUBJECT, RP_RISKY, "the NCCL on the library path is older than 2.17");
        rp_prescribe(doctor, "use a later one if the program attaches NCCL");
    } else {
        rp_find(doctor, SUBJECT, RP_FINE, "NCCL %ld.%ld.%ld", version / 10000, version / 100 % 100,
                version % 100);
    }
    free(answer);
}

void rp_examine_gpu(rp_doctor *doctor)
{
    char *answer = rp_ask_function("the NVIDIA driver", try_driver, doctor->timeout_ms),
         *obstacle = NULL;
    long version = answer ? strtol(answer, &obstacle, 10) : 0;
    if (answer && !*answer) {
        rp_find(doctor, SUBJECT, RP_WORTH_KNOWING, "this node has no NVIDIA driver");
        rp_prescribe(doctor, "to check a GPU node, run this there, with srun");
    } else if (!answer || obstacle[1]) {
        /* Login nodes often have the library and no device. */
        rp_find(doctor, SUBJECT, RP_RISKY, "Reprieve cannot use a GPU here: %s",
                answer ? obstacle + 1 : rp_error());
        rp_prescribe(doctor, "unless this is a node without GPUs, mend that before training on it");
    } else {
        rp_find(doctor, SUBJECT, RP_FINE, "the driver starts, and is for CUDA %ld.%ld",
                version / 1000, version % 1000 / 10);
        examine_nccl(doctor);
    }
    free(answer);
}
