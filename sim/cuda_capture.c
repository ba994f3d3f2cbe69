// Stream capture, and the calls that it forbids. A forbidden call also invalidates the capture.
#include <stdlib.h>

#include "abi/cuda_code.h"
#include "cuda_blocks.h"

struct capture {
    uint64_t id, thread;
    CUstreamCaptureMode mode;
    CUgraph graph;
    CUstream origin;
    unsigned streams; // how many have ever joined
    bool invalidated;
    struct capture *next;
};

// Atomic, so that while there is no capture the checks take no lock.
static struct capture *_Atomic captures;
static _Thread_local CUstreamCaptureMode thread_mode;

static CUresult invalidate(struct capture *capture, CUresult error)
{
    capture->invalidated = true;
    return error;
}

// Reports whether a capture restricts the calling thread, which is not in relaxed mode.
static bool forbids_unsafe_calls(const struct capture *capture)
{
    if (capture->thread == this_thread())
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult check_safe(void)
{
    if (!captures || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_SUCCESS;
    ENTER();
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (forbids_unsafe_calls(capture))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

// Fails with `error` if a context has a capturing stream, ignoring streams with any of the `exempt`
// flags.
static CUresult check_streams(CUcontext context, unsigned exempt, bool invalidates, CUresult error)
{
    if (!captures)
        return CUDA_SUCCESS;
    ENTER();
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_OBJECT (CUstream, stream, KIND_STREAM) {
        bool covered = stream->object.context == context ||
                       (is_strict() && context_covers(context, stream->object.context));
        if (stream->capture && covered && !(stream->flags & exempt))
            result = invalidates ? invalidate(stream->capture, error) : error;
    }
    return result;
}

CUresult check_context_idle(CUcontext context)
{
    return check_streams(context, 0, true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult check_legacy_usable(CUcontext context)
{
    return check_streams(context, CU_STREAM_NON_BLOCKING, true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

CUresult check_not_capturing(CUstream stream)
{
    ENTER();
    return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                           : CUDA_SUCCESS;
}

static struct capture *capture_of(CUevent event)
{
    struct capture *capture = captures;
    while (capture && capture->id != event->capture_id)
        capture = capture->next;
    return capture;
}

CUresult check_event_outside(CUevent event)
{
    struct capture *capture = capture_of(event);
    if (capture)
        return invalidate(capture, CUDA_ERROR_CAPTURED_EVENT);
    return event->capture_id ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult capture_graph(CUstream stream, CUgraph *graph)
{
    struct capture *capture = stream->capture;
    CHECK_OR_FAIL(capture && !capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    stream->clock.counters[stream->clock_index]++;
    *graph = capture->graph;
    return CUDA_SUCCESS;
}

CUresult capture_work(CUstream stream, const struct work *work)
{
    ENTER();
    CUgraph graph;
    TRY(capture_graph(stream, &graph));
    return graph_add(graph, work);
}

CUresult capture_record(CUstream stream, CUevent event)
{
    const struct capture *capture = stream->capture;
    CHECK_OR_FAIL(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    event->capture_id = capture->id;
    event->clock = stream->clock;
    return CUDA_SUCCESS;
}

static void join(CUstream stream, struct capture *capture)
{
    stream->clock_index = capture->streams++ % CLOCK_ENTRIES;
    stream->clock = (struct vector_clock){0};
    stream->capture = capture;
}

CUresult capture_wait(CUstream stream, CUevent event)
{
    struct capture *ours = stream->capture;
    struct capture *theirs = capture_of(event);
    if (!theirs && event->capture_id)
        return CUDA_ERROR_INVALID_VALUE;
    if (!theirs)
        return event->time ? invalidate(ours, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : CUDA_SUCCESS;
    if (ours && ours != theirs) {
        theirs->invalidated = true;
        return invalidate(ours, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
    if (stream == stream->object.context->legacy)
        return invalidate(theirs, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    CHECK_OR_FAIL(!theirs->invalidated, STREAM_CAPTURE_INVALIDATED);
    if (!ours)
        join(stream, theirs);
    for (int i = 0; i < CLOCK_ENTRIES; i++)
        if (event->clock.counters[i] > stream->clock.counters[i])
            stream->clock.counters[i] = event->clock.counters[i];
    return CUDA_SUCCESS;
}

static CUresult begin(CUstream stream, CUstreamCaptureMode mode)
{
    static uint64_t last_id;
    ENTER();
    CHECK_OR_FAIL(stream != CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    TRY(stream_at(&stream));
    CHECK_ARGUMENT(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CHECK_OR_FAIL(!stream->capture, ILLEGAL_STATE);
    CUgraph graph;
    TRY(cuGraphCreate(&graph, 0));
    struct capture *capture = malloc(sizeof *capture);
    if (!capture) {
        object_delete(graph);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *capture = (struct capture){++last_id, this_thread(), mode, graph, stream, 0, false, captures};
    captures = capture;
    join(stream, capture);
    return CUDA_SUCCESS;
}

// Ends a capture, and returns its graph if it is valid.
static CUresult close_capture(struct capture *capture, CUresult result, CUgraph *graph)
{
    const struct vector_clock *joined = &capture->origin->clock;
    if (result == CUDA_SUCCESS && capture->invalidated)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    FOR_EACH_OBJECT (CUstream, stream, KIND_STREAM) {
        if (stream->capture != capture)
            continue;
        stream->capture = NULL;
        if (!result &&
            stream->clock.counters[stream->clock_index] > joined->counters[stream->clock_index])
            result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    }
    if (captures == capture)
        captures = capture->next;
    for (struct capture *other = captures; other; other = other->next)
        if (other->next == capture)
            other->next = capture->next;
    if (graph)
        *graph = result ? NULL : capture->graph;
    if (result || !graph)
        object_delete(capture->graph);
    free(capture);
    return result;
}

static CUresult end(CUstream stream, CUgraph *graph)
{
    ENTER();
    TRY(stream_at(&stream));
    struct capture *capture = stream->capture;
    if (graph)
        *graph = NULL;
    CHECK_OR_FAIL(capture, ILLEGAL_STATE);
    if (capture->origin != stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    bool allowed =
        capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread();
    return close_capture(capture, allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                         graph);
}

void capture_leave(CUstream stream)
{
    struct capture *capture = stream->capture;
    if (capture && capture->origin == stream)
        close_capture(capture, CUDA_SUCCESS, NULL);
    else if (capture)
        capture->invalidated = true;
}

static CUresult status_of(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER();
    bool legacy = stream == CU_STREAM_LEGACY;
    TRY(stream_at(&stream));
    CHECK_ARGUMENT(status);
    if (legacy)
        TRY(check_streams(stream->object.context, CU_STREAM_NON_BLOCKING, false,
                          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
    const struct capture *capture = stream->capture;
    if (!capture)
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else if (capture->invalidated)
        *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    else
        *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

DEFINE_WITH_PER_THREAD(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, CUstreamCaptureMode mode),
                       begin(OR_DEFAULT(stream), mode))
DEFINE_WITH_PER_THREAD(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph),
                       end(OR_DEFAULT(stream), graph))
DEFINE_WITH_PER_THREAD(cuStreamIsCapturing, _ptsz, (CUstream stream, CUstreamCaptureStatus *status),
                       status_of(OR_DEFAULT(stream), status))

// Simulated nodes have no edges, so the graph and its dependencies cannot be queried.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
    ENTER();
    CHECK_OR_FAIL(!graph && !dependencies && !count, NOT_SUPPORTED);
    stream = stream ? stream : CU_STREAM_LEGACY;
    TRY(status_of(stream, status));
    if (id && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE && stream_at(&stream) == CUDA_SUCCESS)
        *id = stream->capture->id;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
