#include "ways.h"

#include <stdio.h>

#include "routes.h"

enum { ROW = 1 << 16, NON_BLOCKING = 1, ATTACH_GLOBAL = 1 };

static int take_plain(struct holding *h)
{
    return driver.cuMemAlloc_v2(&h->pointer, h->bytes);
}

static int give_plain(struct holding *h)
{
    return driver.cuMemFree_v2(h->pointer);
}

// The rows are a little short, and padded.
static int take_pitched(struct holding *h)
{
    return cuMemAllocPitch_v2(&h->pointer, &(size_t){0}, ROW - 100, h->bytes / ROW, 4);
}

static int take_managed(struct holding *h)
{
    return cuMemAllocManaged(&h->pointer, h->bytes, ATTACH_GLOBAL);
}

// ---- Pools ----

static int take_async(struct holding *h)
{
    return cuMemAllocAsync(&h->pointer, h->bytes, NULL);
}

static int give_async(struct holding *h)
{
    TRY(cuMemFreeAsync(h->pointer, NULL));
    return cuStreamSynchronize(NULL);
}

static int take_async_ptsz(struct holding *h)
{
    return cuMemAllocAsync_ptsz(&h->pointer, h->bytes, NULL);
}

static int give_async_ptsz(struct holding *h)
{
    TRY(cuMemFreeAsync_ptsz(h->pointer, NULL));
    return cuStreamSynchronize_ptsz(NULL);
}

static CUmemPoolProps pool_properties(const struct holding *h, CUmemAllocationType type)
{
    return (CUmemPoolProps){.allocType = type,
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, h->device}};
}

// The pool is destroyed at once, and lasts for as long as the allocation.
static int take_from_pool(struct holding *h, CUmemAllocationType type,
                          __typeof__(cuMemAllocFromPoolAsync) *allocate)
{
    CUmemoryPool pool;
    CUmemPoolProps properties = pool_properties(h, type);
    TRY(cuMemPoolCreate(&pool, &properties));
    int result = allocate(&h->pointer, h->bytes, pool, NULL);
    TRY(cuMemPoolDestroy(pool));
    return result;
}

static int take_pool(struct holding *h)
{
    return take_from_pool(h, CU_MEM_ALLOCATION_TYPE_PINNED, cuMemAllocFromPoolAsync);
}

static int take_pool_ptsz(struct holding *h)
{
    return take_from_pool(h, CU_MEM_ALLOCATION_TYPE_PINNED, cuMemAllocFromPoolAsync_ptsz);
}

static int take_managed_pool(struct holding *h)
{
    return take_from_pool(h, CU_MEM_ALLOCATION_TYPE_MANAGED, cuMemAllocFromPoolAsync);
}

// ---- Virtual memory management ----

static int take_handle(struct holding *h)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, h->device}};
    return cuMemCreate(&h->handle, h->bytes, &properties, 0);
}

static int give_handle(struct holding *h)
{
    return cuMemRelease(h->handle);
}

static int take_mapped(struct holding *h)
{
    TRY(take_handle(h));
    TRY(cuMemAddressReserve(&h->pointer, h->bytes, 0, 0, 0));
    return cuMemMap(h->pointer, h->bytes, 0, h->handle, 0);
}

// Only the mapping keeps the memory alive.
static int take_mapping(struct holding *h)
{
    TRY(take_mapped(h));
    return give_handle(h);
}

static int give_mapping(struct holding *h)
{
    TRY(cuMemUnmap(h->pointer, h->bytes));
    return cuMemAddressFree(h->pointer, h->bytes);
}

// NCCL keeps no handle, and finds it again by the address.
static int give_like_nccl(struct holding *h)
{
    TRY(cuMemRetainAllocationHandle(&h->handle, (void *)h->pointer));
    TRY(give_handle(h));
    TRY(give_mapping(h));
    return give_handle(h);
}

// ---- Arrays, of 16 bytes an element ----

