// Events. A timed event is a job of its own, so it takes time, and needs its context to have the
// device. The interval between two includes whatever else the device did meanwhile.
#include "abi/cuda_checkpoint.h"
#include "abi/cuda_launches.h"
#include "cuda_work.h"

// Takes an event's time from those of its jobs that have finished.
static void resolve_time(CUevent event)
{
    while (event->mark.job && !may_be_pending(event->mark)) {
        event->time = max_u64(event->time, job_at(event->mark.queue, event->mark.job)->time);
        event->mark = event->more.count ? event->more.marks[--event->more.count] : (struct mark){0};
    }
}

static void drop_event(void *event)
{
    mark_list_clear(&((CUevent)event)->more);
}

void resolve_event_times(CUcontext context)
{
    FOR_EACH_OBJECT (CUevent, event, KIND_EVENT) {
        if (event->object.context != context)
            continue;
        resolve_time(event);
        channel_keep_time(context, event->mark);
    }
}

CUresult cuEventCreate(CUevent *created, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(created && flags < 2 * CU_EVENT_INTERPROCESS);
    CHECK_ARGUMENT(flags & CU_EVENT_DISABLE_TIMING || !(flags & CU_EVENT_INTERPROCESS));
    NEW_OBJECT(CUevent, event, KIND_EVENT, context, drop_event);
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

// Sets an event to the end of a stream's work.
static CUresult stamp(CUevent event, CUstream stream)
{
    // After a host copy, the copy engine takes the time.
    if (!(event->flags & CU_EVENT_DISABLE_TIMING))
        TRY(stream_push(
            stream, (struct job){.kind = stream->ends_with_transfer ? JOB_TRANSFER : JOB_STAMP}));
    TRY(stream_end(stream, &event->mark));
    channel_keep_time(event->object.context, event->mark);
    event->time = 1; // recorded; its job's end will be later
    event->capture_id = 0;
    event->more.count = 0;
    event->scope = work_so_far(stream->object.context, stream);
    return CUDA_SUCCESS;
}

// Sets an event to the end of a context's work, by way of its legacy stream.
static CUresult stamp_after_all(CUevent event, CUcontext context)
{
    struct marks work = work_of_context(context);
    for (int i = 0; i < MAX_CONTEXT_QUEUES; i++)
        TRY(stream_await(context->legacy, work.all[i]));
    return stamp(event, context->legacy);
}

// The same with no job, so that neither this call nor later work waits.
static CUresult watch_all(CUevent event, CUcontext context)
{
    event->more.count = 0;
    TRY(list_work(context, &event->more));
    event->mark = event->more.count ? event->more.marks[--event->more.count] : (struct mark){0};
    channel_keep_time(context, event->mark);
    event->time = realtime_ns();
    event->capture_id = 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    TRY(context_or_current(&context));
    if (!is_strict())
        wait_for_queue_space(context->legacy);
    ENTER();
    CHECK_OR_FAIL(object_is(event, KIND_EVENT) && event->object.context == context, INVALID_HANDLE);
    TRY(check_context_idle(context));
    TRY(is_strict() ? watch_all(event, context) : stamp_after_all(event, context));
    event->scope = work_so_far(context, NULL);
    return CUDA_SUCCESS;
}

static CUresult record(CUevent event, CUstream stream)
{
    TRY(check_initialized());
    TRY(usable_stream(&stream));
    wait_for_queue_space(stream);
    ENTER();
    CHECK_OR_FAIL(object_is(event, KIND_EVENT) && event->object.context == stream->object.context,
                  INVALID_HANDLE);
    return stream->capture ? capture_record(stream, event) : stamp(event, stream);
}

static CUresult wait_for_event(CUstream stream, CUevent event, unsigned flags)
{
    TRY(usable_stream(&stream));
    wait_for_queue_space(stream);
    ENTER();
    CHECK_OR_FAIL(object_is(event, KIND_EVENT), INVALID_HANDLE);
    CHECK_OR_FAIL(!flags, NOT_SUPPORTED);
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    for (size_t i = 0; i < event->more.count; i++)
        TRY(stream_await(stream, event->more.marks[i]));
    return stream_await(stream, event->mark);
}

DEFINE_WITH_PER_THREAD(cuEventRecord, _ptsz, (CUevent event, CUstream stream),
                       record(event, OR_DEFAULT(stream)))
DEFINE_WITH_PER_THREAD(cuEventRecordWithFlags, _ptsz,
                       (CUevent event, CUstream stream, unsigned flags),
                       flags ? CUDA_ERROR_NOT_SUPPORTED : record(event, OR_DEFAULT(stream)))
DEFINE_WITH_PER_THREAD(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
                       wait_for_event(OR_DEFAULT(stream), event, flags))

static CUresult copy_event(CUevent event, struct CUevent_st *copy)
{
    ENTER();
    CHECK_OR_FAIL(object_is(event, KIND_EVENT), INVALID_HANDLE);
    TRY(check_event_outside(event));
    resolve_time(event);
    *copy = *event;
    return CUDA_SUCCESS;
}

// Copies an event's current state. The simulation advances outside the lock, so that other threads
// can launch meanwhile.
static CUresult snapshot_event(CUevent event, struct CUevent_st *copy)
{
    TRY(copy_event(event, copy));
    if (copy->mark.job && poll_job(copy->mark))
        TRY(copy_event(event, copy));
    effects_apply();
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    struct CUevent_st snapshot;
    TRY(snapshot_event(event, &snapshot));
    TRY(check_safe());
    return outcome_of(&snapshot.scope, !snapshot.mark.job);
}

static CUresult list_jobs(CUevent event, struct mark_list *jobs, struct origin *scope)
{
    ENTER();
    struct CUevent_st snapshot;
    TRY(copy_event(event, &snapshot));
    *scope = snapshot.scope;
    for (size_t i = 0; i < snapshot.more.count; i++)
        TRY(mark_list_add(jobs, snapshot.more.marks[i]));
    return mark_list_add(jobs, snapshot.mark);
}

CUresult cuEventSynchronize(CUevent event)
{
    struct origin scope;
    SCOPED_MARK_LIST(jobs);
    TRY(list_jobs(event, &jobs, &scope));
    TRY(check_safe());
    wait_for_mark_list(&jobs);
    return end_synchronize(&scope);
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
    CHECK_OR_FAIL(!from.mark.job && !to.mark.job, NOT_READY);
    *milliseconds = (float)(int64_t)(to.time - from.time) / 1e6F;
    return CUDA_SUCCESS;
}
