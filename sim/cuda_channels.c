// Orders the work of streams. As on a real GPU, a context has a few hardware queues (channels) that
// its streams share, and the work in one channel runs in order. The legacy stream has the first.
#include <stdlib.h>

#include "cuda_blocks.h"

struct channel {
    struct queue *queue;        // NULL until it has work
    uint64_t last_blocking_job; // of the streams that synchronize with the legacy stream
    uint64_t oldest_kept;       // the oldest job whose end time an event still needs
};

struct channels {
    uint32_t context;      // the engine's number for it
    unsigned streams;      // how many have been given a channel
    bool legacy_must_wait; // a blocking stream has had work since the legacy stream did
    struct channel all[MAX_CONTEXT_QUEUES];
};

#define EACH_CHANNEL(channel, context)                                                             \
    for (struct channel *channel = (context)->channels->all;                                       \
         channel < (context)->channels->all + MAX_CONTEXT_QUEUES; channel++)

bool channels_open(CUcontext context)
{
    context->channels = calloc(1, sizeof *context->channels);
    CUcontext parent = context->green_parent; // whose time slice a green context shares
    if (context->channels)
        context->channels->context = parent ? parent->channels->context : engine_new_context();
    return context->channels;
}

void channels_close(CUcontext context)
{
    if (!context->channels)
        return;
    EACH_CHANNEL(channel, context)
    {
        if (channel->queue)
            queue_close(channel->queue);
    }
    free(context->channels);
    context->channels = NULL;
}

static bool is_legacy(CUstream stream)
{
    return stream == stream->object.context->legacy;
}

static bool is_blocking(CUstream stream)
{
    return !is_legacy(stream) && !(stream->flags & CU_STREAM_NON_BLOCKING);
}

struct mark stream_last_mark(CUstream stream)
{
    return stream->channel ? (struct mark){stream->channel->queue, stream->last_job}
                           : (struct mark){0};
}

static CUresult assign_channel(CUstream stream)
{
    CUcontext context = stream->object.context;
    struct channels *channels = context->channels;
    unsigned at = is_legacy(stream) ? 0 : 1 + channels->streams++ % (MAX_CONTEXT_QUEUES - 1);
    if (!channels->all[at].queue)
        channels->all[at].queue = queue_open(context->device, channels->context);
    CHECK_OR_FAIL(channels->all[at].queue, OUT_OF_MEMORY);
    stream->channel = &channels->all[at];
    return CUDA_SUCCESS;
}

static CUresult append(CUstream stream, struct job job)
{
    CUcontext context = stream->object.context;
    if (!stream->channel)
        TRY(assign_channel(stream));
    struct channel *channel = stream->channel;
    if (channel->oldest_kept && channel->queue->queued + 1 >= channel->oldest_kept + QUEUE_RING) {
        channel->oldest_kept = 0;
        resolve_event_times(context);
    }
    // Effects need their jobs' end times too, so they must not wait until the ring has come round.
    if (channel->queue->queued % ((QUEUE_RING - QUEUE_DEPTH) / 2) == 0)
        effects_apply();
    stream->last_job = queue_push(channel->queue, job);
    stream->ends_with_transfer = job.kind == JOB_TRANSFER;
    if (is_blocking(stream)) {
        channel->last_blocking_job = stream->last_job;
        context->channels->legacy_must_wait = true;
    }
    return CUDA_SUCCESS;
}

CUresult stream_await(CUstream stream, struct mark mark)
{
    return may_be_pending(mark) ? append(stream, job_awaiting(mark)) : CUDA_SUCCESS;
}

// The legacy stream waits for the earlier work of every blocking stream, and they for its.
static CUresult await_implicit(CUstream stream)
{
    CUcontext context = stream->object.context;
    if (is_blocking(stream) && stream->awaited_legacy_job != context->legacy->last_job) {
        stream->awaited_legacy_job = context->legacy->last_job;
        return stream_await(stream, stream_last_mark(context->legacy));
    }
    if (!is_legacy(stream) || !context->channels->legacy_must_wait)
        return CUDA_SUCCESS;
    context->channels->legacy_must_wait = false;
    EACH_CHANNEL(channel, context)
    TRY(stream_await(stream, (struct mark){channel->queue, channel->last_blocking_job}));
    return CUDA_SUCCESS;
}

CUresult stream_push(CUstream stream, struct job job)
{
    ENTER();
    TRY(await_implicit(stream));
    return append(stream, job);
}

CUresult stream_end(CUstream stream, struct mark *mark)
{
    TRY(await_implicit(stream));
    // A job that ended long ago may have left the ring.
    struct mark last = stream_last_mark(stream);
    bool is_newest = last.job && last.job == last.queue->queued;
    *mark = is_newest || may_be_pending(last) ? last : (struct mark){0};
    return CUDA_SUCCESS;
}

void channel_keep_time(CUcontext context, struct mark mark)
{
    EACH_CHANNEL(channel, context)
    {
        if (mark.job && channel->queue == mark.queue &&
            (!channel->oldest_kept || mark.job < channel->oldest_kept))
            channel->oldest_kept = mark.job;
    }
}

struct marks work_of_stream(CUstream stream)
{
    SCOPED_DRIVER_LOCK();
    struct marks marks = {{stream_last_mark(stream)}};
    const struct channel *channels = stream->object.context->channels->all;
    for (int i = 1; is_legacy(stream) && i < MAX_CONTEXT_QUEUES; i++)
        marks.all[i] = (struct mark){channels[i].queue, channels[i].last_blocking_job};
    return marks;
}

struct marks work_of_context(CUcontext context)
{
    SCOPED_DRIVER_LOCK();
    struct marks marks;
    for (int i = 0; i < MAX_CONTEXT_QUEUES; i++) {
        struct queue *queue = context->channels->all[i].queue;
        marks.all[i] = (struct mark){queue, queue ? queue->queued : 0};
    }
    return marks;
}

void wait_for_queue_space(CUstream stream)
{
    const struct channel *channel = stream->channel;
    if (channel && !stream->capture)
        queue_wait_for_space(channel->queue);
}
