// Stream-ordered allocation, and the pools behind it.
#include "admit.h"
#include "capture.h"
#include "devices.h"
#include "reservoirs.h"

// A pool that is counted has a record, with its reservoir in `detail`.
static CUresult note_pool(CUmemoryPool pool, CUmemLocation location, CUmemAllocationType type)
{
    struct record record = {.kind = POOL, .key = (uintptr_t)pool};
    if (records_find(POOL, record.key, &record))
        return CUDA_SUCCESS;
    TRY(share_of_location(location, type, &record.share));
    if (!record.share)
        return CUDA_SUCCESS;
    LOCK(&record.share->books);
    enum sight sight = type == CU_MEM_ALLOCATION_TYPE_MANAGED ? UNSEEN : SEEN;
    record.detail =
        reservoir_add((struct reservoir){.share = record.share, .pool = pool, .sight = sight});
    return record.detail && records_put(record, &(struct record){0}) ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_OUT_OF_MEMORY;
}

// Finds a pool's reservoir, or NULL if it is not counted. No hook sees a device's default pool
// come.
static CUresult find_pool(CUmemoryPool pool, struct reservoir **reservoir)
{
    struct record record;
    int count = 0;
    if (!records_find(POOL, (uintptr_t)pool, &record))
        TRY(CALL_CUDA(cuDeviceGetCount, &count));
    for (CUdevice device = 0; device < count; device++) {
        CUmemoryPool candidate;
        if (CALL_CUDA(cuDeviceGetDefaultMemPool, &candidate, device) == CUDA_SUCCESS &&
            candidate == pool)
            TRY(note_pool(pool, (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device},
                          CU_MEM_ALLOCATION_TYPE_PINNED));
    }
    *reservoir = records_find(POOL, (uintptr_t)pool, &record) ? record.detail : NULL;
    return CUDA_SUCCESS;
}

// The pool is the current one of the stream's device, which need not be the thread's.
static CUresult pool_of_stream(CUstream stream, CUmemoryPool *pool)
{
    CUcontext own, current;
    CUdevice device;
    TRY(CALL_CUDA(cuCtxGetCurrent, &current));
    bool elsewhere = CALL_CUDA(cuStreamGetCtx, stream, &own) == CUDA_SUCCESS && own != current;
    if (elsewhere)
        TRY(CALL_CUDA(cuCtxPushCurrent_v2, own));
    CUresult result = CALL_CUDA(cuCtxGetDevice, &device);
    if (elsewhere)
        CALL_CUDA(cuCtxPopCurrent_v2, &own);
    return result == CUDA_SUCCESS ? CALL_CUDA(cuDeviceGetMemPool, pool, device) : result;
}

// A call of one of the four allocating functions.
struct call {
    enum function_id id;
    CUdeviceptr *pointer;
    size_t bytes;
    CUmemoryPool pool;
    CUstream stream;
};

static bool names_pool(const struct call *call)
{
    return call->id == FN_cuMemAllocFromPoolAsync || call->id == FN_cuMemAllocFromPoolAsync_ptsz;
}

static CUresult forward(const struct call *c)
{
    return names_pool(c) ? CALL_CUDA_TWIN(c->id, cuMemAllocFromPoolAsync, c->pointer, c->bytes,
                                          c->pool, c->stream)
                         : CALL_CUDA_TWIN(c->id, cuMemAllocAsync, c->pointer, c->bytes, c->stream);
}

// Sets `overgrown` if the driver has given the memory, but its pool has grown too much for it.
static CUresult allocate_counted(const struct call *call, struct reservoir *reservoir,
                                 bool *overgrown)
{
    LOCK(&reservoir->share->books);
    TRY(reservoir_expect(reservoir, call->bytes));
    CUresult result = forward(call);
    bool fits = !reservoir_settle(reservoir);
    if (result != CUDA_SUCCESS || !*call->pointer)
        return result;

    struct record record = {
        .kind = POINTER, .key = *call->pointer, .share = reservoir->share, .detail = reservoir};
    *overgrown = !fits || !keep(record);
    reservoir->allocations += !*overgrown;
    return CUDA_SUCCESS;
}

static CUresult allocate(struct call call, CUstream stream)
{
    // Under capture the memory is the graph's, and is admitted when that is launched.
    if (may_be_capturing(stream))
        return forward(&call);
    CUmemoryPool pool = call.pool;
    struct reservoir *reservoir;
    if (!names_pool(&call))
        TRY(pool_of_stream(stream, &pool));
    TRY(find_pool(pool, &reservoir));
    if (!reservoir)
        return forward(&call);

    // A pool may grow only because earlier frees are still queued, so it gets a second chance.
    for (int attempt = 0; attempt < 2; attempt++) {
        bool overgrown = false;
        CUresult result = allocate_counted(&call, reservoir, &overgrown);
        if (!overgrown)
            return result;
        CALL_CUDA(cuMemFreeAsync, *call.pointer, stream);
        *call.pointer = 0;
        reservoirs_drain(reservoir->share, stream);
        reclaim(reservoir->share);
    }
    return refuse(reservoir->share, call.bytes);
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocAsync, pointer, bytes, NULL, stream}, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocAsync_ptsz, pointer, bytes, NULL, stream},
                    per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                 CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocFromPoolAsync, pointer, bytes, pool, stream},
                    stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                      CUstream stream)
{
    return allocate((struct call){FN_cuMemAllocFromPoolAsync_ptsz, pointer, bytes, pool, stream},
                    per_thread(stream));
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    TRY(CALL_CUDA(cuMemPoolCreate, pool, properties));
    CUresult result = note_pool(*pool, properties->location, properties->allocType);
    if (result != CUDA_SUCCESS)
        CALL_CUDA(cuMemPoolDestroy, *pool);
    return result;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type)
{
    TRY(CALL_CUDA(cuMemGetDefaultMemPool, pool, location, type));
    return note_pool(*pool, *location, type);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    TRY(CALL_CUDA(cuMemGetMemPool, pool, location, type));
    return note_pool(*pool, *location, type);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    struct record record;
    if (!records_take(POOL, (uintptr_t)pool, &record))
        return CALL_CUDA(cuMemPoolDestroy, pool);
    LOCK(&record.share->books); // so that no other thread asks about a handle that is going
    CUresult result = CALL_CUDA(cuMemPoolDestroy, pool);
    if (result == CUDA_SUCCESS)
        reservoir_note_destroyed(record.detail);
    else
        records_put(record, &(struct record){0});
    return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep_bytes)
{
    TRY(CALL_CUDA(cuMemPoolTrimTo, pool, keep_bytes));
    reservoirs_follow();
    return CUDA_SUCCESS;
}
