// Events. Each is the time at which the work before it ends, so the interval between two includes
// whatever else the device did meanwhile.
#include "abi/cuda_checkpoint.h"
#include "cuda_work.h"

// Returns whether an event has its time.
static bool settle(CUevent event)
{
    CUcontext context = event->object.context;
    if (!event->job || !job_is_done(context, event->job))
        return !event->job;
    uint64_t end = job_at(context->queue, event->job)->time;
    event->time = end > event->time ? end : event->time;
    event->job = 0;
    return true;
}

static void note_awaited(CUcontext context, uint64_t job)
{
    if (job && (!context->oldest_awaited || job < context->oldest_awaited))
        context->oldest_awaited = job;
}

void settle_events(CUcontext context)
{
    context->oldest_awaited = 0;
    EACH(CUevent, event, KIND_EVENT)
    {
        if (event->object.context == context && !settle(event))
            note_awaited(context, event->job);
    }
}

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

// Sets an event to the end of a job of its context.
static void stamp(CUevent event, uint64_t job)
{
    CUcontext context = event->object.context;
    event->time = realtime_ns();
    event->job = context->queue && context->queue->done < job ? job : 0;
    note_awaited(context, event->job);
    event->capture_id = 0;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    ENTER();
    TRY(given_context(&context));
    UNLESS(object_is(event, KIND_EVENT) && event->object.context == context, INVALID_HANDLE);
    TRY(check_context_idle(context));
    stamp(event, context->queue ? context->queue->queued : 0);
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
    stamp(event, stream->last_job);
    return CUDA_SUCCESS;
}

static CUresult await(CUstream stream, CUevent event, unsigned flags)
{
    TRY(usable_stream(&stream));
    await_room(stream->object.context);
    ENTER();
    UNLESS(object_is(event, KIND_EVENT), INVALID_HANDLE);
    UNLESS(!flags, NOT_SUPPORTED);
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    CUcontext theirs = event->object.context;
    if (theirs == stream->object.context)
        stream_follow(stream, event->job);
    else if (!settle(event))
        return stream_push(stream,
                           (struct job){.kind = JOB_AWAIT,
                                        .value = event->job,
                                        .count = (uint32_t)(theirs->queue - state->queues)});
    return CUDA_SUCCESS;
}

TWINS(cuEventRecord, _ptsz, (CUevent event, CUstream stream), record(event, ON(stream)))
TWINS(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
      await(ON(stream), event, flags))

// Gives a copy of an event, as it is now.
static CUresult look_at(CUevent event, struct CUevent_st *copy)
{
    ENTER();
    UNLESS(object_is(event, KIND_EVENT), INVALID_HANDLE);
    TRY(check_event_outside(event));
    settle(event);
    *copy = *event;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    struct CUevent_st seen;
    TRY(look_at(event, &seen));
    TRY(check_safe());
    return seen.job ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    struct CUevent_st seen;
    TRY(look_at(event, &seen));
    TRY(check_safe());
    return synchronize_job(seen.object.context, seen.job);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end)
{
    struct CUevent_st from, to;
    TRY(look_at(start, &from));
    TRY(look_at(end, &to));
    REQUIRE(milliseconds);
    UNLESS(from.time && to.time && !((from.flags | to.flags) & CU_EVENT_DISABLE_TIMING) &&
               from.object.context == to.object.context,
           INVALID_HANDLE);
    UNLESS(!from.job && !to.job, NOT_READY);
    *milliseconds = (float)(int64_t)(to.time - from.time) / 1e6F;
    return CUDA_SUCCESS;
}
