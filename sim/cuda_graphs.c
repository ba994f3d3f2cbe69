// Building graphs. Nodes run in the order in which they were added, which satisfies every
// dependency.
#include "cuda_blocks.h"

static void drop_graph(void *object)
{
    for (CUgraphNode node = ((CUgraph)object)->first, next; node; node = next) {
        next = node->next;
        if (is_memory_work(&node->work))
            graph_memory_forget(node->work.block);
        else if (node->work.type == CU_GRAPH_NODE_TYPE_GRAPH)
            object_delete(node->work.child);
        object_delete(node);
    }
}

CUresult cuGraphCreate(CUgraph *created, unsigned flags)
{
    ENTER();
    CHECK_ARGUMENT(created && !flags);
    NEW_OBJECT(CUgraph, graph, KIND_GRAPH, NULL, drop_graph);
    *created = graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    ENTER();
    CHECK_ARGUMENT(object_is(graph, KIND_GRAPH) && !graph->is_child);
    object_delete(graph);
    return CUDA_SUCCESS;
}

CUresult graph_add(CUgraph graph, const struct work *work)
{
    NEW_OBJECT(CUgraphNode, node, KIND_NODE, NULL, NULL);
    node->graph = graph;
    node->work = *work;
    if (graph->last)
        graph->last->next = node;
    else
        graph->first = node;
    graph->last = node;
    graph->count++;
    if (is_memory_work(work)) {
        work->block->graph.references++;
        graph->has_memory = true;
    }
    return CUDA_SUCCESS;
}

