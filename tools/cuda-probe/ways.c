// An allocating and a freeing function for each CUDA API that uses device memory.
#include "ways.h"

#include <stdio.h>

#include "routes.h"

enum { ROW = 1 << 16, NON_BLOCKING = 1, ATTACH_GLOBAL = 1 };

static int alloc_plain(struct allocation *allocation)
{
    return driver.cuMemAlloc_v2(&allocation->pointer, allocation->bytes);
}

static int free_plain(struct allocation *allocation)
{
    return driver.cuMemFree_v2(allocation->pointer);
}

// The rows are a little short, and padded.
static int alloc_pitched(struct allocation *allocation)
{
    return cuMemAllocPitch_v2(&allocation->pointer, &(size_t){0}, ROW - 100,
                              allocation->bytes / ROW, 4);
}

static int alloc_managed(struct allocation *allocation)
{
    return cuMemAllocManaged(&allocation->pointer, allocation->bytes, ATTACH_GLOBAL);
}

// ---- Pools ----

static int alloc_async(struct allocation *allocation)
{
    return cuMemAllocAsync(&allocation->pointer, allocation->bytes, NULL);
}

static int free_async(struct allocation *allocation)
{
    TRY(cuMemFreeAsync(allocation->pointer, NULL));
    return cuStreamSynchronize(NULL);
}

static int alloc_async_ptsz(struct allocation *allocation)
{
    return cuMemAllocAsync_ptsz(&allocation->pointer, allocation->bytes, NULL);
}

static int free_async_ptsz(struct allocation *allocation)
{
    TRY(cuMemFreeAsync_ptsz(allocation->pointer, NULL));
    return cuStreamSynchronize_ptsz(NULL);
}

static CUmemPoolProps pool_properties(const struct allocation *allocation, CUmemAllocationType type)
{
    return (CUmemPoolProps){.allocType = type,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, allocation->device}};
}

// The pool is destroyed at once, and lasts for as long as the allocation.
static int alloc_from_pool(struct allocation *allocation, CUmemAllocationType type,
                           __typeof__(cuMemAllocFromPoolAsync) *allocate)
{
    CUmemoryPool pool;
    CUmemPoolProps properties = pool_properties(allocation, type);
    TRY(cuMemPoolCreate(&pool, &properties));
    int result = allocate(&allocation->pointer, allocation->bytes, pool, NULL);
    TRY(cuMemPoolDestroy(pool));
    return result;
}

static int alloc_pool(struct allocation *allocation)
{
    return alloc_from_pool(allocation, CU_MEM_ALLOCATION_TYPE_PINNED, cuMemAllocFromPoolAsync);
}

static int alloc_pool_ptsz(struct allocation *allocation)
{
    return alloc_from_pool(allocation, CU_MEM_ALLOCATION_TYPE_PINNED, cuMemAllocFromPoolAsync_ptsz);
}

static int alloc_managed_pool(struct allocation *allocation)
{
    return alloc_from_pool(allocation, CU_MEM_ALLOCATION_TYPE_MANAGED, cuMemAllocFromPoolAsync);
}

// ---- Virtual memory management ----

static int alloc_handle(struct allocation *allocation)
{
    CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, allocation->device}};
    return cuMemCreate(&allocation->handle, allocation->bytes, &properties, 0);
}

static int free_handle(struct allocation *allocation)
{
    return cuMemRelease(allocation->handle);
}

static int alloc_mapped(struct allocation *allocation)
{
    TRY(alloc_handle(allocation));
    TRY(cuMemAddressReserve(&allocation->pointer, allocation->bytes, 0, 0, 0));
    return cuMemMap(allocation->pointer, allocation->bytes, 0, allocation->handle, 0);
}

// Only the mapping keeps the memory alive.
static int alloc_mapping(struct allocation *allocation)
{
    TRY(alloc_mapped(allocation));
    return free_handle(allocation);
}

static int free_mapping(struct allocation *allocation)
{
    TRY(cuMemUnmap(allocation->pointer, allocation->bytes));
    return cuMemAddressFree(allocation->pointer, allocation->bytes);
}

// NCCL keeps no handle, and finds it again by the address.
static int free_like_nccl(struct allocation *allocation)
{
    TRY(cuMemRetainAllocationHandle(&allocation->handle, (void *)allocation->pointer));
    TRY(free_handle(allocation));
    TRY(free_mapping(allocation));
    return free_handle(allocation);
}

// ---- Arrays, of 16 bytes an element ----

static int alloc_array(struct allocation *allocation)
{
    CUDA_ARRAY_DESCRIPTOR shape = {ROW / 4, allocation->bytes / ROW / 4, CU_AD_FORMAT_FLOAT, 4};
    return cuArrayCreate_v2((CUarray *)&allocation->object, &shape);
}

