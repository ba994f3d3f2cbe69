// Events. Each is the time at which the work before it ends.
#include "cuda_work.h"

CUresult cuEventCreate(CUevent *made, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(made && flags < 2 * CU_EVENT_INTERPROCESS);
    REQUIRE(flags & CU_EVENT_DISABLE_TIMING || !(flags & CU_EVENT_INTERPROCESS));
    NEW(CUevent, event, KIND_EVENT, context, NULL);
    event->flags = flags;
    *made = event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    ENTER();
    UNLESS(object_is(event, KIND_EVENT), INVALID_HANDLE);
    object_delete(event);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream)
{
    ENTER();
    TRY(usable_stream(&stream));
    UNLESS(object_is(event, KIND_EVENT) && event->object.context == stream->object.context,
           INVALID_HANDLE);
    if (stream->capture)
        return capture_record(stream, event);
    uint64_t now = now_ns(), end = stream->busy_until;
    event->time = end > now ? end : now;
    event->capture_id = 0;
    return CUDA_SUCCESS;
}

static CUresult await(CUstream stream, CUevent event, unsigned flags)
{
    ENTER();
    TRY(usable_stream(&stream));
    UNLESS(object_is(event, KIND_EVENT), INVALID_HANDLE);
    UNLESS(!flags, NOT_SUPPORTED);
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    stream_delay(stream, event->time);
    return CUDA_SUCCESS;
}

TWINS(cuEventRecord, _ptsz, (CUevent event, CUstream stream), record(event, ON(stream)))
TWINS(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
      await(ON(stream), event, flags))

static CUresult time_of(CUevent event, uint64_t *time)
{
    ENTER();
    UNLESS(object_is(event, KIND_EVENT), INVALID_HANDLE);
    TRY(check_event_outside(event));
    TRY(check_safe());
    *time = event->time;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    uint64_t time;
    TRY(time_of(event, &time));
    return time <= now_ns() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    uint64_t time;
    TRY(time_of(event, &time));
    return synchronize_until(time);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end)
{
    uint64_t from, to, now = now_ns();
    TRY(time_of(start, &from));
    TRY(time_of(end, &to));
    REQUIRE(milliseconds);
    UNLESS(from && to && !((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE);
    UNLESS(from <= now && to <= now, NOT_READY);
    *milliseconds = (float)(int64_t)(to - from) / 1e6F;
    return CUDA_SUCCESS;
}