CUresult graph_add_allocation(CUgraph graph, CUDA_MEM_ALLOC_NODE_PARAMS *parameters)
{
    const CUmemPoolProps *properties = &parameters->poolProps;
    const struct device *device;
    CHECK_ARGUMENT(parameters->bytesize && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    CHECK_OR_FAIL(!properties->handleTypes, NOT_SUPPORTED);
    TRY(device_located(properties->location, &device));
    struct block *block = device_block(BLOCK_GRAPH, parameters->bytesize);
    CHECK_OR_FAIL(block, OUT_OF_MEMORY);
    block->ordinal = device ? properties->location.id : 0;
    block->graph = (__typeof__(block->graph)){.device = device, .references = 1};
    parameters->dptr = block->address;
    CUresult result =
        graph_add(graph, &(struct work){.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .block = block});
    if (result == CUDA_SUCCESS)
        graph->last->properties = *properties;
    graph_memory_forget(block);
    return result;
}

CUresult graph_add_free(CUgraph graph, CUdeviceptr pointer)
{
    struct block *block = block_at(pointer, BLOCK_GRAPH);
    CHECK_ARGUMENT(block && !block->graph.freed_by_owner);
    bool owner = false;
    for (CUgraphNode node = graph->first; node; node = node->next) {
        if (is_memory_work(&node->work) && node->work.block == block) {
            CHECK_ARGUMENT(node->work.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
            owner = true;
        }
    }
    CHECK_ARGUMENT(!owner || !block->graph.freed_by_other);
    TRY(graph_add(graph, &(struct work){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .block = block}));
    if (owner)
        block->graph.freed_by_owner = true;
    else
        block->graph.freed_by_other = true;
    return CUDA_SUCCESS;
}

// A graph that allocates or frees cannot be cloned, so it can become a child only by moving its
// ownership.
static CUresult add_child(CUgraph graph, CUgraph child, int ownership)
{
    CHECK_ARGUMENT(object_is(child, KIND_GRAPH) && child != graph);
    if (ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE)
        TRY(cuGraphClone(&child, child));
    else
        CHECK_ARGUMENT(ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE && !child->is_child);
    TRY(graph_add(graph, &(struct work){.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = child}));
    child->is_child = true;
    graph->has_memory |= child->has_memory;
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph graph)
{
    ENTER();
    CHECK_ARGUMENT(clone && object_is(graph, KIND_GRAPH));
    CHECK_OR_FAIL(!graph->has_memory, NOT_SUPPORTED);
    TRY(cuGraphCreate(clone, 0));
    for (CUgraphNode node = graph->first; node; node = node->next) {
        TRY(node->work.type == CU_GRAPH_NODE_TYPE_GRAPH
                ? add_child(*clone, node->work.child, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE)
                : graph_add(*clone, &node->work));
    }
    return CUDA_SUCCESS;
}

static CUresult add_by_type(CUgraph graph, CUgraphNodeParams *parameters)
{
    struct work work = {.type = parameters->type};
    CUcontext context = parameters->kernel.ctx;
    switch (work.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        TRY(context_or_current(&context));
        TRY(kernel_work(&parameters->kernel, context, &work));
        return graph_add(graph, &work);
    case CU_GRAPH_NODE_TYPE_EMPTY:
        return graph_add(graph, &work);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return add_child(graph, parameters->graph.graph, parameters->graph.ownership);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        CHECK_OR_FAIL(!graph->is_child, NOT_SUPPORTED);
        return graph_add_allocation(graph, &parameters->alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        CHECK_OR_FAIL(!graph->is_child, NOT_SUPPORTED);
        return graph_add_free(graph, parameters->free.dptr);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                        size_t count, CUgraphNodeParams *parameters)
{
    ENTER();
    CHECK_ARGUMENT(node && object_is(graph, KIND_GRAPH) && parameters && (dependencies || !count));
    for (size_t i = 0; i < count; i++) {
        CHECK_ARGUMENT(object_is(dependencies[i], KIND_NODE) && dependencies[i]->graph == graph);
        for (size_t earlier = 0; earlier < i; earlier++)
            CHECK_ARGUMENT(dependencies[earlier] != dependencies[i]);
    }
    TRY(add_by_type(graph, parameters));
    *node = graph->last;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                           const struct CUgraphEdgeData_st *edges, size_t count,
                           CUgraphNodeParams *parameters)
{
    (void)edges;
    return cuGraphAddNode(node, graph, dependencies, count, parameters);
}

#define ADD(kind, ...)                                                                             \
    cuGraphAddNode(node, graph, dependencies, count,                                               \
                   &(CUgraphNodeParams){.type = (CUgraphNodeType)kind, __VA_ARGS__})

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                             size_t count)
{
    return ADD(CU_GRAPH_NODE_TYPE_EMPTY, .reserved2 = 0);
}

CUresult cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                 size_t count, const CUDA_KERNEL_NODE_PARAMS *parameters)
{
    CHECK_ARGUMENT(parameters);
    return ADD(CU_GRAPH_NODE_TYPE_KERNEL, .kernel = *parameters);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                  size_t count, CUgraph child)
{
    return ADD(CU_GRAPH_NODE_TYPE_GRAPH, .graph.graph = child);
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                               size_t count, CUdeviceptr pointer)
{
    return ADD(CU_GRAPH_NODE_TYPE_MEM_FREE, .free.dptr = pointer);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                                size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *parameters)
{
    ENTER();
    CHECK_ARGUMENT(parameters);
    TRY(ADD(CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc = *parameters));
    parameters->dptr = (*node)->work.block->address;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    ENTER();
    CHECK_ARGUMENT(object_is(graph, KIND_GRAPH) && count && (*count || !nodes));
    CUgraphNode node = graph->first;
    for (size_t i = 0; nodes && i < *count; i++, node = node ? node->next : NULL)
        nodes[i] = node;
    if (!nodes || graph->count < *count)
        *count = graph->count;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    ENTER();
    CHECK_ARGUMENT(object_is(node, KIND_NODE) && type);
    *type = (CUgraphNodeType)node->work.type;
    return CUDA_SUCCESS;
}

static bool node_is(CUgraphNode node, int type)
{
    return object_is(node, KIND_NODE) && node->work.type == type;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *parameters)
{
    ENTER();
    CHECK_ARGUMENT(node_is(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC) && parameters);
    *parameters = (CUDA_MEM_ALLOC_NODE_PARAMS){.poolProps = node->properties,
                                               .bytesize = node->work.block->store.bytes,
                                               .dptr = node->work.block->address};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *pointer)
{
    ENTER();
    CHECK_ARGUMENT(node_is(node, CU_GRAPH_NODE_TYPE_MEM_FREE) && pointer);
    *pointer = node->work.block->address;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph)
{
    ENTER();
    CHECK_ARGUMENT(node_is(node, CU_GRAPH_NODE_TYPE_GRAPH) && graph);
    *graph = node->work.child;
    return CUDA_SUCCESS;
}
