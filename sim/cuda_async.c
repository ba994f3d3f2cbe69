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

static CUresult free_in_order(CUdeviceptr pointer, CUstream stream)
{
    ENTER();
    TRY(usable_stream(&stream));
    if (!pointer)
        return CUDA_SUCCESS;
    if (!stream->capture) {
        TRY(check_safe());
        CHECK_OR_FAIL(!block_at(pointer, BLOCK_MANAGED), NOT_SUPPORTED);
        return free_pointer(pointer);
    }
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
