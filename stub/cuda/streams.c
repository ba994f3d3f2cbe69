// Hooks for the calls that must seal a stream's open batch first, because afterwards the stream is
// destroyed, capturing, or waiting for other work.
#include "capture.h"
#include "core/gate.h"
#include "pools.h"

// The body of a synchronization hook. A pool may release memory at any synchronization.
#define SYNCHRONIZE(stream, ...)                                                                   \
    gate_seal(stream);                                                                             \
    TRY(CALL_CUDA(__VA_ARGS__));                                                                   \
    pools_credit_released();                                                                       \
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
    SYNCHRONIZE(stream_or_legacy(stream), cuStreamSynchronize, stream);
}

CUresult cuStreamSynchronize_ptsz(CUstream stream)
{
    SYNCHRONIZE(stream_or_per_thread(stream), cuStreamSynchronize_ptsz, stream);
}

CUresult cuEventSynchronize(CUevent event)
{
    SYNCHRONIZE(NULL, cuEventSynchronize, event);
}

#define SEALING_HOOK(symbol, parameters, sealed, ...)                                              \
    CUresult symbol parameters                                                                     \
    {                                                                                              \
        gate_seal(sealed);                                                                         \
        return CALL_CUDA(symbol, __VA_ARGS__);                                                     \
    }

#define SEALING_HOOK_WITH_PER_THREAD(symbol, parameters, ...)                                      \
    SEALING_HOOK(symbol, parameters, stream_or_legacy(stream), __VA_ARGS__)                        \
    SEALING_HOOK(symbol##_ptsz, parameters, stream_or_per_thread(stream), __VA_ARGS__)

SEALING_HOOK(cuStreamDestroy, (CUstream stream), stream_or_legacy(stream), stream)
SEALING_HOOK(cuStreamDestroy_v2, (CUstream stream), stream_or_legacy(stream), stream)

// Waiting for an event is also how a stream joins a capture.
SEALING_HOOK_WITH_PER_THREAD(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
                             stream, event, flags)
SEALING_HOOK_WITH_PER_THREAD(cuStreamBeginCapture, (CUstream stream), stream)
SEALING_HOOK_WITH_PER_THREAD(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode),
                             stream, mode)
SEALING_HOOK_WITH_PER_THREAD(cuStreamBeginCaptureToGraph,
                             (CUstream stream, CUgraph graph, const CUgraphNode *dependencies,
                              const struct CUgraphEdgeData_st *edges, size_t count,
                              CUstreamCaptureMode mode),
                             stream, graph, dependencies, edges, count, mode)
