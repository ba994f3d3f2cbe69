// Stream capture, and the calls that it forbids. A forbidden call ruins the capture as well.
#include <stdlib.h>

#include "abi/cuda_code.h"
#include "cuda_blocks.h"

struct capture {
    uint64_t id, thread;
    CUstreamCaptureMode mode;
    CUgraph graph;
    CUstream origin;
    unsigned streams; // that have ever joined
    bool ruined;
    struct capture *next;
};

// Atomic, so that while there is no capture the checks take no lock.
static struct capture *_Atomic captures;
static _Thread_local CUstreamCaptureMode thread_mode;

static CUresult ruin(struct capture *capture, CUresult why)
{
    capture->ruined = true;
    return why;
}

CUresult check_safe(void)
{
    if (!captures || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_SUCCESS;
    ENTER();
    CUresult result = CUDA_SUCCESS;
    for (struct capture *c = captures; c; c = c->next)
        if (c->thread == this_thread() ? c->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                       : c->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                             thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            result = ruin(c, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

// Looks for capturing streams of a context, other than those with any of the `exempt` flags.
static CUresult check_streams(CUcontext context, unsigned exempt, bool ruinous, CUresult error)
{
    if (!captures)
        return CUDA_SUCCESS;
    ENTER();
    CUresult result = CUDA_SUCCESS;
    EACH(CUstream, stream, KIND_STREAM)
    {
        if (stream->capture && stream->object.context == context && !(stream->flags & exempt))
            result = ruinous ? ruin(stream->capture, error) : error;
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
    return stream->capture ? ruin(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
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
        return ruin(capture, CUDA_ERROR_CAPTURED_EVENT);
    return event->capture_id ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult capture_graph(CUstream stream, CUgraph *graph)
{
    struct capture *capture = stream->capture;
    UNLESS(capture && !capture->ruined, STREAM_CAPTURE_INVALIDATED);
    stream->progress.lanes[stream->lane]++;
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
    UNLESS(!capture->ruined, STREAM_CAPTURE_INVALIDATED);
    event->capture_id = capture->id;
    event->progress = stream->progress;
    return CUDA_SUCCESS;
}

static void join(CUstream stream, struct capture *capture)
{
    stream->lane = capture->streams++ % LANES;
    stream->progress = (struct progress){0};
    stream->capture = capture;
}

CUresult capture_wait(CUstream stream, CUevent event)
{
    struct capture *ours = stream->capture, *theirs = capture_of(event);
    if (!theirs && event->capture_id)
        return CUDA_ERROR_INVALID_VALUE;
    if (!theirs)
        return event->time ? ruin(ours, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : CUDA_SUCCESS;
    if (ours && ours != theirs)
        return ruin(ours, ruin(theirs, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    if (stream == stream->object.context->legacy)
        return ruin(theirs, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    UNLESS(!theirs->ruined, STREAM_CAPTURE_INVALIDATED);
    if (!ours)
        join(stream, theirs);
    for (int i = 0; i < LANES; i++)
        if (event->progress.lanes[i] > stream->progress.lanes[i])
            stream->progress.lanes[i] = event->progress.lanes[i];
    return CUDA_SUCCESS;
}

static CUresult begin(CUstream stream, CUstreamCaptureMode mode)
{
    static uint64_t last_id;
    ENTER();
    UNLESS(stream != CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    TRY(stream_at(&stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    UNLESS(!stream->capture, ILLEGAL_STATE);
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

// Ends a capture, and hands over its graph if nothing went wrong.
static CUresult close_capture(struct capture *capture, CUresult result, CUgraph *graph)
{
    const struct progress *joined = &capture->origin->progress;
    if (result == CUDA_SUCCESS && capture->ruined)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    EACH(CUstream, stream, KIND_STREAM)
    {
        if (stream->capture != capture)
            continue;
        stream->capture = NULL;
        if (!result && stream->progress.lanes[stream->lane] > joined->lanes[stream->lane])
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
    UNLESS(capture, ILLEGAL_STATE);
    if (capture->origin != stream)
        return ruin(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    bool may = capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread();
    return close_capture(capture, may ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                         graph);
}

void capture_leave(CUstream stream)
{
    struct capture *capture = stream->capture;
    if (capture && capture->origin == stream)
        close_capture(capture, CUDA_SUCCESS, NULL);
    else if (capture)
        capture->ruined = true;
}

static CUresult status_of(CUstream stream, CUstreamCaptureStatus *status)
{
    ENTER();
    bool legacy = stream == CU_STREAM_LEGACY;
    TRY(stream_at(&stream));
    REQUIRE(status);
    if (legacy)
        TRY(check_streams(stream->object.context, CU_STREAM_NON_BLOCKING, false,
                          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
    const struct capture *capture = stream->capture;
    *status = !capture          ? CU_STREAM_CAPTURE_STATUS_NONE
              : capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

TWINS(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, CUstreamCaptureMode mode),
      begin(ON(stream), mode))
TWINS(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph), end(ON(stream), graph))
TWINS(cuStreamIsCapturing, _ptsz, (CUstream stream, CUstreamCaptureStatus *status),
      status_of(ON(stream), status))

// Nodes have no edges here, so the graph and the dependencies are not given out.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count)
{
    ENTER();
    UNLESS(!graph && !dependencies && !count, NOT_SUPPORTED);
    stream = stream ? stream : CU_STREAM_LEGACY;
    TRY(status_of(stream, status));
    if (id && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE && stream_at(&stream) == CUDA_SUCCESS)
        *id = stream->capture->id;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    TRY(check_initialized());
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
