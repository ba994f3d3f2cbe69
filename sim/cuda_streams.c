// Streams, and the jobs that take the time of their work.
#include "cuda_blocks.h"

// A device writes this many bytes of its memory per nanosecond, and copies half as many.
enum { FILL_RATE = 2000 };

// A copy from or to pageable memory takes this many times as long as a pinned one.
enum { PAGEABLE_SLOWDOWN = 4 };

enum { GREATEST_PRIORITY = -5 };

// How fast a device starts blocks, even empty ones. The largest grid would take days, so that time
// has a bound.
enum { BLOCKS_PER_MICROSECOND = 1638, MAX_TIMED_BLOCKS = 1 << 24 };

static void drop_stream(void *stream)
{
    capture_leave(stream);
}

static CUresult own_stream(CUcontext context, CUstream *stream)
{
    static _Thread_local CUstream last;
    uint64_t thread = this_thread();
    if (!last || last->thread != thread || last->object.context != context ||
        last->object.kind != KIND_STREAM) {
        ENTER();
        last = NULL;
        FOR_EACH_OBJECT (CUstream, other, KIND_STREAM) {
            if (other->thread == thread && other->object.context == context)
                last = other;
        }
        if (!last)
            TRY(cuStreamCreate(&last, 0));
        last->thread = thread;
    }
    *stream = last;
    return CUDA_SUCCESS;
}

CUresult stream_at(CUstream *stream)
{
    CUcontext context;
    if (*stream != CU_STREAM_LEGACY && *stream != CU_STREAM_PER_THREAD) {
        TRY(check_initialized());
        CHECK_OR_FAIL(object_is(*stream, KIND_STREAM), INVALID_HANDLE);
        context = (*stream)->object.context;
        return context_or_current(&context);
    }
    TRY(current_context(&context));
    if (*stream == CU_STREAM_PER_THREAD)
        return own_stream(context, stream);
    *stream = context->legacy;
    return CUDA_SUCCESS;
}

CUresult usable_stream(CUstream *stream)
{
    bool legacy = *stream == CU_STREAM_LEGACY;
    TRY(stream_at(stream));
    return legacy ? check_legacy_usable((*stream)->object.context) : CUDA_SUCCESS;
}

static bool is_on_device(const struct place *place)
{
    return is_device_address(place->address);
}

// Copies to and from the host use separate copy engines, and do not keep the device busy.
uint64_t duration_of(const struct work *work)
{
    if (work->type == CU_GRAPH_NODE_TYPE_KERNEL)
        return max_u64(work->kernel.duration, min_u64(work->kernel.blocks, MAX_TIMED_BLOCKS) /
                                                  BLOCKS_PER_MICROSECOND * 1000);
    if (work->type == CU_GRAPH_NODE_TYPE_MEMSET)
        return work->set.count * work->set.width / FILL_RATE;
    bool within = is_on_device(&work->copy.to) && is_on_device(&work->copy.from);
    return within ? 2 * work->copy.width * work->copy.height / FILL_RATE : 0;
}

// A kernel has a multiprocessor for each block. A copy or a memset has them all.
uint16_t width_of(const struct work *work, const struct device *device)
{
    uint64_t blocks = work->type == CU_GRAPH_NODE_TYPE_KERNEL ? work->kernel.blocks : UINT64_MAX;
    return (uint16_t)min_u64(blocks, device->multiprocessors);
}

static struct job transfer_job(const struct copy *copy)
{
    double bytes = copy->crosses_link ? (double)copy->width * (double)copy->height : 0;
    double ns =
        bytes * (copy->is_pageable ? PAGEABLE_SLOWDOWN : 1) * 1e9 / (double)state->link_rate;
    return (struct job){.kind = JOB_TRANSFER,
                        .count = copy->direction,
                        .value = ns < (double)INT64_MAX ? (uint64_t)ns : INT64_MAX};
}

struct job job_of(const struct work *work, const struct device *device)
{
    if (work->type == CU_GRAPH_NODE_TYPE_MEMCPY && state->link_rate &&
        (work->copy.crosses_link || work->copy.direction == TO_HOST))
        return transfer_job(&work->copy);
    bool meets = work->type == CU_GRAPH_NODE_TYPE_KERNEL && work->kernel.meeting;
    return (struct job){.kind = meets ? JOB_MEET : JOB_RUN,
                        .count = 1,
                        .value = meets ? work->kernel.meeting : duration_of(work),
                        .width = width_of(work, device)};
}