static int take_array(struct holding *h)
{
    CUDA_ARRAY_DESCRIPTOR shape = {ROW / 4, h->bytes / ROW / 4, CU_AD_FORMAT_FLOAT, 4};
    return cuArrayCreate_v2((CUarray *)&h->object, &shape);
}

static int take_array3d(struct holding *h)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {512, 256, h->bytes >> 21, CU_AD_FORMAT_FLOAT, 4, 0};
    return cuArray3DCreate_v2((CUarray *)&h->object, &shape);
}

static int give_array(struct holding *h)
{
    return cuArrayDestroy(h->object);
}

// The first level has the bytes, and the second a quarter as many again.
static int take_mipmap(struct holding *h)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {ROW / 4, h->bytes / ROW / 4, 0, CU_AD_FORMAT_FLOAT, 4, 0};
    return cuMipmappedArrayCreate((CUmipmappedArray *)&h->object, &shape, 2);
}

static int give_mipmap(struct holding *h)
{
    return cuMipmappedArrayDestroy(h->object);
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

static int take_by_node(struct holding *h, __typeof__(cuGraphLaunch) *launcher, uint64_t flags)
{
    CUgraph graph;
    CUgraphNode node;
    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {
        .poolProps = pool_properties(h, CU_MEM_ALLOCATION_TYPE_PINNED), .bytesize = h->bytes};
    TRY(cuGraphCreate(&graph, 0));
    TRY(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &parameters));
    h->pointer = parameters.dptr;
    return launch(graph, launcher, flags);
}

static int take_graph(struct holding *h)
{
    return take_by_node(h, cuGraphLaunch, 0);
}

static int take_graph_ptsz(struct holding *h)
{
    return take_by_node(h, cuGraphLaunch_ptsz, 0);
}

static int take_graph_upload(struct holding *h)
{
    return take_by_node(h, cuGraphLaunch_ptsz, CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD);
}

static int take_captured(struct holding *h)
{
    CUstream stream;
    CUgraph graph;
    TRY(cuStreamCreate(&stream, NON_BLOCKING));
    TRY(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    TRY(cuMemAllocAsync(&h->pointer, h->bytes, stream));
    TRY(cuStreamEndCapture(stream, &graph));
    TRY(cuStreamDestroy_v2(stream));
    return launch(graph, cuGraphLaunch, 0);
}

static int give_graph(struct holding *h)
{
    TRY(give_async(h));
    return cuDeviceGraphMemTrim(h->device);
}

// ---- A module's global variable. The comment in it tells the simulator, which reads no PTX. ----

static int take_module(struct holding *h)
{
    char ptx[200];
    snprintf(ptx, sizeof ptx,
             ".version 6.0\n.target sm_60\n.address_size 64\n// hidden=%zu\n.visible .global .b8 "
             "table[%zu];\n",
             h->bytes, h->bytes);
    return cuModuleLoadData((CUmodule *)&h->object, ptx);
}

static int give_module(struct holding *h)
{
    return cuModuleUnload(h->object);
}

const struct way ways[] = {
    {"plain", take_plain, give_plain},
    {"pitched", take_pitched, give_plain},
    {"managed", take_managed, give_plain},
    {"async", take_async, give_async},
    {"async-ptsz", take_async_ptsz, give_async_ptsz},
    {"pool", take_pool, give_async},
    {"pool-ptsz", take_pool_ptsz, give_async_ptsz},
    {"managed-pool", take_managed_pool, give_async},
    {"handle", take_handle, give_handle},
    {"mapping", take_mapping, give_mapping},
    {"nccl", take_mapped, give_like_nccl},
    {"array", take_array, give_array},
    {"array3d", take_array3d, give_array},
    {"mipmap", take_mipmap, give_mipmap},
    {"graph", take_graph, give_graph},
    {"graph-ptsz", take_graph_ptsz, give_graph},
    {"graph-upload", take_graph_upload, give_graph},
    {"module", take_module, give_module},
    {"captured", take_captured, give_graph},
    {NULL, NULL, NULL},
};
