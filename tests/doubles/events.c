/* An event is the mark of its latest record. */
#include <stdlib.h>

#include "model.h"

struct CUevent_st {
    CUcontext context;
    mark place;
    bool captured;
};

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    ENTER();
    CUcontext context;
    TRY(model_current(&context));
    *event = model_zeroed(sizeof **event);
    (*event)->context = context;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    ENTER();
    REQUIRE(event, INVALID_HANDLE);
    CUresult fault = event->context->fault;
    free(event);
    return fault;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    ENTER();
    TRY(model_resolve(&stream));
    REQUIRE(event && event->context == stream->context, INVALID_HANDLE);
    TRY(model_queue(stream, NULL, NULL, false, (mark){0}));
    event->place = model_end_of(stream);
    event->captured = stream->capture;
    return CUDA_SUCCESS;
}

static CUresult may_ask(CUevent event)
{
    REQUIRE(event, INVALID_HANDLE);
    TRY(event->context->fault);
    if (event->captured) {
        model_uncaptured(event->place.stream);
        return CUDA_ERROR_CAPTURED_EVENT;
    }
    return model_unsafe_call();
}

CUresult cuEventQuery(CUevent event)
{
    ENTER();
    TRY(may_ask(event));
    return model_reached(event->place) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    ENTER();
    TRY(may_ask(event));
    return model_await(event->place);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    (void)flags;
    ENTER();
    TRY(model_resolve(&stream));
    REQUIRE(event, INVALID_HANDLE);
    /* A capture that spreads to a second stream is not modelled. */
    REQUIRE(!event->captured || event->place.stream == stream, NOT_SUPPORTED);
    if (event->place.stream && !event->captured && model_uncaptured(stream))
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    return model_queue(stream, NULL, NULL, false, event->place);
}
