// Hooks that count the stream captures in progress. While there is none, a launch need not ask the
// driver whether its stream is capturing.
#include "capture.h"

#include "admit.h"
#include "core/gate.h"

// Each has a record, since it also ends with its stream or its context. The count stays too high if
// a thread exits while its default stream is capturing.
static atomic_uint captures;

bool backend_any_capture(void)
{
    return captures;
}

static uint64_t key_of(CUstream stream)
{
    static THREAD_LOCAL char of_this_thread;
    return stream == CU_STREAM_PER_THREAD ? (uintptr_t)&of_this_thread : (uintptr_t)stream;
}

static struct record record_for(CUstream stream)
{
    CUcontext context = NULL;
    CALL_CUDA(cuStreamGetCtx, stream, &context);
    return (struct record){.kind = RECORD_CAPTURE, .key = key_of(stream), .context = context};
}

static CUresult count_if_begun(CUresult result, struct record record)
{
    if (result == CUDA_SUCCESS)
        track(record);
    else
        captures--;
    return result;
}

struct record capture_take_record(CUstream stream)
{
    struct record taken = {0};
    if (captures)
        records_take(RECORD_CAPTURE, key_of(stream), &taken);
    return taken;
}

void capture_note_ended(void)
{
    captures--;
}

// The count goes up first. Sealing then waits for any thread that has not seen that to leave the
// driver.
#define BEGIN_HOOK(symbol, parameters, explicit_stream, ...)                                       \
    CUresult symbol parameters                                                                     \
    {                                                                                              \
        struct record record = record_for(explicit_stream);                                        \
        captures++;                                                                                \
        gate_seal(explicit_stream);                                                                \
        return count_if_begun(CALL_CUDA(symbol, __VA_ARGS__), record);                             \
    }

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return CALL_CUDA(cuStreamIsCapturing, stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// Some errors end the capture, and others do not.
#define END_HOOK(symbol, parameters, explicit_stream, ...)                                         \
    CUresult symbol parameters                                                                     \
    {                                                                                              \
        struct record taken = capture_take_record(explicit_stream);                                \
        CUresult result = CALL_CUDA(symbol, __VA_ARGS__);                                          \
        finish_free(is_capturing(explicit_stream) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS, &taken);  \
        return result;                                                                             \
    }

#define WITH_PER_THREAD(hook, symbol, parameters, ...)                                             \
    hook(symbol, parameters, stream_or_legacy(stream), __VA_ARGS__)                                \
        hook(symbol##_ptsz, parameters, stream_or_per_thread(stream), __VA_ARGS__)

WITH_PER_THREAD(BEGIN_HOOK, cuStreamBeginCapture, (CUstream stream), stream)
WITH_PER_THREAD(BEGIN_HOOK, cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode),
                stream, mode)
WITH_PER_THREAD(BEGIN_HOOK, cuStreamBeginCaptureToGraph,
                (CUstream stream, CUgraph graph, const CUgraphNode *dependencies,
                 const struct CUgraphEdgeData_st *edges, size_t count, CUstreamCaptureMode mode),
                stream, graph, dependencies, edges, count, mode)
WITH_PER_THREAD(BEGIN_HOOK, cuStreamBeginCaptureToCig,
                (CUstream stream, struct CUstreamCigCaptureParams_st *parameters), stream,
                parameters)
WITH_PER_THREAD(END_HOOK, cuStreamEndCapture, (CUstream stream, CUgraph *graph), stream, graph)
WITH_PER_THREAD(END_HOOK, cuStreamEndCaptureToCig, (CUstream stream), stream)
