// Events. An event's time is when the work before it ends, so the interval between two includes
// whatever else the device did meanwhile.
#include "abi/cuda_checkpoint.h"
#include "cuda_work.h"

// Takes an event's time from its job if that has finished. Returns whether the time is final.
static bool resolve_time(CUevent event)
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

void resolve_event_times(CUcontext context)
{
    context->oldest_awaited = 0;
    FOR_EACH_OBJECT (CUevent, event, KIND_EVENT) {
        if (event->object.context == context && !resolve_time(event))
            note_awaited(context, event->job);
    }
}

CUresult cuEventCreate(CUevent *created, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(created && flags < 2 * CU_EVENT_INTERPROCESS);
    CHECK_ARGUMENT(flags & CU_EVENT_DISABLE_TIMING || !(flags & CU_EVENT_INTERPROCESS));
    NEW_OBJECT(CUevent, event, KIND_EVENT, context, NULL);
    event->flags = flags;
    *created = event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event)
{
    ENTER();
    CHECK_OR_FAIL(object_is(event, KIND_EVENT), INVALID_HANDLE);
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
    TRY(context_or_current(&context));
    CHECK_OR_FAIL(object_is(event, KIND_EVENT) && event->object.context == context, INVALID_HANDLE);
    TRY(check_context_idle(context));
    stamp(event, context->queue ? context->queue->queued : 0);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream)
{
    ENTER();
    TRY(usable_stream(&stream));
    CHECK_OR_FAIL(object_is(event, KIND_EVENT) && event->object.context == stream->object.context,
                  INVALID_HANDLE);
    if (stream->capture)
        return capture_record(stream, event);
    stamp(event, stream->last_job);
    return CUDA_SUCCESS;
}

static CUresult wait_for_event(CUstream stream, CUevent event, unsigned flags)
{
    TRY(usable_stream(&stream));
    wait_for_queue_space(stream->object.context);
    ENTER();
    CHECK_OR_FAIL(object_is(event, KIND_EVENT), INVALID_HANDLE);
    CHECK_OR_FAIL(!flags, NOT_SUPPORTED);
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    CUcontext theirs = event->object.context;
    if (theirs == stream->object.context)
        stream_follow(stream, event->job);
    else if (!resolve_time(event)) {
        return stream_push(stream,
                           (struct job){.kind = JOB_AWAIT,
                                        .value = event->job,
                                        .count = (uint32_t)(theirs->queue - state->queues)});
    }
    return CUDA_SUCCESS;
}

DEFINE_WITH_PER_THREAD(cuEventRecord, _ptsz, (CUevent event, CUstream stream),
                       record(event, OR_DEFAULT(stream)))
DEFINE_WITH_PER_THREAD(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
                       wait_for_event(OR_DEFAULT(stream), event, flags))

// Copies an event's current state.
static CUresult snapshot_event(CUevent event, struct CUevent_st *copy)
{
    ENTER();
    CHECK_OR_FAIL(object_is(event, KIND_EVENT), INVALID_HANDLE);
    TRY(check_event_outside(event));
    resolve_time(event);
    *copy = *event;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    struct CUevent_st snapshot;
    TRY(snapshot_event(event, &snapshot));
    TRY(check_safe());
    return snapshot.job ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
    struct CUevent_st snapshot;
    TRY(snapshot_event(event, &snapshot));
    TRY(check_safe());
    return synchronize_job(snapshot.object.context, snapshot.job);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end)
{
    struct CUevent_st from;
    struct CUevent_st to;
    TRY(snapshot_event(start, &from));
    TRY(snapshot_event(end, &to));
    CHECK_ARGUMENT(milliseconds);
    CHECK_OR_FAIL(from.time && to.time && !((from.flags | to.flags) & CU_EVENT_DISABLE_TIMING) &&
                      from.object.context == to.object.context,
                  INVALID_HANDLE);
    CHECK_OR_FAIL(!from.job && !to.job, NOT_READY);
    *milliseconds = (float)(int64_t)(to.time - from.time) / 1e6F;
    return CUDA_SUCCESS;
}