CUresult grow_for(CUcontext context, const struct work *work)
{
    if (work->type != CU_GRAPH_NODE_TYPE_KERNEL || !work->kernel.growth)
        return CUDA_SUCCESS;
    ENTER();
    CHECK_OR_FAIL(work->kernel.growth <= INT64_MAX, OUT_OF_MEMORY);
    return context_add_overhead(context, (int64_t)work->kernel.growth);
}

CUresult submit(CUstream stream, const struct work *work)
{
    if (stream->capture)
        return capture_work(stream, work);
    TRY(grow_for(stream->object.context, work));
    struct job job = job_of(work, stream->object.context->device);
    if (!is_strict()) {
        TRY(effect_apply_now(stream, work));
        if (work->type != CU_GRAPH_NODE_TYPE_KERNEL && !job.value)
            return CUDA_SUCCESS;
    }
    wait_for_queue_space(stream);
    return is_strict() && has_effect(work) ? effect_queue(stream, job, work)
                                           : stream_push(stream, job);
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    TRY(context_or_current(&context));
    TRY(check_context_idle(context));
    TRY(check_safe());
    struct origin scope = work_so_far(context, NULL);
    SCOPED_MARK_LIST(work);
    TRY(list_work(context, &work));
    wait_for_mark_list(&work);
    return end_synchronize(&scope);
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuStreamCreate(CUstream *created, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(created && flags <= CU_STREAM_NON_BLOCKING);
    NEW_OBJECT(CUstream, stream, KIND_STREAM, context, drop_stream);
    stream->flags = flags;
    *created = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    TRY(cuStreamCreate(stream, flags));
    (*stream)->priority = priority > 0                   ? 0
                          : priority < GREATEST_PRIORITY ? GREATEST_PRIORITY
                                                         : priority;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    TRY(current_context(&(CUcontext){NULL}));
    if (least)
        *least = 0;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

static CUresult priority_of(CUstream stream, int *priority)
{
    TRY(stream_at(&stream));
    CHECK_ARGUMENT(priority);
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

DEFINE_WITH_PER_THREAD(cuStreamGetPriority, _ptsz, (CUstream stream, int *priority),
                       priority_of(OR_DEFAULT(stream), priority))

CUresult cuStreamDestroy_v2(CUstream stream)
{
    ENTER();
    CHECK_OR_FAIL(object_is(stream, KIND_STREAM), INVALID_HANDLE);
    object_delete(stream);
    return CUDA_SUCCESS;
}

static CUresult finish(CUstream stream, bool wait)
{
    TRY(usable_stream(&stream));
    TRY(check_not_capturing(stream));
    TRY(check_safe());
    struct origin scope = work_so_far(stream->object.context, stream);
    if (!wait)
        return outcome_of(&scope, marks_are_done(work_of_stream(stream)));
    wait_for_marks(work_of_stream(stream));
    return end_synchronize(&scope);
}

static CUresult describe(CUstream stream, CUcontext *context, CUdevice *ordinal, unsigned *flags)
{
    TRY(stream_at(&stream));
    CHECK_ARGUMENT(context || ordinal || flags);
    CHECK_OR_FAIL(!context || !stream->object.context->green_parent || state->cuda_version >= 13000,
                  NOT_SUPPORTED);
    if (context)
        *context = stream->object.context;
    if (ordinal)
        *ordinal = stream->object.context->ordinal;
    if (flags)
        *flags = stream->flags;
    return CUDA_SUCCESS;
}

DEFINE_WITH_PER_THREAD(cuStreamSynchronize, _ptsz, (CUstream stream),
                       finish(OR_DEFAULT(stream), true))
DEFINE_WITH_PER_THREAD(cuStreamQuery, _ptsz, (CUstream stream), finish(OR_DEFAULT(stream), false))
DEFINE_WITH_PER_THREAD(cuStreamGetCtx, _ptsz, (CUstream stream, CUcontext *context),
                       describe(OR_DEFAULT(stream), context, NULL, NULL))
DEFINE_WITH_PER_THREAD(cuStreamGetDevice, _ptsz, (CUstream stream, CUdevice *ordinal),
                       describe(OR_DEFAULT(stream), NULL, ordinal, NULL))
DEFINE_WITH_PER_THREAD(cuStreamGetFlags, _ptsz, (CUstream stream, unsigned *flags),
                       describe(OR_DEFAULT(stream), NULL, NULL, flags))
