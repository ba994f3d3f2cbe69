// Hooks for stream-ordered allocation (cuMemAllocAsync) and for managing memory pools.
#include "admit.h"
#include "capture.h"
#include "devices.h"
#include "pools.h"

// Starts tracking a pool. Its record has its struct pool in `detail`.
static CUresult note_pool(CUmemoryPool handle, CUmemLocation location, CUmemAllocationType type)
{
    struct record record = {.kind = RECORD_POOL, .key = (uintptr_t)handle};
    if (records_find(RECORD_POOL, record.key, &record))
        return CUDA_SUCCESS;
    TRY(share_of_location(location, type, &record.share));
    if (!record.share)
        return CUDA_SUCCESS;
    SCOPED_MUTEX(&record.share->accounting_lock);
    enum nvml_visibility visibility =
        type == CU_MEM_ALLOCATION_TYPE_MANAGED ? NVML_INVISIBLE : NVML_VISIBLE;
    record.detail =
        pool_add((struct pool){.share = record.share, .handle = handle, .visibility = visibility});
    return record.detail && records_put(record, &(struct record){0}) ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_OUT_OF_MEMORY;
}

// Finds the state of a pool, or NULL if it is not accounted. A device's default pool is created
// without any hooked call, so it is registered here on first use.
static CUresult find_pool(CUmemoryPool handle, struct pool **pool)
{
    struct record record;
    int count = 0;
    if (!records_find(RECORD_POOL, (uintptr_t)handle, &record))
        TRY(CALL_CUDA(cuDeviceGetCount, &count));
    for (CUdevice device = 0; device < count; device++) {
        CUmemoryPool candidate;
        if (CALL_CUDA(cuDeviceGetDefaultMemPool, &candidate, device) == CUDA_SUCCESS &&
            candidate == handle)
            TRY(note_pool(handle, (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device},
                          CU_MEM_ALLOCATION_TYPE_PINNED));
    }
    *pool = records_find(RECORD_POOL, (uintptr_t)handle, &record) ? record.detail : NULL;
    return CUDA_SUCCESS;
}

// Finds the current pool of the stream's device, which need not be the calling thread's device.
static CUresult pool_of_stream(CUstream stream, CUmemoryPool *handle)
{
    CUcontext own;
    CUcontext current;
    CUdevice device;
    TRY(CALL_CUDA(cuCtxGetCurrent, &current));
    bool other_context = CALL_CUDA(cuStreamGetCtx, stream, &own) == CUDA_SUCCESS && own != current;
    if (other_context)
        TRY(CALL_CUDA(cuCtxPushCurrent_v2, own));
    CUresult result = CALL_CUDA(cuCtxGetDevice, &device);
    if (other_context)
        CALL_CUDA(cuCtxPopCurrent_v2, &own);
    return result == CUDA_SUCCESS ? CALL_CUDA(cuDeviceGetMemPool, handle, device) : result;
}

// The arguments of one of the four allocation functions.
struct call {
    enum function_id id;
    CUdeviceptr *pointer;
    size_t bytes;
    CUmemoryPool handle;
    CUstream stream;
};

static bool names_pool(const struct call *call)
{
    return call->id == FN_cuMemAllocFromPoolAsync || call->id == FN_cuMemAllocFromPoolAsync_ptsz;
}

static CUresult call_driver(const struct call *call)
{
    return names_pool(call) ? CALL_CUDA_BY_ID(call->id, cuMemAllocFromPoolAsync, call->pointer,
                                              call->bytes, call->handle, call->stream)
                            : CALL_CUDA_BY_ID(call->id, cuMemAllocAsync, call->pointer, call->bytes,
                                              call->stream);
}

// Sets `over_limit` if the driver made the allocation, but its pool grew beyond the share.
static CUresult allocate_and_charge(const struct call *call, struct pool *pool, bool *over_limit)
{
    SCOPED_MUTEX(&pool->share->accounting_lock);
    TRY(pool_precharge(pool, call->bytes));
    CUresult result = call_driver(call);
    bool fits = !pool_reconcile(pool);
    if (result != CUDA_SUCCESS || !*call->pointer)
        return result;

    struct record record = {
        .kind = RECORD_POINTER, .key = *call->pointer, .share = pool->share, .detail = pool};
    *over_limit = !fits || !track(record);
    if (!*over_limit)
        pool->allocations++;
    return CUDA_SUCCESS;
}

static CUresult allocate(struct call call, CUstream stream)
{
    // During capture the memory belongs to the graph, and is admitted when that is launched.
    if (may_be_capturing(stream))
        return call_driver(&call);
    CUmemoryPool handle = call.handle;
    struct pool *pool;
    if (!names_pool(&call))
        TRY(pool_of_stream(stream, &handle));
    TRY(find_pool(handle, &pool));
    if (!pool)
        return call_driver(&call);

    // The pool may have grown only because earlier frees are still queued, so drain it and retry
    // once.
    for (int attempt = 0; attempt < 2; attempt++) {
        bool over_limit = false;
        CUresult result = allocate_and_charge(&call, pool, &over_limit);
        if (!over_limit)
            return result;
        CALL_CUDA(cuMemFreeAsync, *call.pointer, stream);
        *call.pointer = 0;
        pools_drain(pool->share, stream);
        reclaim(pool->share);
    }
    return report_out_of_memory(pool->share, call.bytes);
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocAsync, pointer, bytes, NULL, stream}, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocAsync_ptsz, pointer, bytes, NULL, stream},
                    stream_or_per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool handle,
                                 CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocFromPoolAsync, pointer, bytes, handle, stream},
                    stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool handle,
                                      CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocFromPoolAsync_ptsz, pointer, bytes, handle, stream},
                    stream_or_per_thread(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties)
{
    TRY(CALL_CUDA(cuMemPoolCreate, handle, properties));
    CUresult result = note_pool(*handle, properties->location, properties->allocType);
    if (result != CUDA_SUCCESS)
        CALL_CUDA(cuMemPoolDestroy, *handle);
    return result;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *handle, CUmemLocation *location,
                                CUmemAllocationType type)
{
    TRY(CALL_CUDA(cuMemGetDefaultMemPool, handle, location, type));
    return note_pool(*handle, *location, type);
}

CUresult cuMemGetMemPool(CUmemoryPool *handle, CUmemLocation *location, CUmemAllocationType type)
{
    TRY(CALL_CUDA(cuMemGetMemPool, handle, location, type));
    return note_pool(*handle, *location, type);
}

CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    struct record record;
    if (!records_take(RECORD_POOL, (uintptr_t)handle, &record))
        return CALL_CUDA(cuMemPoolDestroy, handle);
    SCOPED_MUTEX(&record.share->accounting_lock); // so that no thread queries a dying handle
    CUresult result = CALL_CUDA(cuMemPoolDestroy, handle);
    if (result == CUDA_SUCCESS)
        pool_note_destroyed(record.detail);
    else
        records_put(record, &(struct record){0});
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep_bytes)
{
    TRY(CALL_CUDA(cuMemPoolTrimTo, handle, keep_bytes));
    pools_credit_released();
    return CUDA_SUCCESS;
}
