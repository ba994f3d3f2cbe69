// Graphs that allocate. However a node came to be there, by capture or by hand, it is found when
// the graph is instantiated. The driver reserves its memory at upload, so a launch is uploaded
// first and can be refused before any of it has run.
#include <stdlib.h>

#include "admit.h"
#include "capture.h"
#include "cuda_devices.h"
#include "reservoirs.h"

// While there is none, launches need no look-up.
static atomic_bool any_allocates;

// An exec's record has its largest allocation in `bytes`, and that one's reservoir in `detail`. The
// driver reuses memory within a graph, so no more than that is certain to be needed.
static CUresult note_allocation(CUgraphNode node, struct record *record)
{
    CUDA_MEM_ALLOC_NODE_PARAMS parameters;
    TRY(CALL_CUDA(cuGraphMemAllocNodeGetParams, node, &parameters));
    CUmemLocation location = parameters.poolProps.location;
    struct reservoir graphs = {.device = location.id};
    TRY(share_of_location(location, CU_MEM_ALLOCATION_TYPE_PINNED, &graphs.share));
    if (!graphs.share)
        return CUDA_SUCCESS;
    LOCK(books);
    struct reservoir *reservoir = reservoir_add(graphs);
    if (!reservoir)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (parameters.bytesize >= record->bytes) {
        record->bytes = parameters.bytesize;
        record->detail = reservoir;
    }
    return CUDA_SUCCESS;
}

static CUresult survey(CUgraph graph, struct record *record);

static CUresult survey_node(CUgraphNode node, struct record *record)
{
    CUgraphNodeType type;
    CUgraph child;
    TRY(CALL_CUDA(cuGraphNodeGetType, node, &type));
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return note_allocation(node, record);
    if (type != CU_GRAPH_NODE_TYPE_GRAPH)
        return CUDA_SUCCESS;
    TRY(CALL_CUDA(cuGraphChildGraphNodeGetGraph, node, &child));
    return survey(child, record);
}

static CUresult survey(CUgraph graph, struct record *record)
{
    size_t count = 0;
    TRY(CALL_CUDA(cuGraphGetNodes, graph, NULL, &count));
    if (!count)
        return CUDA_SUCCESS;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    CUresult result =
        nodes ? CALL_CUDA(cuGraphGetNodes, graph, nodes, &count) : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; result == CUDA_SUCCESS && i < count; i++)
        result = survey_node(nodes[i], record);
    free(nodes);
    return result;
}

// Records an exec that allocates, or destroys it if that fails.
static CUresult note_exec(CUresult result, const CUgraphExec *exec, CUgraph graph)
{
    TRY(result);
    struct record record = {.kind = EXEC, .key = (uintptr_t)*exec}, stale;
    records_take(EXEC, record.key, &stale);
    result = survey(graph, &record);
    if (result == CUDA_SUCCESS && record.detail) {
        any_allocates = true;
        if (!records_put(record, &stale))
            result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result != CUDA_SUCCESS)
        CALL_CUDA(cuGraphExecDestroy, *exec);
    return result;
}

CUresult cuGraphInstantiate(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                            size_t log_size)
{
    return note_exec(CALL_CUDA(cuGraphInstantiate, exec, graph, error_node, log, log_size), exec,
                     graph);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                               size_t log_size)
{
    return note_exec(CALL_CUDA(cuGraphInstantiate_v2, exec, graph, error_node, log, log_size), exec,
                     graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    return note_exec(CALL_CUDA(cuGraphInstantiateWithFlags, exec, graph, flags), exec, graph);
}

// An upload that is asked for along with the instantiation is made apart from it, like any other.
static CUresult instantiate(enum function_id id, CUgraphExec *exec, CUgraph graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    struct record record = {0};
    bool apart = parameters && parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD &&
                 survey(graph, &record) == CUDA_SUCCESS && record.detail;
    if (apart)
        parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = note_exec(
        CALL_CUDA_TWIN(id, cuGraphInstantiateWithParams, exec, graph, parameters), exec, graph);
    if (!apart)
        return result;
    parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    TRY(result);

    result = (id == FN_cuGraphInstantiateWithParams ? cuGraphUpload : cuGraphUpload_ptsz)(
        *exec, parameters->hUploadStream);
    if (result != CUDA_SUCCESS) {
        cuGraphExecDestroy(*exec);
        parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    }
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    return instantiate(FN_cuGraphInstantiateWithParams, exec, graph, parameters);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *exec, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *parameters)
{
    return instantiate(FN_cuGraphInstantiateWithParams_ptsz, exec, graph, parameters);
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    records_take(EXEC, (uintptr_t)exec, &(struct record){0});
    return CALL_CUDA(cuGraphExecDestroy, exec);
}

// A call of one of the functions that upload or launch.
struct call {
    enum function_id id;
    CUgraphExec exec;
    CUstream stream, named; // the second is the same stream, as any function would take it
};

// Sets `overgrown` if the upload has reserved more than fits. The mutex is held until the launch,
// so that no other thread trims what has been admitted.
static CUresult submit_counted(const struct call *call, const struct record *record,
                               bool *overgrown)
{
    LOCK(books);
    TRY(reservoir_expect(record->detail, record->bytes));
    CUresult result = CALL_CUDA(cuGraphUpload, call->exec, call->named);
    if ((*overgrown = reservoirs_settle_graphs() != CUDA_SUCCESS))
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(result);
    result = CALL_CUDA_TWIN(call->id, cuGraphLaunch, call->exec, call->stream);
    reservoirs_catch_up();
    return result;
}

static CUresult submit(enum function_id id, CUgraphExec exec, CUstream stream, CUstream named)
{
    struct record record;
    if (!any_allocates || !records_find(EXEC, (uintptr_t)exec, &record) || may_be_capturing(named))
        return CALL_CUDA_TWIN(id, cuGraphLaunch, exec, stream);
    bool overgrown = false;
    CUresult result = submit_counted(&(struct call){id, exec, stream, named}, &record, &overgrown);
    if (overgrown)
        reservoirs_drain(named);
    return result;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    return submit(FN_cuGraphUpload, exec, stream, stream);
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream stream)
{
    return submit(FN_cuGraphUpload_ptsz, exec, stream, per_thread(stream));
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    return submit(FN_cuGraphLaunch, exec, stream, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec exec, CUstream stream)
{
    return submit(FN_cuGraphLaunch_ptsz, exec, stream, per_thread(stream));
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    TRY(CALL_CUDA(cuDeviceGraphMemTrim, device));
    reservoirs_catch_up();
    return CUDA_SUCCESS;
}
