// Contexts. Some applications query their current context before every other call, so each thread
// caches it.
#include <string.h>

#include "cuda.h"

_Atomic uint64_t contexts_destroyed;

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
    // A switch to an active primary context cannot fail, so it need not wait.
    CUdevice device = 0;
    bool is_primary = is_active_primary(context, &device) && worker_has(CALL_set_context);
    TRY(is_primary ? ask_set_context(context) : ask_cuCtxSetCurrent(context));
    if (context) {
        struct context_cache *cache = current_cache();
        cache->has_context = true;
        cache->context = context;
        cache->has_device = is_primary;
        cache->device = device;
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

CUresult after_context_destroyed(int result)
{
    TRY(result);
    contexts_destroyed++;
    primaries_forget();
    allocations_forget();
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

EXPORT_ALIAS(cuCtxDestroy, cuCtxDestroy_v2);
EXPORT_ALIAS(cuCtxPopCurrent, cuCtxPopCurrent_v2);