static int alloc_array3d(struct allocation *allocation)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {512, 256, allocation->bytes >> 21, CU_AD_FORMAT_FLOAT, 4, 0};
    return cuArray3DCreate_v2((CUarray *)&allocation->object, &shape);
}

static int free_array(struct allocation *allocation)
{
    return cuArrayDestroy(allocation->object);
}

// The first level has the bytes, and the second a quarter as many again.
static int alloc_mipmap(struct allocation *allocation)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {ROW / 4, allocation->bytes / ROW / 4, 0, CU_AD_FORMAT_FLOAT, 4,
                                     0};
    return cuMipmappedArrayCreate((CUmipmappedArray *)&allocation->object, &shape, 2);
}

static int free_mipmap(struct allocation *allocation)
{
    return cuMipmappedArrayDestroy(allocation->object);
}

// ---- Graphs, whose allocation outlives the launch ----

static int launch(CUgraph graph, __typeof__(cuGraphLaunch) *launcher, uint64_t flags)
{
    CUgraphExec exec;
    int result = cuGraphInstantiateWithParams(
        &exec, graph,
        &(CUDA_GRAPH_INSTANTIATE_PARAMS){.flags = flags,
                                         .hUploadStream = flags ? CU_STREAM_PER_THREAD : NULL});
    if (result == CUDA_SUCCESS) {
        result = launcher(exec, NULL);
        TRY(cuCtxSynchronize());
        TRY(cuGraphExecDestroy(exec));
    }
    TRY(cuGraphDestroy(graph));
    return result;
}

static int alloc_by_node(struct allocation *allocation, __typeof__(cuGraphLaunch) *launcher,
                         uint64_t flags)
{
    CUgraph graph;
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {
        .poolProps = pool_properties(allocation, CU_MEM_ALLOCATION_TYPE_PINNED),
        .bytesize = allocation->bytes};
    TRY(cuGraphCreate(&graph, 0));
    TRY(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &parameters));
    allocation->pointer = parameters.dptr;
    return launch(graph, launcher, flags);
}

static int alloc_graph(struct allocation *allocation)
{
    return alloc_by_node(allocation, cuGraphLaunch, 0);
}

static int alloc_graph_ptsz(struct allocation *allocation)
{
    return alloc_by_node(allocation, cuGraphLaunch_ptsz, 0);
}

static int alloc_graph_upload(struct allocation *allocation)
{
    return alloc_by_node(allocation, cuGraphLaunch_ptsz, CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD);
}

static int alloc_captured(struct allocation *allocation)
{
    CUstream stream;
    CUgraph graph;
    TRY(cuStreamCreate(&stream, NON_BLOCKING));
    TRY(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    TRY(cuMemAllocAsync(&allocation->pointer, allocation->bytes, stream));
    TRY(cuStreamEndCapture(stream, &graph));
    TRY(cuStreamDestroy_v2(stream));
    return launch(graph, cuGraphLaunch, 0);
}

static int free_graph(struct allocation *allocation)
{
    TRY(free_async(allocation));
    return cuDeviceGraphMemTrim(allocation->device);
}

// ---- A module's global variable. The comment in it tells the simulator, which reads no PTX. ----

static int alloc_module(struct allocation *allocation)
{
    char ptx[200];
    snprintf(ptx, sizeof ptx,
             ".version 6.0\n.target sm_60\n.address_size 64\n// hidden=%zu\n.visible .global .b8 "
             "table[%zu];\n",
             allocation->bytes, allocation->bytes);
    return cuModuleLoadData((CUmodule *)&allocation->object, ptx);
}

static int free_module(struct allocation *allocation)
{
    return cuModuleUnload(allocation->object);
}

const struct way ways[] = {
    {"plain", alloc_plain, free_plain},
    {"pitched", alloc_pitched, free_plain},
    {"managed", alloc_managed, free_plain},
    {"async", alloc_async, free_async},
    {"async-ptsz", alloc_async_ptsz, free_async_ptsz},
    {"pool", alloc_pool, free_async},
    {"pool-ptsz", alloc_pool_ptsz, free_async_ptsz},
    {"managed-pool", alloc_managed_pool, free_async},
    {"handle", alloc_handle, free_handle},
    {"mapping", alloc_mapping, free_mapping},
    {"nccl", alloc_mapped, free_like_nccl},
    {"array", alloc_array, free_array},
    {"array3d", alloc_array3d, free_array},
    {"mipmap", alloc_mipmap, free_mipmap},
    {"graph", alloc_graph, free_graph},
    {"graph-ptsz", alloc_graph_ptsz, free_graph},
    {"graph-upload", alloc_graph_upload, free_graph},
    {"module", alloc_module, free_module},
    {"captured", alloc_captured, free_graph},
    {NULL, NULL, NULL},
};
