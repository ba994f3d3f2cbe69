// Stream capture, and the graphs that it makes.
#include "runtime.h"

STREAM_API(cudaStreamBeginCapture, _ptsz, (CUstream stream, CUstreamCaptureMode mode),
           IN_CONTEXT(cuStreamBeginCapture_v2(OR_DEFAULT(stream), mode)))
STREAM_API(cudaStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph),
           IN_CONTEXT(cuStreamEndCapture(OR_DEFAULT(stream), graph)))
STREAM_API(cudaStreamIsCapturing, _ptsz, (CUstream stream, CUstreamCaptureStatus *status),
           IN_CONTEXT(cuStreamIsCapturing(OR_DEFAULT(stream), status)))
API(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode),
    INITIALIZED(cuThreadExchangeStreamCaptureMode(mode)))

static cudaError_t capture_info(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                CUgraph *graph, const CUgraphNode **nodes, const void *edges,
                                size_t *count)
{
    if (edges)
        return UNSUPPORTED("cudaStreamGetCaptureInfo of the graph's edges");
    return IN_CONTEXT(cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count));
}

// Each version of the call has more parameters, and CUDA 13 has only the last.
#define STATUS CUstream stream, CUstreamCaptureStatus *status, uint64_t *id
#define NODES CUgraph *graph, const CUgraphNode **nodes
#if LIBRARY_MAJOR == 12
STREAM_API(cudaStreamGetCaptureInfo, _ptsz, (STATUS),
           capture_info(OR_DEFAULT(stream), status, id, NULL, NULL, NULL, NULL))
STREAM_API(cudaStreamGetCaptureInfo_v2, _ptsz, (STATUS, NODES, size_t *count),
           capture_info(OR_DEFAULT(stream), status, id, graph, nodes, NULL, count))
STREAM_API(cudaStreamGetCaptureInfo_v3, _ptsz, (STATUS, NODES, const void **edges, size_t *count),
           capture_info(OR_DEFAULT(stream), status, id, graph, nodes, edges, count))
#else
STREAM_API(cudaStreamGetCaptureInfo, _ptsz, (STATUS, NODES, const void **edges, size_t *count),
           capture_info(OR_DEFAULT(stream), status, id, graph, nodes, edges, count))
#endif

API(cudaGraphInstantiate, (CUgraphExec * exec, CUgraph graph, unsigned long long flags),
    IN_CONTEXT(cuGraphInstantiateWithFlags(exec, graph, flags)))
API(cudaGraphInstantiateWithFlags, (CUgraphExec * exec, CUgraph graph, unsigned long long flags),
    IN_CONTEXT(cuGraphInstantiateWithFlags(exec, graph, flags)))
API(cudaGraphExecUpdate, (CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info),
    IN_CONTEXT(cuGraphExecUpdate_v2(exec, graph, info)))
STREAM_API(cudaGraphUpload, _ptsz, (CUgraphExec exec, CUstream stream),
           IN_CONTEXT(cuGraphUpload(exec, OR_DEFAULT(stream))))
STREAM_API(cudaGraphLaunch, _ptsz, (CUgraphExec exec, CUstream stream),
           IN_CONTEXT(cuGraphLaunch(exec, OR_DEFAULT(stream))))
API(cudaGraphExecDestroy, (CUgraphExec exec), IN_DESTRUCTOR(cuGraphExecDestroy(exec)))
API(cudaGraphClone, (CUgraph * clone, CUgraph graph), IN_CONTEXT(cuGraphClone(clone, graph)))
API(cudaGraphDestroy, (CUgraph graph), IN_DESTRUCTOR(cuGraphDestroy(graph)))
API(cudaGraphGetNodes, (CUgraph graph, CUgraphNode *nodes, size_t *count),
    IN_CONTEXT(cuGraphGetNodes(graph, nodes, count)))
API(cudaDeviceGraphMemTrim, (int device), INITIALIZED(cuDeviceGraphMemTrim(device)))
