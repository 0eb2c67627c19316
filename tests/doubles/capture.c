/* The rules of graph capture. What is captured is dropped. */
#include "model.h"

static _Thread_local CUstreamCaptureMode own_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult model_uncaptured(CUstream stream)
{
    if (!stream->capture)
        return CUDA_SUCCESS;
    stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static bool forbids_unsafe_calls(CUstream stream)
{
    if (pthread_equal(stream->capturer, pthread_self()))
        return own_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
               stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return own_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult model_unsafe_call(void)
{
    for (CUstream stream = model_streams; stream; stream = stream->next)
        if (stream->capture && forbids_unsafe_calls(stream))
            return model_uncaptured(stream);
    return CUDA_SUCCESS;
}

/* A capturing stream that this one would have to wait for, as the legacy stream. */
static CUstream implied_capture(CUstream stream)
{
    for (CUstream other = model_streams; other; other = other->next)
        if (other->capture && other->blocking && other->context->legacy == stream)
            return other;
    return NULL;
}

CUresult model_legacy_use(CUstream stream)
{
    CUstream other = implied_capture(stream);
    return other && model_uncaptured(other) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    TRY(model_usable());
    CUstreamCaptureMode before = own_mode;
    own_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER();
    TRY(model_resolve(&stream));
    REQUIRE(!implied_capture(stream), STREAM_CAPTURE_IMPLICIT);
    *status = stream->capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER();
    TRY(model_resolve(&stream));
    REQUIRE(stream != stream->context->legacy, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->capturer = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER();
    TRY(model_resolve(&stream));
    REQUIRE(stream->capture, ILLEGAL_STATE);
    REQUIRE(stream->capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                pthread_equal(stream->capturer, pthread_self()),
            STREAM_CAPTURE_WRONG_THREAD);
    bool whole = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = whole ? (CUgraph)stream : NULL;
    return whole ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return graph ? model_usable() : CUDA_ERROR_INVALID_VALUE;
}
