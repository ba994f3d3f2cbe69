// CUDA graphs. The pinned memory that a graph copies from is uploaded at each launch, and the
// pinned memory that it copies to is delivered at a later synchronization.
#include <stdlib.h>

#include "cuda.h"

// The captures that have begun, and are not known to have ended. PyTorch asks whether it is
// capturing many times in each step, and while there are none the answer needs no round trip.
static _Atomic unsigned captures;

bool may_be_capturing(void)
{
    return captures > 0;
}

static int begin_capture(CUstream stream, int mode)
{
    captures++;
    int result = ask_cuStreamBeginCapture_v2(stream, mode);
    if (result)
        captures--;
    return result;
}

static int end_capture(CUstream stream, handle *graph)
{
    TRY(ask_cuStreamEndCapture(stream, graph));
    captures--;
    return CUDA_SUCCESS;
}

static int is_capturing(CUstream stream, int *status)
{
    CUcontext context;
    TRY(cuCtxGetCurrent(&context));
    if (may_be_capturing() || !context || !status)
        return ask_cuStreamIsCapturing(stream, status);
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

EXPORT_WITH_PER_THREAD(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, int mode),
                       begin_capture(OR_DEFAULT(stream), mode))
EXPORT_WITH_PER_THREAD(cuStreamEndCapture, _ptsz, (CUstream stream, handle *graph),
                       end_capture(OR_DEFAULT(stream), graph))
EXPORT_WITH_PER_THREAD(cuStreamIsCapturing, _ptsz, (CUstream stream, int *status),
                       is_capturing(OR_DEFAULT(stream), status))

static int fetch_transfers(struct session *session, handle exec,
                           const struct handle_metadata **transfers)
{
    unsigned count = MAX_GRAPH_TRANSFERS;
    SCOPED_FREE struct transfer *list = calloc(count, sizeof *list);
    CHECK_OR_FAIL(list, OUT_OF_MEMORY);
    TRY(ask_graph_transfers(exec, &count, list));
    CHECK_OR_FAIL(count <= MAX_GRAPH_TRANSFERS, UNKNOWN);
    *transfers = metadata_add(session, exec, list, count, sizeof *list);
    CHECK_OR_FAIL(*transfers, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

static int launch_graph(handle exec, CUstream stream)
{
    struct session *session;
    TRY(session_get(&session));
    const struct handle_metadata *transfers = metadata_find(session, exec);
    if (!transfers)
        TRY(fetch_transfers(session, exec, &transfers));
    const struct transfer *list = (const void *)transfers->data;
    for (size_t i = 0; i < transfers->count; i++)
        if (!list[i].to_host)
            TRY(block_stage(stream, &list[i].region));
    TRY(ask_cuGraphLaunch(exec, stream));
    for (size_t i = 0; i < transfers->count; i++)
        if (list[i].to_host)
            TRY(block_expect(stream, &list[i].region));
    return CUDA_SUCCESS;
}

EXPORT_WITH_PER_THREAD(cuGraphLaunch, _ptsz, (handle exec, CUstream stream),
                       launch_graph(exec, OR_DEFAULT(stream)))

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                               size_t log_size)
{
    if (error_node)
        *error_node = NULL;
    if (log && log_size)
        *log = '\0';
    return ask_cuGraphInstantiateWithFlags((handle *)exec, (handle)graph, 0);
}

EXPORT_ALIAS(cuGraphInstantiate, cuGraphInstantiate_v2);

static int instantiate(handle *exec, handle graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters,
                       CUstream default_stream)
{
    CHECK_ARGUMENT(parameters);
    uint64_t upload = parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    parameters->hErrNode_out = NULL;
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(ask_cuGraphInstantiateWithFlags(exec, graph, parameters->flags & ~upload));
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return upload ? ask_cuGraphUpload((void *)*exec, OR_DEFAULT(parameters->hUploadStream))
                  : CUDA_SUCCESS;
}

EXPORT_WITH_PER_THREAD(cuGraphInstantiateWithParams, _ptsz,
                       (handle * exec, handle graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters),
                       instantiate(exec, graph, parameters, default_stream))

CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
    CHECK_ARGUMENT(info);
    *info = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    return ask_update_graph((handle)exec, (handle)graph, (int *)&info->result);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    enum { MAX_NODES = MAX_ARRAY / sizeof(handle) };
    CHECK_ARGUMENT(count);
    size_t capacity = nodes ? *count : 0;
    unsigned found = (unsigned)min_u64(capacity, MAX_NODES);
    TRY(ask_graph_nodes((handle)graph, &found, (handle *)nodes));
    if (capacity > MAX_NODES && found == MAX_NODES)
        return UNSUPPORTED("cuGraphGetNodes for a graph with this many nodes");
    for (size_t i = found; i < capacity; i++)
        nodes[i] = NULL;
    *count = nodes ? min_u64(found, capacity) : found;
    return CUDA_SUCCESS;
}

static int capture_info(CUstream stream, int *status, uint64_t *id, bool wants_graph)
{
    if (wants_graph)
        return UNSUPPORTED("cuStreamGetCaptureInfo of the graph or its nodes");
    return may_be_capturing() ? ask_capture_info(stream, status, id) : is_capturing(stream, status);
}

#define ASKED CUstream stream, int *status, uint64_t *id
EXPORT_WITH_PER_THREAD(cuStreamGetCaptureInfo, _ptsz, (ASKED),
                       capture_info(OR_DEFAULT(stream), status, id, false))
EXPORT_WITH_PER_THREAD(cuStreamGetCaptureInfo_v2, _ptsz,
                       (ASKED, void *graph, void *nodes, void *count),
                       capture_info(OR_DEFAULT(stream), status, id, graph || nodes || count))
EXPORT_WITH_PER_THREAD(cuStreamGetCaptureInfo_v3, _ptsz,
                       (ASKED, void *graph, void *nodes, void *edges, void *count),
                       capture_info(OR_DEFAULT(stream), status, id,
                                    graph || nodes || edges || count))
