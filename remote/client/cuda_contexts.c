// Devices, contexts and memory pools. Some applications query their current context before every
// other call, so each thread caches it.
#include <string.h>

#include "cuda.h"

// Features that need memory shared with the worker's host are reported as absent.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    TRY(ask_cuDeviceGetAttribute(value, (int)attribute, device));
    switch ((int)attribute) {
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED:
        *value = 0;
    }
    return CUDA_SUCCESS;
}

static _Atomic uint64_t contexts_destroyed;

static _Thread_local struct context_cache {
    uint64_t switches, destroyed; // the counters when the cache was filled
    bool has_context, has_device;
    void *context;
    CUdevice device;
} context_cache;

static struct context_cache *current_cache(void)
{
    if (context_cache.switches != context_switches || context_cache.destroyed != contexts_destroyed)
        context_cache =
            (struct context_cache){.switches = context_switches, .destroyed = contexts_destroyed};
    return &context_cache;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    struct context_cache *cache = current_cache();
    CHECK_ARGUMENT(context);
    if (!cache->has_context)
        TRY(ask_cuCtxGetCurrent(&cache->context));
    cache->has_context = true;
    *context = cache->context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    struct context_cache *cache = current_cache();
    CHECK_ARGUMENT(device);
    if (!cache->has_device)
        TRY(ask_cuCtxGetDevice(&cache->device));
    cache->has_device = true;
    *device = cache->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context)
{
    return context ? (CUresult)ask_cuCtxGetDevice_v2(device, context) : cuCtxGetDevice(device);
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    if (context && current_cache()->has_context && context_cache.context == context)
        return CUDA_SUCCESS;
    TRY(ask_cuCtxSetCurrent(context));
    if (context) {
        current_cache()->has_context = true;
        context_cache.context = context;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    return ask_cuCtxPopCurrent_v2(context ? (void **)context : &(void *){NULL});
}

CUresult cuCtxCreate_v3(CUcontext *context, struct CUexecAffinityParam_st *affinities, int count,
                        unsigned flags, CUdevice device)
{
    if (affinities && count)
        return UNSUPPORTED("cuCtxCreate with an affinity or a graphics context");
    return ask_cuCtxCreate_v2((void **)context, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, struct CUctxCreateParams_st *parameters, unsigned flags,
                        CUdevice device)
{
    struct {
        void *affinities;
        int count;
        void *graphics;
    } wanted = {0};
    if (parameters)
        memcpy(&wanted, parameters, sizeof wanted);
    return cuCtxCreate_v3(context, wanted.graphics ? wanted.graphics : wanted.affinities,
                          wanted.graphics || wanted.count, flags, device);
}

static CUresult after_context_destroyed(int result)
{
    TRY(result);
    contexts_destroyed++;
    blocks_drop_stale();
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    return after_context_destroyed(ask_cuCtxDestroy_v2((handle)context));
}

CUresult cuCtxDetach(CUcontext context)
{
    return after_context_destroyed(ask_cuCtxDetach((handle)context));
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return after_context_destroyed(ask_cuDevicePrimaryCtxRelease_v2(device));
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return after_context_destroyed(ask_cuDevicePrimaryCtxReset_v2(device));
}

EXPORT_ALIAS(cuCtxDestroy, cuCtxDestroy_v2);
EXPORT_ALIAS(cuCtxPopCurrent, cuCtxPopCurrent_v2);
EXPORT_ALIAS(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2);
EXPORT_ALIAS(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2);

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    CHECK_ARGUMENT(properties);
    if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED || properties->handleTypes ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || properties->usage)
        return UNSUPPORTED("cuMemPoolCreate of anything but unshared device memory");
    return ask_pool_create((void **)pool, properties->location.id, properties->maxSize);
}

static size_t pool_attribute_bytes(CUmemPool_attribute attribute)
{
    bool counts_bytes = attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD &&
                        (int)attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    return counts_bytes ? sizeof(uint64_t) : sizeof(int);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    uint64_t wide;
    CHECK_ARGUMENT(value && (int)attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    TRY(ask_cuMemPoolGetAttribute(pool, (int)attribute, &wide));
    memcpy(value, &wide, pool_attribute_bytes(attribute));
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    uint64_t wide = 0;
    CHECK_ARGUMENT(value && (int)attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    memcpy(&wide, value, pool_attribute_bytes(attribute));
    return ask_cuMemPoolSetAttribute(pool, (int)attribute, &wide);
}
