// Contexts, each of which costs device memory, and each thread's stack of them.
#include <stdlib.h>

#include "cuda_sim.h"

enum { STACK_DEPTH = 64 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st primaries[MAX_DEVICES], *created;

static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

CUresult current_context(CUcontext *context)
{
    TRY(check_initialized());
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    *context = stack[depth - 1];
    if (!(*context)->references)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return device_answers((*context)->device) ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

static CUresult retain(CUcontext context, const struct device *device, CUdevice ordinal)
{
    if (!device_answers(device))
        return CUDA_ERROR_UNKNOWN;
    if (!context->references) {
        if (!device_take(device, state->context_bytes))
            return CUDA_ERROR_OUT_OF_MEMORY;
        holding_of(device, own_slot)->contexts++;
        context->device = device;
        context->ordinal = ordinal;
    }
    context->references++;
    return CUDA_SUCCESS;
}

static CUresult release(CUcontext context)
{
    LOCK(&mutex);
    if (!context->references)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->references == 0) {
        free_memory_of(context);
        device_give(context->device, state->context_bytes);
        holding_of(context->device, own_slot)->contexts--;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal)
{
    const struct device *device;
    TRY(device_at(ordinal, &device));
    REQUIRE(context);
    LOCK(&mutex);
    TRY(retain(&primaries[ordinal], device, ordinal));
    *context = &primaries[ordinal];
    (*context)->primary = true;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal)
{
    const struct device *device;
    TRY(device_at(ordinal, &device));
    return release(&primaries[ordinal]);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice ordinal)
{
    const struct device *device;
    TRY(device_at(ordinal, &device));
    REQUIRE(context && flags <= 0xff);
    CUcontext made = calloc(1, sizeof *made);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    LOCK(&mutex);
    made->next = created;
    created = made;
    TRY(retain(made, device, ordinal));
    *context = made;
    return cuCtxPushCurrent_v2(made);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    TRY(check_initialized());
    REQUIRE(context);
    if (context->primary)
        return CUDA_ERROR_INVALID_CONTEXT;
    TRY(release(context));
    depth -= depth && stack[depth - 1] == context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    TRY(check_initialized());
    REQUIRE(context && depth < STACK_DEPTH);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    TRY(check_initialized());
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    TRY(check_initialized());
    depth -= depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    TRY(check_initialized());
    REQUIRE(context);
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *ordinal)
{
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(ordinal);
    *ordinal = context->ordinal;
    return CUDA_SUCCESS;
}
