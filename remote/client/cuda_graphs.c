// Graphs. What one copies from pinned memory is sent at each launch, and what it copies there comes
// back with a synchronisation.
#include <stdlib.h>

#include "cuda.h"

static int learn_transfers(struct link *link, handle exec, const struct fact **transfers)
{
    unsigned count = MAX_GRAPH_TRANSFERS;
    SCOPED struct transfer *list = calloc(count, sizeof *list);
    UNLESS(list, OUT_OF_MEMORY);
    TRY(ask_graph_transfers(exec, &count, list));
    UNLESS(count <= MAX_GRAPH_TRANSFERS, UNKNOWN);
    UNLESS(*transfers = fact_keep(link, exec, list, count, sizeof *list), OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

static int launch_graph(handle exec, CUstream stream)
{
    struct link *link;
    TRY(link_get(&link));
    const struct fact *transfers = fact_find(link, exec);
    TRY(transfers ? CUDA_SUCCESS : learn_transfers(link, exec, &transfers));
    const struct transfer *list = (const void *)transfers->data;
    for (size_t i = 0; i < transfers->count; i++)
        TRY(list[i].to_host ? CUDA_SUCCESS : block_stage(stream, &list[i].region));
    TRY(ask_cuGraphLaunch(exec, stream));
    for (size_t i = 0; i < transfers->count; i++)
        TRY(list[i].to_host ? block_expect(stream, &list[i].region) : CUDA_SUCCESS);
    return CUDA_SUCCESS;
}

EXPORT_TWINS(cuGraphLaunch, _ptsz, (handle exec, CUstream stream), launch_graph(exec, ON(stream)))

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
    REQUIRE(parameters);
    uint64_t upload = parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    parameters->hErrNode_out = NULL;
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(ask_cuGraphInstantiateWithFlags(exec, graph, parameters->flags & ~upload));
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return upload ? ask_cuGraphUpload((void *)*exec, ON(parameters->hUploadStream)) : CUDA_SUCCESS;
}

EXPORT_TWINS(cuGraphInstantiateWithParams, _ptsz,
             (handle * exec, handle graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters),
             instantiate(exec, graph, parameters, default_stream))

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    enum { MOST = MAX_ARRAY / sizeof(handle) };
    REQUIRE(count);
    size_t room = nodes ? *count : 0;
    unsigned found = (unsigned)min_u64(room, MOST);
    TRY(ask_graph_nodes((handle)graph, &found, (handle *)nodes));
    if (room > MOST && found == MOST)
        return UNSUPPORTED("cuGraphGetNodes for so many nodes");
    for (size_t i = found; i < room; i++)
        nodes[i] = NULL;
    *count = nodes ? min_u64(found, room) : found;
    return CUDA_SUCCESS;
}

static int capture_info(CUstream stream, int *status, uint64_t *id, bool wants_graph)
{
    if (wants_graph)
        return UNSUPPORTED("cuStreamGetCaptureInfo of the graph or its nodes");
    return ask_capture_info(stream, status, id);
}

#define ASKED CUstream stream, int *status, uint64_t *id
EXPORT_TWINS(cuStreamGetCaptureInfo, _ptsz, (ASKED), capture_info(ON(stream), status, id, false))
EXPORT_TWINS(cuStreamGetCaptureInfo_v2, _ptsz, (ASKED, void *graph, void *nodes, void *count),
             capture_info(ON(stream), status, id, graph || nodes || count))
EXPORT_TWINS(cuStreamGetCaptureInfo_v3, _ptsz,
             (ASKED, void *graph, void *nodes, void *edges, void *count),
             capture_info(ON(stream), status, id, graph || nodes || edges || count))
