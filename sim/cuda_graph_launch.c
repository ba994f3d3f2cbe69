// Executable graphs. Each is a flat copy of its graph's work, and so outlives the graph.
#include <stdlib.h>
#include <string.h>

#include "cuda_blocks.h"

// With real memory, what a graph takes for each node, in whole pages. No GPU has confirmed it.
enum { NODE_BYTES = 8 << 10, PAGE_BYTES = 2 * MiB };

struct CUgraphExec_st {
    struct object object;
    struct work *works;
    size_t count;
    bool auto_free, has_memory;
    CUgraph graph;
    uint32_t graph_serial;
    CUcontext context;      // which holds its nodes
    uint32_t legacy_serial; // of that context's legacy stream, which a reset replaces
    uint64_t overhead_bytes;
};

static void drop_exec(void *object)
{
    CUgraphExec exec = object;
    for (size_t i = 0; i < exec->count; i++)
        if (is_memory_work(&exec->works[i]))
            graph_memory_forget(exec->works[i].block);
    if (exec->graph && exec->graph->object.serial == exec->graph_serial)
        exec->graph->instantiated = false;
    free(exec->works);
    if (exec->overhead_bytes && object_is(exec->context, KIND_CONTEXT) && exec->context->active &&
        exec->context->legacy->object.serial == exec->legacy_serial)
        context_add_overhead(exec->context, -(int64_t)exec->overhead_bytes);
}

static CUresult take_node_memory(CUgraphExec exec, size_t nodes)
{
    if (!(state->options & OPTION_REAL_MEMORY) || current_context(&exec->context) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    uint64_t bytes = round_up(nodes * NODE_BYTES, PAGE_BYTES);
    TRY(context_add_overhead(exec->context, (int64_t)bytes));
    exec->overhead_bytes = bytes;
    exec->legacy_serial = exec->context->legacy->object.serial;
    return CUDA_SUCCESS;
}

// Appends the work of a graph and its children, or without a list only counts it.
static void flatten(CUgraph graph, struct work *works, size_t *count)
{
    for (CUgraphNode node = graph->first; node; node = node->next) {
        if (node->work.type == CU_GRAPH_NODE_TYPE_GRAPH) {
            flatten(node->work.child, works, count);
        } else if (node->work.type != CU_GRAPH_NODE_TYPE_EMPTY) {
            if (works)
                works[*count] = node->work;
            if (works && is_memory_work(&node->work))
                node->work.block->graph.references++;
            ++*count;
        }
    }
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *created, CUgraph graph, unsigned long long flags)
{
    enum {
        EXCLUSIVE = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                    CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH,
        ALLOWED = EXCLUSIVE | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
    };
    ENTER();
    CHECK_ARGUMENT(created && object_is(graph, KIND_GRAPH));
    CHECK_ARGUMENT(!(flags & ~(unsigned long long)ALLOWED) && (flags & EXCLUSIVE) != EXCLUSIVE);
    if (graph->has_memory) {
        CHECK_ARGUMENT(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH));
        CHECK_OR_FAIL(!graph->instantiated && !graph->is_child, NOT_SUPPORTED);
    }
    size_t count = 0;
    flatten(graph, NULL, &count);
    NEW_OBJECT(CUgraphExec, exec, KIND_EXEC, NULL, drop_exec);
    exec->works = calloc(count + 1, sizeof *exec->works);
    if (!exec->works || take_node_memory(exec, count) != CUDA_SUCCESS) {
        object_delete(exec);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    flatten(graph, exec->works, &exec->count);
    exec->auto_free = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    exec->has_memory = graph->has_memory;
    exec->graph = graph;
    exec->graph_serial = graph->object.serial;
    graph->instantiated = true;
    *created = exec;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *error_node, char *log,
                               size_t log_size)
{
    if (error_node)
        *error_node = NULL;
    if (log && log_size)
        *log = '\0';
    return cuGraphInstantiateWithFlags(exec, graph, 0);
}

DEFINE_ALIAS(cuGraphInstantiate, cuGraphInstantiate_v2,
             (CUgraphExec * exec, CUgraph graph, CUgraphNode *node, char *log, size_t log_size),
             (exec, graph, node, log, log_size))

static CUgraphExecUpdateResult compare(CUgraphExec exec, const struct work *works)
{
    for (size_t i = 0; i < exec->count; i++)
        if (works[i].type != exec->works[i].type)
            return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

// A graph that allocates or frees memory cannot be updated here.
CUresult cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
    ENTER();
    CHECK_ARGUMENT(info && object_is(exec, KIND_EXEC) && object_is(graph, KIND_GRAPH));
    size_t count = 0;
    flatten(graph, NULL, &count);
    *info = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED};
    CHECK_OR_FAIL(!exec->has_memory && !graph->has_memory, GRAPH_EXEC_UPDATE_FAILURE);
    info->result = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    CHECK_OR_FAIL(count == exec->count, GRAPH_EXEC_UPDATE_FAILURE);
    struct work *works = calloc(count + 1, sizeof *works);
    CHECK_OR_FAIL(works, OUT_OF_MEMORY);
    flatten(graph, works, &(size_t){0});
    info->result = compare(exec, works);
    if (info->result == CU_GRAPH_EXEC_UPDATE_SUCCESS)
        memcpy(exec->works, works, count * sizeof *works);
    free(works);
    return info->result ? CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE : CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    ENTER();
    CHECK_ARGUMENT(object_is(exec, KIND_EXEC));
    object_delete(exec);
    return CUDA_SUCCESS;
}

