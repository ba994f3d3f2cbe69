// Streams. A device runs kernels in order of arrival and they have no effects, so a stream needs
// only the time at which its last one ends, and a copy can be done as it is queued.
#include "cuda_blocks.h"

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
        EACH(CUstream, other, KIND_STREAM)
        {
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
        UNLESS(object_is(*stream, KIND_STREAM), INVALID_HANDLE);
        context = (*stream)->object.context;
        return given_context(&context);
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

static void postpone(_Atomic uint64_t *time, uint64_t until)
{
    uint64_t seen = *time;
    while (seen < until && !atomic_compare_exchange_weak(time, &seen, until))
        continue;
}

void stream_delay(CUstream stream, uint64_t until)
{
    CUcontext context = stream->object.context;
    postpone(&stream->busy_until, until);
    postpone(&context->busy_until, until);
    if (!(stream->flags & CU_STREAM_NON_BLOCKING))
        postpone(&context->legacy->busy_until, until);
}

CUresult submit(CUstream stream, const struct work *work)
{
    CUcontext context = stream->object.context;
    if (stream->capture)
        return capture_work(stream, work);
    if (work->type != CU_GRAPH_NODE_TYPE_KERNEL)
        return perform_copy(work);
    if (work->kernel.growth) {
        ENTER();
        UNLESS(work->kernel.growth <= INT64_MAX, OUT_OF_MEMORY);
        TRY(context_hide(context, (int64_t)work->kernel.growth));
    }
    stream_delay(stream, device_run(context->device, work->kernel.duration));
    return CUDA_SUCCESS;
}

void wait_until(uint64_t time)
{
    for (uint64_t now; (now = now_ns()) < time;)
        sleep_ns(time - now);
}

CUresult synchronize_until(uint64_t time)
{
    wait_until(time);
    ENTER();
    pools_release();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    TRY(given_context(&context));
    TRY(check_context_idle(context));
    TRY(check_safe());
    return synchronize_until(context->busy_until);
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuStreamCreate(CUstream *made, unsigned flags)
{
    ENTER();
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(made && flags <= CU_STREAM_NON_BLOCKING);
    NEW(CUstream, stream, KIND_STREAM, context, drop_stream);
    stream->flags = flags;
    *made = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    (void)priority;
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    ENTER();
    UNLESS(object_is(stream, KIND_STREAM), INVALID_HANDLE);
    object_delete(stream);
    return CUDA_SUCCESS;
}

static CUresult finish(CUstream stream, bool wait)
{
    TRY(usable_stream(&stream));
    TRY(check_not_capturing(stream));
    TRY(check_safe());
    if (wait)
        return synchronize_until(stream->busy_until);
    return stream->busy_until <= now_ns() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult describe(CUstream stream, CUcontext *context, CUdevice *ordinal, unsigned *flags)
{
    TRY(stream_at(&stream));
    REQUIRE(context || ordinal || flags);
    if (context)
        *context = stream->object.context;
    if (ordinal)
        *ordinal = stream->object.context->ordinal;
    if (flags)
        *flags = stream->flags;
    return CUDA_SUCCESS;
}

TWINS(cuStreamSynchronize, _ptsz, (CUstream stream), finish(ON(stream), true))
TWINS(cuStreamQuery, _ptsz, (CUstream stream), finish(ON(stream), false))
TWINS(cuStreamGetCtx, _ptsz, (CUstream stream, CUcontext *context),
      describe(ON(stream), context, NULL, NULL))
TWINS(cuStreamGetDevice, _ptsz, (CUstream stream, CUdevice *ordinal),
      describe(ON(stream), NULL, ordinal, NULL))
TWINS(cuStreamGetFlags, _ptsz, (CUstream stream, unsigned *flags),
      describe(ON(stream), NULL, NULL, flags))
