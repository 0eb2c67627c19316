/* The GPU's part of a build without the CUDA Toolkit. */
#include "base/error.h"
#include "gpu/transfer.h"
#include "gpu/voter.h"
#include "reprieve_cuda.h"

static reprieve_status absent(void)
{
    return rp_fail(REPRIEVE_ERR_GPU,
                   "this build of reprieve has no GPU support; build it with nvcc on the PATH");
}

reprieve_status reprieve_cuda_add_callback(int device, void *stream,
                                           reprieve_stream_callback *callback, void *argument)
{
    (void)device, (void)stream, (void)callback, (void)argument;
    return absent();
}

reprieve_status reprieve_cuda_done(int device, void *stream, reprieve_future **future)
{
    (void)device, (void)stream;
    if (future)
        *future = NULL;
    return absent();
}

reprieve_status reprieve_future_poll(reprieve_future *future)
{
    (void)future;
    return absent();
}

reprieve_status reprieve_future_wait(reprieve_future *future, int64_t timeout_ms)
{
    (void)future, (void)timeout_ms;
    return absent();
}

bool reprieve_future_cancel(reprieve_future *future)
{
    (void)future;
    return false;
}

reprieve_status reprieve_future_fd(reprieve_future *future, int *fd)
{
    (void)future;
    if (fd)
        *fd = -1;
    return absent();
}

void *reprieve_future_stream(const reprieve_future *future)
{
    (void)future;
    return NULL;
}

void reprieve_future_free(reprieve_future *future)
{
    (void)future;
}

reprieve_status reprieve_cuda_copy(int device, void *stream, void *to, const void *from,
                                   size_t size)
{
    (void)device, (void)stream, (void)to, (void)from, (void)size;
    return absent();
}

reprieve_status reprieve_cuda_check(void)
{
    return absent();
}

/* With no rp_gpu and no rp_voter, the calls that take one are never reached. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

reprieve_status rp_gpu_use(rp_gpu **gpu, int device, void *stream)
{
    return absent();
}

void rp_gpu_free(rp_gpu *gpu)
{
}

reprieve_status rp_gpu_holds(rp_gpu *gpu, const void *data, bool *on_device)
{
    return absent();
}

reprieve_status rp_gpu_prepare(rp_gpu *gpu, uint64_t spared)
{
    return absent();
}

bool rp_gpu_has_room(const rp_gpu *gpu, uint64_t size)
{
    return false;
}

bool rp_gpu_pin(const rp_gpu *gpu, void *bytes, size_t size)
{
    return false;
}

bool rp_gpu_unpin(const rp_gpu *gpu, void *bytes)
{
    return false;
}

reprieve_status rp_image_new(rp_image **image, rp_gpu *gpu, const rp_extent *extents, size_t count,
                             bool snapshot)
{
    return absent();
}

bool rp_image_is_snapshot(const rp_image *image)
{
    return false;
}

reprieve_status rp_image_fetch(rp_image *image, uint64_t chunk, size_t size, char *bytes,
                               uint32_t crcs[RP_TRANSFER_CHUNKS_MAX])
{
    return absent();
}

reprieve_status rp_image_deliver(rp_image *image, uint64_t chunk, size_t size, const char *bytes,
                                 uint32_t crcs[RP_TRANSFER_CHUNKS_MAX])
{
    return absent();
}

void rp_image_free(rp_image *image)
{
}

reprieve_status rp_voter_new(rp_voter **made, const rp_voter_setup *setup, char id[RP_VOTER_ID_MAX])
{
    *made = NULL;
    *id = '\0';
    return absent();
}

reprieve_status rp_voter_start(rp_voter *voter, const char *id)
{
    return absent();
}

void rp_voter_free(rp_voter *voter)
{
}

reprieve_status rp_voter_read(rp_voter *voter, uint32_t *reasons)
{
    *reasons = 0;
    return absent();
}

reprieve_status rp_voter_cast(rp_voter *voter, uint64_t step)
{
    return absent();
}

reprieve_status rp_voter_drain(rp_voter *voter)
{
    return absent();
}

void rp_voter_wish(rp_voter *voter, uint32_t reasons)
{
}

void rp_voter_excuse(rp_voter *voter, bool is_excused)
{
}

void rp_voter_doom(rp_voter *voter)
{
}

void rp_voter_forget_abort(void)
{
}
/* NOLINTEND(misc-unused-parameters) */
