/* Trains on a GPU for each MPI rank, with NCCL, and loses no step when it is stopped. The loop
 * never waits for the GPU. */
#include <cuda.h>
#include <inttypes.h>
#include <mpi.h>
#include <nccl.h>
#include <reprieve_cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include "fit.h"
#include "fit_image.h"

#define MUST(call) must((int)(call), #call)

static int rank, ranks, device;
static CUstream stream;
static CUfunction gradient, update;
static ncclComm_t comm;
static struct fit fit;

static void must(int result, const char *call)
{
    if (!result)
        return;
    fprintf(stderr, "train: %s failed with error %d\n", call, result);
    exit(EXIT_FAILURE);
}

static float *zeros_on_device(void)
{
    CUdeviceptr address;
    MUST(cuMemAlloc(&address, FIT_WEIGHTS * sizeof(float)));
    MUST(cuMemsetD32Async(address, 0, FIT_WEIGHTS, stream));
    return (float *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void set_up(void)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int devices;
    CUdevice handle;
    CUcontext context;
    MUST(cuInit(0));
    MUST(cuDeviceGetCount(&devices));
    device = rank % devices;
    MUST(cuDeviceGet(&handle, device));
    MUST(cuDevicePrimaryCtxRetain(&context, handle));
    MUST(cuCtxSetCurrent(context));
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

    CUmodule module;
    MUST(cuModuleLoadData(&module, fit_image));
    MUST(cuModuleGetFunction(&gradient, module, "fit_gradient"));
    MUST(cuModuleGetFunction(&update, module, "fit_update"));
    fit = (struct fit){zeros_on_device(), zeros_on_device(), zeros_on_device(), 0};

    ncclUniqueId id;
    if (rank == 0)
        MUST(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    MUST(ncclCommInitRank(&comm, ranks, id, rank));
}

static reprieve_status restore(reprieve_run *run)
{
    const uint64_t shape[] = {FIT_WEIGHTS};
    reprieve_status status;
    if ((status = reprieve_use_stream(run, device, stream)) ||
        (status = reprieve_attach_nccl(run, comm, device, stream, 0)) ||
        (status =
             reprieve_register_replicated(run, "weights", fit.weights, REPRIEVE_F32, 1, shape)) ||
        (status = reprieve_register_replicated(run, "velocities", fit.velocities, REPRIEVE_F32, 1,
                                               shape)))
        return status;
    return reprieve_restore(run);
}

static CUresult launch(CUfunction kernel)
{
    return cuLaunchKernel(kernel, 1, 1, 1, FIT_WEIGHTS, 1, 1, 0, stream, (void *[]){&fit}, NULL);
}

static reprieve_status train(reprieve_run *run, uint64_t total)
{
    if (rank == 0)
        printf("starting after %" PRIu64 " steps\n", reprieve_completed(run));
    uint64_t step;
    reprieve_status status;
    while ((status = reprieve_next(run, total, &step)) == REPRIEVE_OK) {
        fit.sample = step * ranks + rank;
        if (launch(gradient) ||
            ncclAllReduce(fit.gradients, fit.gradients, FIT_WEIGHTS, ncclFloat32, ncclSum, comm,
                          stream) ||
            launch(update))
            return reprieve_fail(REPRIEVE_ERR_PROGRAM, "cannot queue a step");
        if (rank == 0 && step % 100 == 0)
            printf("step %" PRIu64 " queued\n", step);
    }
    if (rank == 0 && status == REPRIEVE_STOPPED)
        printf("stopped after %" PRIu64 " steps\n", reprieve_completed(run));
    return status;
}

static void report(void)
{
    float weights[FIT_WEIGHTS], error = 0;
    MUST(cuStreamSynchronize(stream));
    MUST(cuMemcpyDtoH(weights, (CUdeviceptr)fit.weights, sizeof weights));
    for (uint32_t i = 0; i < FIT_WEIGHTS; i++)
        error += (weights[i] - fit_truth(i)) * (weights[i] - fit_truth(i));
    printf("squared error %.9g\n", error);
}

int main(int argc, char **argv)
{
    char *rest = "";
    uint64_t total = argc > 2 ? strtoull(argv[2], &rest, 10) : 10000;
    if (argc < 2 || argc > 3 || *rest) {
        fputs("usage: train-cuda CHECKPOINT_DIRECTORY [STEPS]\n", stderr);
        return EXIT_FAILURE;
    }
    MPI_Init(&argc, &argv);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    set_up();

    reprieve_run *run;
    reprieve_status status = reprieve_open(&run, argv[1], NULL);
    if (status == REPRIEVE_OK)
        status = restore(run);
    if (status == REPRIEVE_OK)
        status = train(run, total);
    if (status < 0)
        reprieve_abandon(run);
    if (status < 0 || reprieve_close(run) < 0) {
        /* The communicator may have been aborted, and other ranks may be gone. */
        fprintf(stderr, "train: %s\n", reprieve_error());
        return EXIT_FAILURE;
    }
    if (rank == 0 && status == REPRIEVE_FINISHED)
        report();
    ncclCommDestroy(comm);
    MPI_Finalize();
    return status == REPRIEVE_STOPPED ? REPRIEVE_EXIT_STOPPED : EXIT_SUCCESS;
}
