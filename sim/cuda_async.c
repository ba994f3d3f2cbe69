// Allocating and freeing in stream order: from a pool, or during a capture as nodes of its graph.
#include "cuda_blocks.h"

static CUresult allocate(CUdeviceptr *pointer, size_t bytes, CUmemoryPool *given, CUstream stream)
{
    ENTER();
    TRY(usable_stream(&stream));
    CHECK_ARGUMENT(pointer);
    CUmemoryPool pool = given ? *given : NULL;
    if (!given)
        TRY(cuDeviceGetMemPool(&pool, stream->object.context->ordinal));
    CUDA_MEM_ALLOC_NODE_PARAMS node = {.bytesize = bytes};
    TRY(pool_properties(pool, &node.poolProps));
    *pointer = 0;
    if (!bytes)
        return CUDA_SUCCESS;
    if (!stream->capture) {
        TRY(check_safe());
        return pool_allocate(pool, stream->object.context, pointer, bytes);
    }
    CUgraph graph;
    TRY(capture_graph(stream, &graph));
    node.poolProps.handleTypes = CU_MEM_HANDLE_TYPE_NONE;
    TRY(graph_add_allocation(graph, &node));
    *pointer = node.dptr;
    return CUDA_SUCCESS;
}

// The memory stops counting at once. With strict memory, the stream's earlier work can still use
// it.
static CUresult free_after_work(CUdeviceptr pointer, CUstream stream)
{
    struct work work;
    TRY(check_safe());
    CHECK_OR_FAIL(!block_at(pointer, BLOCK_MANAGED), NOT_SUPPORTED);
    TRY(begin_free(pointer, &work));
    if (is_strict())
        return effect_queue(stream, (struct job){.kind = JOB_TRANSFER}, &work);
    complete_memory_work(&work);
    return CUDA_SUCCESS;
}

static CUresult free_in_order(CUdeviceptr pointer, CUstream stream)
{
    TRY(usable_stream(&stream));
    if (is_strict())
        wait_for_queue_space(stream);
    ENTER();
    if (!pointer)
        return CUDA_SUCCESS;
    if (!stream->capture)
        return free_after_work(pointer, stream);
    CUgraph graph;
    TRY(capture_graph(stream, &graph));
    return graph_add_free(graph, pointer);
}

DEFINE_WITH_PER_THREAD(cuMemAllocAsync, _ptsz,
                       (CUdeviceptr * pointer, size_t bytes, CUstream stream),
                       allocate(pointer, bytes, NULL, OR_DEFAULT(stream)))
DEFINE_WITH_PER_THREAD(cuMemAllocFromPoolAsync, _ptsz,
                       (CUdeviceptr * pointer, size_t bytes, CUmemoryPool pool, CUstream stream),
                       allocate(pointer, bytes, &pool, OR_DEFAULT(stream)))
DEFINE_WITH_PER_THREAD(cuMemFreeAsync, _ptsz, (CUdeviceptr pointer, CUstream stream),
                       free_in_order(pointer, OR_DEFAULT(stream)))
