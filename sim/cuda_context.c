// Contexts, each of which costs device memory, and each thread's stack of them.
#include "cuda_blocks.h"

enum { STACK_DEPTH = 64, MAX_FLAGS = 0xff, API_VERSION = 3020 };

static CUcontext primaries[MAX_DEVICES];

// The serial number shows when a context has been destroyed under a thread.
static _Thread_local struct {
    int depth;
    struct {
        CUcontext context;
        uint32_t serial;
    } entries[STACK_DEPTH];
} stack;

static CUcontext top(void)
{
    return stack.depth ? stack.entries[stack.depth - 1].context : NULL;
}

static CUresult check_working(CUcontext context)
{
    CHECK_OR_FAIL(context->active, CONTEXT_IS_DESTROYED);
    TRY((is_strict() ? primary_or_self(context) : context)->fault);
    return device_responds(context->device) ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CUresult current_context(CUcontext *context)
{
    TRY(check_initialized());
    *context = top();
    CHECK_OR_FAIL(*context, INVALID_CONTEXT);
    CHECK_OR_FAIL((*context)->object.serial == stack.entries[stack.depth - 1].serial,
                  CONTEXT_IS_DESTROYED);
    return check_working(*context);
}

CUresult context_or_current(CUcontext *context)
{
    if (!*context)
        return current_context(context);
    TRY(check_initialized());
    CHECK_OR_FAIL(object_is(*context, KIND_CONTEXT), INVALID_CONTEXT);
    return check_working(*context);
}

CUresult context_add_overhead(CUcontext context, int64_t bytes)
{
    if (bytes > 0)
        TRY(memory_allocate(context->device, (uint64_t)bytes, false));
    else
        memory_free(context->device, (uint64_t)-bytes, false);
    context->overhead_bytes += (uint64_t)bytes;
    return CUDA_SUCCESS;
}

static void deactivate(void *object)
{
    CUcontext context = object;
    if (!context->active)
        return;
    effects_discard(context);
    end_peer_access(context);
    context->active = false;
    context->fault = CUDA_SUCCESS;
    FOR_EACH_OBJECT (struct object *, owned, KIND_NONE) {
        if (owned->context == context)
            object_delete(owned);
    }
    channels_close(context);
    free_memory_of(context);
    context_add_overhead(context, -(int64_t)context->overhead_bytes);
    usage_of(context->device, own_slot)->contexts--;
}

// Counts a new context, if the GPU's compute mode has room for it. It is counted before the check,
// so that two processes that race cannot both get in.
static CUresult admit(const struct device *device)
{
    uint32_t mode = health_of(device)->compute_mode;
    usage_of(device, own_slot)->contexts++;
    if (mode == MODE_DEFAULT || (mode == MODE_EXCLUSIVE && device_contexts(device) == 1))
        return CUDA_SUCCESS;
    usage_of(device, own_slot)->contexts--;
    return CUDA_ERROR_DEVICE_UNAVAILABLE;
}

static CUresult activate(CUcontext context)
{
    CHECK_OR_FAIL(device_responds(context->device), UNKNOWN);
    if (context->active)
        return CUDA_SUCCESS;
    TRY(admit(context->device));
    CUresult result = context_add_overhead(context, (int64_t)state->context_bytes);
    if (result != CUDA_SUCCESS) {
        usage_of(context->device, own_slot)->contexts--;
        return result;
    }
    default_limits(context);
    context->active = true;
    context->legacy = object_new(KIND_STREAM, context, NULL);
    if (!context->legacy || !channels_open(context))
        deactivate(context);
    return context->active ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult new_context(CUdevice ordinal, CUcontext *context)
{
    const struct device *device;
    TRY(device_at(ordinal, &device));
    NEW_OBJECT(CUcontext, created, KIND_CONTEXT, NULL, deactivate);
    created->device = device;
    created->ordinal = ordinal;
    *context = created;
    return CUDA_SUCCESS;
}

static CUresult primary_of(CUdevice ordinal, CUcontext *context)
{
    const struct device *device;
    TRY(device_at(ordinal, &device));
    if (!primaries[ordinal])
        TRY(new_context(ordinal, &primaries[ordinal]));
    *context = primaries[ordinal];
    (*context)->primary = true;
    return CUDA_SUCCESS;
}

#define ENTER_WITH_PRIMARY(name, ordinal)                                                          \
    ENTER();                                                                                       \
    CUcontext name;                                                                                \
    TRY(primary_of(ordinal, &name))

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal)
{
    ENTER_WITH_PRIMARY(primary, ordinal);
    CHECK_ARGUMENT(context);
    TRY(activate(primary));
    primary->references++;
    *context = primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal)
{
    ENTER_WITH_PRIMARY(primary, ordinal);
    CHECK_OR_FAIL(primary->references, INVALID_CONTEXT);
    primary->references--;
    if (primary->references == 0)
        deactivate(primary);
    return CUDA_SUCCESS;
}

// A reset keeps the retain count, but the context is unusable until it is retained again.
CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal)
{
    ENTER_WITH_PRIMARY(primary, ordinal);
    deactivate(primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active)
{
    ENTER_WITH_PRIMARY(primary, ordinal);
    CHECK_ARGUMENT(flags && active);
    *flags = primary->flags;
    *active = primary->active;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags)
{
    ENTER_WITH_PRIMARY(primary, ordinal);
    CHECK_ARGUMENT(flags <= MAX_FLAGS);
    primary->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice ordinal)
{
    ENTER();
    CHECK_ARGUMENT(context && flags <= MAX_FLAGS && stack.depth < STACK_DEPTH);
    CUcontext created;
    TRY(new_context(ordinal, &created));
    CUresult result = activate(created);
    if (result != CUDA_SUCCESS) {
        object_delete(created);
        return result;
    }
    created->references = 1;
    created->flags = flags;
    *context = created;
    return cuCtxPushCurrent_v2(created);
}

// Execution affinity needs MPS.
CUresult cuCtxCreate_v3(CUcontext *context, struct CUexecAffinityParam_st *affinities, int count,
                        unsigned flags, CUdevice ordinal)
{
    CHECK_OR_FAIL(!affinities || !count, NOT_SUPPORTED);
    return cuCtxCreate_v2(context, flags, ordinal);
}

CUresult cuCtxCreate_v4(CUcontext *context, struct CUctxCreateParams_st *parameters, unsigned flags,
                        CUdevice ordinal)
{
    (void)parameters;
    return cuCtxCreate_v2(context, flags, ordinal);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    ENTER();
    CHECK_ARGUMENT(context);
    CHECK_OR_FAIL(object_is(context, KIND_CONTEXT) && !context->primary, INVALID_CONTEXT);
    object_delete(context);
    if (top() == context)
        stack.depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxAttach(CUcontext *context, unsigned flags)
{
    ENTER();
    CHECK_ARGUMENT(context && !flags);
    TRY(current_context(context));
    if (!(*context)->primary)
        (*context)->references++;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext context)
{
    ENTER();
    CUcontext current;
    TRY(current_context(&current));
    CHECK_OR_FAIL(context == current, INVALID_CONTEXT);
    if (context->primary)
        return CUDA_SUCCESS;
    context->references--;
    return context->references ? CUDA_SUCCESS : cuCtxDestroy_v2(context);
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(context && stack.depth < STACK_DEPTH);
    CHECK_OR_FAIL(object_is(context, KIND_CONTEXT), INVALID_CONTEXT);
    stack.entries[stack.depth].context = context;
    stack.entries[stack.depth++].serial = context->object.serial;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    TRY(check_initialized());
    CHECK_OR_FAIL(stack.depth, INVALID_CONTEXT);
    if (context)
        *context = top();
    stack.depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    TRY(check_initialized());
    CHECK_OR_FAIL(!context || object_is(context, KIND_CONTEXT), INVALID_CONTEXT);
    if (stack.depth > 0)
        stack.depth--;
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(context);
    *context = top();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *ordinal, CUcontext context)
{
    TRY(context_or_current(&context));
    CHECK_ARGUMENT(ordinal);
    *ordinal = context->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *ordinal)
{
    return cuCtxGetDevice_v2(ordinal, NULL);
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    CUcontext context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(flags);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned *version)
{
    TRY(context_or_current(&context));
    CHECK_ARGUMENT(version);
    *version = API_VERSION;
    return CUDA_SUCCESS;
}
