#include "gpu/collectives.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <unistd.h>

#define LIBRARY "libnccl.so.2"
#define CONFIG_MAGIC 0xcafebeef
#define CONFIG_VERSION 21700
#define UNSET INT_MIN

struct rp_nccl_calls rp_nccl;

static reprieve_status look_up(void *library)
{
#define ENTRY(name) "nccl" #name, (void **)&rp_nccl.name
    static const struct {
        const char *name;
        void **place;
    } calls[] = {
        {ENTRY(AllReduce)},      {ENTRY(CommAbort)},         {ENTRY(CommCount)},
        {ENTRY(CommDestroy)},    {ENTRY(CommGetAsyncError)}, {ENTRY(CommInitRankConfig)},
        {ENTRY(GetErrorString)}, {ENTRY(GetUniqueId)},
    };
    for (size_t i = 0; i < RP_COUNT(calls); i++)
        if (!(*calls[i].place = dlsym(library, calls[i].name)))
            return rp_fail(REPRIEVE_ERR_GPU, "this NCCL is too old: it lacks %s; use 2.17 or later",
                           calls[i].name);
    *(void **)&rp_nccl.CommRevoke = dlsym(library, "ncclCommRevoke");
    return REPRIEVE_OK;
}

static reprieve_status open_library(bool must_be_loaded)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    /* A communicator means nothing to another copy. */
    if (!library && must_be_loaded)
        return rp_fail(REPRIEVE_ERR_GPU, "the program has not loaded " LIBRARY "; if it links NCCL "
                                         "statically, attach no communicator");
    if (!library && !(library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL)))
        return rp_fail(REPRIEVE_ERR_GPU, "this node has no NCCL: %s", dlerror());
    return look_up(library);
}

reprieve_status rp_nccl_load(bool must_be_loaded)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_loaded;
    pthread_mutex_lock(&lock);
    reprieve_status status = is_loaded ? REPRIEVE_OK : open_library(must_be_loaded);
    is_loaded = !status;
    pthread_mutex_unlock(&lock);
    return status;
}

reprieve_status rp_nccl_status(int result, const char *deed)
{
    return result ? rp_fail(REPRIEVE_ERR_GPU, "cannot %s: %s (NCCL error %d)", deed,
                            rp_nccl.GetErrorString(result), result)
                  : REPRIEVE_OK;
}

reprieve_status rp_nccl_connect(void **comm, const rp_nccl_id *id, uint32_t rank, uint32_t ranks)
{
    /* Blocking, because the other kind starts a thread for each collective. */
    rp_nccl_config config = {.size = sizeof config,
                             .magic = CONFIG_MAGIC,
                             .version = CONFIG_VERSION,
                             .blocking = 1,
                             .cluster_size = UNSET,
                             .min_blocks = 1,
                             .max_blocks = 1};
    int result = rp_nccl.CommInitRankConfig(comm, (int)ranks, *id, (int)rank, &config);
    /* NCCL_COMM_BLOCKING can overrule that. */
    while (result == RP_NCCL_IN_PROGRESS) {
        usleep(1000);
        int failure = rp_nccl.CommGetAsyncError(*comm, &result);
        result = failure ? failure : result;
    }
    return rp_nccl_status(result, "make a communicator for the vote");
}
