// Calls that end a batch: after them the stream is gone, captures, or waits for something else.
#include "capture.h"
#include "core/gate.h"
#include "reservoirs.h"

// A pool releases memory at any synchronisation.
#define SYNCHRONIZE(stream, ...)                                                                   \
    gate_seal(stream);                                                                             \
    TRY(CALL_CUDA(__VA_ARGS__));                                                                   \
    reservoirs_follow();                                                                           \
    return CUDA_SUCCESS

CUresult cuCtxSynchronize(void)
{
    SYNCHRONIZE(NULL, cuCtxSynchronize);
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    SYNCHRONIZE(NULL, cuCtxSynchronize_v2, context);
}

CUresult cuStreamSynchronize(CUstream stream)
{
    SYNCHRONIZE(legacy(stream), cuStreamSynchronize, stream);
}

CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    SYNCHRONIZE(per_thread(stream), cuStreamSynchronize_ptsz, stream);
}

CUresult cuEventSynchronize(CUevent event)
{
    SYNCHRONIZE(NULL, cuEventSynchronize, event);
}

#define SEALING(symbol, parameters, sealed, ...)                                                   \
    CUresult symbol parameters                                                                     \
    {                                                                                              \
        gate_seal(sealed);                                                                         \
        return CALL_CUDA(symbol, __VA_ARGS__);                                                     \
    }

#define SEALING_TWINS(symbol, parameters, ...)                                                     \
    SEALING(symbol, parameters, legacy(stream), __VA_ARGS__)                                       \
    SEALING(symbol##_ptsz, parameters, per_thread(stream), __VA_ARGS__)

SEALING(cuStreamDestroy, (CUstream stream), legacy(stream), stream)
SEALING(cuStreamDestroy_v2, (CUstream stream), legacy(stream), stream)

// Waiting for an event is also how a stream joins a capture.
SEALING_TWINS(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), stream, event,
              flags)
SEALING_TWINS(cuStreamBeginCapture, (CUstream stream), stream)
SEALING_TWINS(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), stream, mode)
SEALING_TWINS(cuStreamBeginCaptureToGraph,
              (CUstream stream, CUgraph graph, const CUgraphNode *dependencies,
               const struct CUgraphEdgeData_st *edges, size_t count, CUstreamCaptureMode mode),
              stream, graph, dependencies, edges, count, mode)
