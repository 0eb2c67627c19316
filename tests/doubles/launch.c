/* Loads and launches. An image is never read: a kernel is found by its name in kernels.c. */
#include <setjmp.h>
#include <string.h>

#include "model.h"

#define THREADS_MAX 1024
#define RECENT 8

struct CUlib_st {
    CUlibrary next;
    bool loaded[DEVICES_MAX];
};

/* A kernel and a function are both this. Only a function has a context. */
typedef struct handle {
    struct handle *next;
    const model_kernel *kernel;
    CUlibrary library;
    CUcontext context;
} handle;

typedef struct {
    const handle *function;
    uint32_t blocks, threads;
    _Alignas(max_align_t) char job[];
} launch;

static CUlibrary libraries;
static handle *handles;
static atomic_size_t library_loads;

static _Thread_local struct {
    CUcontext context;
    jmp_buf way_out;
    CUresult fault;
    span recent[RECENT]; /* saves taking the lock for each access */
    unsigned misses;
} running;

void model_trap(CUresult fault)
{
    running.fault = fault;
    longjmp(running.way_out, 1);
}

bool model_has_failed(void)
{
    return running.context->fault;
}

/* Its state is the thread's own, and it is most of what a kernel does. */
__attribute__((no_sanitize("thread"))) void *model_at(uint64_t address, size_t size,
                                                      size_t alignment)
{
    if (address & (alignment - 1))
        model_trap(CUDA_ERROR_MISALIGNED_ADDRESS);
    for (const span *each = running.recent; each < running.recent + RECENT; each++)
        if (address - each->address < each->size && size <= each->size - (address - each->address))
            return each->bytes + (address - each->address);
    pthread_mutex_lock(&model_lock);
    span within = running.recent[running.misses++ % RECENT] = model_span(address);
    pthread_mutex_unlock(&model_lock);
    void *bytes = span_at(within, address, size);
    if (!bytes)
        model_trap(CUDA_ERROR_ILLEGAL_ADDRESS);
    return bytes;
}

static CUresult run(void *argument)
{
    const launch *wanted = argument;
    memset(&running, 0, sizeof running);
    running.context = wanted->function->context;
    if (!setjmp(running.way_out))
        wanted->function->kernel->run(wanted->job, wanted->blocks, wanted->threads);
    return running.fault;
}

size_t double_library_loads(void)
{
    return library_loads;
}

static CUlibrary add_library(void)
{
    CUlibrary library = model_zeroed(sizeof *library);
    library->next = libraries;
    return libraries = library;
}

static void *handle_of(const model_kernel *kernel, CUlibrary library, CUcontext context)
{
    for (handle *each = handles; each; each = each->next)
        if (each->kernel == kernel && each->library == library && each->context == context)
            return each;
    handle *added = model_zeroed(sizeof *added);
    *added = (handle){handles, kernel, library, context};
    return handles = added;
}

static const model_kernel *named(const char *name)
{
    for (const model_kernel *each = model_kernels; each->name; each++)
        if (strcmp(each->name, name) == 0)
            return each;
    return NULL;
}

static CUresult load(const model_kernel *kernel, CUlibrary library, CUfunction *function)
{
    CUcontext context;
    TRY(model_current(&context));
    REQUIRE(kernel, NOT_FOUND);
    if (!library->loaded[context->device])
        model_await_kernels(context);
    library->loaded[context->device] = true;
    *function = handle_of(kernel, library, context);
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options,
                           void **values, unsigned count)
{
    (void)jit_options, (void)jit_values, (void)jit_count, (void)options, (void)values, (void)count;
    ENTER();
    REQUIRE(image, INVALID_VALUE);
    TRY((CUresult)model_setting("DOUBLE_CUDA_LOAD_ERROR", CUDA_SUCCESS));
    library_loads++;
    *library = add_library();
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    ENTER();
    REQUIRE(library, INVALID_HANDLE);
    REQUIRE(named(name), NOT_FOUND);
    *kernel = handle_of(named(name), library, NULL);
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    ENTER();
    const handle *known = (handle *)kernel;
    REQUIRE(known, INVALID_HANDLE);
    return load(known->kernel, known->library, function);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER();
    CUcontext context;
    TRY(model_current(&context));
    REQUIRE(image, INVALID_VALUE);
    *module = (CUmodule)add_library();
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    ENTER();
    REQUIRE(module, INVALID_HANDLE);
    return load(named(name), (CUlibrary)module, function);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra)
{
    ENTER();
    TRY(model_resolve(&stream));
    const handle *known = (handle *)function;
    REQUIRE(known && known->context == stream->context, INVALID_HANDLE);
    REQUIRE(blocks && blocks <= INT32_MAX && threads && threads <= THREADS_MAX, INVALID_VALUE);
    REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared && !extra, NOT_SUPPORTED);
    size_t size = known->kernel->job_size;
    launch *wanted = model_zeroed(sizeof *wanted + size);
    *wanted = (launch){known, blocks, threads};
    if (size)
        memcpy(wanted->job, arguments[0], size);
    return model_queue(stream, run, wanted, true, (mark){0});
}
