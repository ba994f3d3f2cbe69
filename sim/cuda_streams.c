// Streams. Jobs only take time: work has its effect on memory when it is queued.
#include "cuda_blocks.h"

// A device writes this many bytes of its memory per nanosecond, and copies half as many.
enum { FILL_RATE = 2000 };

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

// Copies to and from the host use separate copy engines, whose time is not simulated.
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

CUresult apply_side_effects(CUcontext context, const struct work *work)
{
    if (work->type != CU_GRAPH_NODE_TYPE_KERNEL)
        return perform_copy(work);
    // As on a GPU, the launch of a kernel that faults succeeds.
    if (work->kernel.faults || (work->kernel.multiplies && perform_product(&work->kernel.product)))
        context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!work->kernel.growth)
        return CUDA_SUCCESS;
    ENTER();
    CHECK_OR_FAIL(work->kernel.growth <= INT64_MAX, OUT_OF_MEMORY);
    return context_add_overhead(context, (int64_t)work->kernel.growth);
}

CUresult submit(CUstream stream, const struct work *work)
{
    if (stream->capture)
        return capture_work(stream, work);
    TRY(apply_side_effects(stream->object.context, work));
    struct job job = {.kind = JOB_RUN, .count = 1, .value = duration_of(work)};
    if (work->type != CU_GRAPH_NODE_TYPE_KERNEL && !job.value)
        return CUDA_SUCCESS;
    if (work->type == CU_GRAPH_NODE_TYPE_KERNEL && work->kernel.meeting)
        job = (struct job){.kind = JOB_MEET, .count = 1, .value = work->kernel.meeting};
    job.width = width_of(work, stream->object.context->device);
    wait_for_queue_space(stream);
    return stream_push(stream, job);
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    TRY(context_or_current(&context));
    TRY(check_context_idle(context));
    TRY(check_safe());
    return synchronize(work_of_context(context));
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
    if (wait)
        return synchronize(work_of_stream(stream));
    return marks_are_done(work_of_stream(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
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
