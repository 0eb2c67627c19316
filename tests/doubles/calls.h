/* The driver's calls that tests use beyond RP_CUDA_CALLS. */
#ifndef TESTS_CALLS_H
#define TESTS_CALLS_H

#define TEST_CUDA_CALLS(X)            \
    X(CtxSetCurrent, 4000)            \
    X(CtxSynchronize, 2000)           \
    X(DeviceGetCount, 2000)           \
    X(DevicePrimaryCtxRelease, 11000) \
    X(DriverGetVersion, 2020)         \
    X(EventSynchronize, 2000)         \
    X(GraphDestroy, 10000)            \
    X(LaunchHostFunc, 10000)          \
    X(MemcpyDtoDAsync, 3020)          \
    X(MemcpyDtoH, 3020)               \
    X(MemcpyHtoD, 3020)               \
    X(MemsetD8Async, 3020)            \
    X(ModuleGetFunction, 2000)        \
    X(ModuleLoadData, 2000)           \
    X(StreamBeginCapture, 10010)      \
    X(StreamEndCapture, 10000)        \
    X(StreamSynchronize, 2000)

#endif