// Rejects a launch that would allocate a live block again, or free another graph's block that is
// not allocated.
static CUresult check_allocations(CUgraphExec exec)
{
    for (const struct work *work = exec->works; work < exec->works + exec->count; work++) {
        if (work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            CHECK_ARGUMENT(exec->auto_free || !work->block->graph.live);
        if (work->type != CU_GRAPH_NODE_TYPE_MEM_FREE || work->block->graph.freed_by_owner)
            continue;
        bool allocated = work->block->graph.live;
        for (const struct work *earlier = exec->works; earlier < work; earlier++)
            allocated |= is_memory_work(earlier) && earlier->block == work->block;
        CHECK_ARGUMENT(allocated);
    }
    return CUDA_SUCCESS;
}

static void add_to_job(struct job *job, const struct work *work, CUstream stream)
{
    job->value += duration_of(work);
    job->count++;
    job->width = (uint16_t)max_u64(job->width, width_of(work, stream->object.context->device));
}

// Checks a launch or an upload, and reserves its memory.
static CUresult prepare(CUgraphExec exec, CUstream stream, bool run)
{
    CHECK_ARGUMENT(object_is(exec, KIND_EXEC));
    TRY(check_not_capturing(stream));
    if (!exec->has_memory)
        return CUDA_SUCCESS;
    if (run)
        TRY(check_allocations(exec));
    TRY(graph_memory_reserve(exec->works, exec->count));
    for (size_t i = 0; run && i < exec->count; i++)
        if (exec->works[i].type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            graph_memory_set_live(exec->works[i].block, false);
    return CUDA_SUCCESS;
}

// However many nodes it has, the graph takes one place in the queue.
static CUresult launch_at_once(CUgraphExec exec, CUstream stream)
{
    wait_for_queue_space(stream);
    ENTER();
    TRY(prepare(exec, stream, true));
    struct job job = {.kind = JOB_RUN};
    for (const struct work *work = exec->works; work < exec->works + exec->count; work++) {
        if (is_memory_work(work)) {
            graph_memory_set_live(work->block, work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
            continue;
        }
        TRY(effect_apply_now(stream, work));
        TRY(grow_for(stream->object.context, work));
        add_to_job(&job, work, stream);
    }
    return job.count ? stream_push(stream, job) : CUDA_SUCCESS;
}

// Accounts for a launch, and returns a copy of its work that holds a reference to each block. The
// graph may then be updated or destroyed while the launch waits for space in the queue.
static CUresult begin_launch(CUgraphExec exec, CUstream stream, struct work **works, size_t *count)
{
    ENTER();
    TRY(prepare(exec, stream, true));
    for (size_t i = 0; i < exec->count; i++)
        TRY(grow_for(stream->object.context, &exec->works[i]));
    *count = exec->count;
    *works = calloc(*count + 1, sizeof **works);
    CHECK_OR_FAIL(*works, OUT_OF_MEMORY);
    memcpy(*works, exec->works, *count * sizeof **works);
    for (const struct work *work = *works; work < *works + *count; work++) {
        if (is_memory_work(work)) {
            work->block->graph.references++;
            graph_memory_set_live(work->block, work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
        }
    }
    return CUDA_SUCCESS;
}

// Queues the kernels that have been gathered in a job, if any.
static CUresult flush(struct job *kernels, CUstream stream)
{
    struct job job = *kernels;
    *kernels = (struct job){.kind = JOB_RUN};
    if (!job.count)
        return CUDA_SUCCESS;
    wait_for_queue_space(stream);
    return stream_push(stream, job);
}

// Each node that touches memory is a job of its own, so that it has its effect when it ends.
static CUresult launch_in_order(CUgraphExec exec, CUstream stream)
{
    struct work *works;
    size_t count;
    TRY(begin_launch(exec, stream, &works, &count));
    struct job kernels = {.kind = JOB_RUN};
    CUresult result = CUDA_SUCCESS;
    for (const struct work *work = works; work < works + count; work++) {
        if (!has_effect(work)) {
            add_to_job(&kernels, work, stream);
            continue;
        }
        if (result == CUDA_SUCCESS)
            result = flush(&kernels, stream);
        if (result != CUDA_SUCCESS) {
            effect_abandon(work);
            continue;
        }
        struct job job = is_memory_work(work) ? (struct job){.kind = JOB_TRANSFER}
                                              : job_of(work, stream->object.context->device);
        wait_for_queue_space(stream);
        result = effect_queue(stream, job, work);
    }
    free(works);
    return result == CUDA_SUCCESS ? flush(&kernels, stream) : result;
}

static CUresult launch(CUgraphExec exec, CUstream stream)
{
    TRY(usable_stream(&stream));
    return is_strict() ? launch_in_order(exec, stream) : launch_at_once(exec, stream);
}

static CUresult upload(CUgraphExec exec, CUstream stream)
{
    ENTER();
    TRY(usable_stream(&stream));
    return prepare(exec, stream, false);
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS *parameters, CUstream default_stream)
{
    ENTER();
    CHECK_ARGUMENT(parameters);
    uint64_t uploads = parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    parameters->hErrNode_out = NULL;
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(cuGraphInstantiateWithFlags(exec, graph, parameters->flags - uploads));
    CUresult result = uploads ? upload(*exec, OR_DEFAULT(parameters->hUploadStream)) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    else
        object_delete(*exec);
    return result;
}

DEFINE_WITH_PER_THREAD(cuGraphInstantiateWithParams, _ptsz,
                       (CUgraphExec * exec, CUgraph graph,
                        CUDA_GRAPH_INSTANTIATE_PARAMS *parameters),
                       instantiate(exec, graph, parameters, default_stream))
DEFINE_WITH_PER_THREAD(cuGraphUpload, _ptsz, (CUgraphExec exec, CUstream stream),
                       upload(exec, OR_DEFAULT(stream)))
DEFINE_WITH_PER_THREAD(cuGraphLaunch, _ptsz, (CUgraphExec exec, CUstream stream),
                       launch(exec, OR_DEFAULT(stream)))
