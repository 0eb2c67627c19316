/* The calls that need no cuInit(): look-up by name and version, and the text of an error. */
#include <string.h>

#include "model.h"

#include "calls.h"
#include "gpu/driver.h"

typedef void (*any_call)(void);

/* It does not compile unless the double's call has the signature of that version. */
#define ENTRY(name, version) \
    {"cu" #name, version, (any_call) _Generic(&cu##name, PFN_cu##name##_v##version : cu##name)},

static const struct {
    const char *name;
    int version;
    any_call call;
} calls[] = {
    /* Later signatures under the same names, which the double lacks. */
    {"cuCtxGetDevice", 13000, NULL},
    {"cuCtxSynchronize", 13000, NULL},
    {"cuStreamGetCtx", 12050, NULL},
    RP_CUDA_CALLS(ENTRY) TEST_CUDA_CALLS(ENTRY)};

CUresult cuDriverGetVersion(int *version)
{
    *version = (int)model_setting("DOUBLE_CUDA_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **call, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *outcome)
{
    int own;
    cuDriverGetVersion(&own);
    *call = NULL;
    REQUIRE(version <= own, INVALID_VALUE);
    REQUIRE(flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NOT_SUPPORTED);
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        if (strcmp(calls[i].name, name) != 0)
            continue;
        found = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (calls[i].version <= version) {
            memcpy(call, &calls[i].call, sizeof *call);
            found = *call ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
            break;
        }
    }
    if (outcome)
        *outcome = found;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    static const char *const texts[] = {
        [CUDA_SUCCESS] = "no error",
        [CUDA_ERROR_INVALID_VALUE] = "invalid argument",
        [CUDA_ERROR_OUT_OF_MEMORY] = "out of memory",
        [CUDA_ERROR_NOT_INITIALIZED] = "initialization error",
        [CUDA_ERROR_NO_DEVICE] = "no CUDA-capable device is detected",
        [CUDA_ERROR_INVALID_DEVICE] = "invalid device ordinal",
        [CUDA_ERROR_INVALID_CONTEXT] = "invalid device context",
        [CUDA_ERROR_NO_BINARY_FOR_GPU] = "no kernel image is available for execution on the device",
        [CUDA_ERROR_INVALID_HANDLE] = "invalid resource handle",
        [CUDA_ERROR_NOT_FOUND] = "named symbol not found",
        [CUDA_ERROR_NOT_READY] = "device not ready",
        [CUDA_ERROR_ILLEGAL_ADDRESS] = "an illegal memory access was encountered",
        [CUDA_ERROR_MISALIGNED_ADDRESS] = "misaligned address",
        [CUDA_ERROR_LAUNCH_FAILED] = "unspecified launch failure",
        [CUDA_ERROR_NOT_PERMITTED] = "operation not permitted",
        [CUDA_ERROR_NOT_SUPPORTED] = "operation not supported",
        [CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED] =
            "operation not permitted when stream is capturing",
    };
    *text = error < sizeof texts / sizeof *texts ? texts[error] : NULL;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
