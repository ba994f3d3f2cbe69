// Green contexts. Each has streams and events of its own, and shares the primary context's memory
// and time slice. Its kernels take no longer for having fewer multiprocessors.
#include "abi/cuda_green.h"
#include "cuda_blocks.h"

// What every release's layout has in common.
struct CUdevResource_st {
    CUdevResourceType type;
    char padding[92];
    unsigned multiprocessors;
    char rest[44];
};

enum { GROUP_MULTIPROCESSORS = 8 };

static struct CUdevResource_st resource_of(unsigned multiprocessors)
{
    return (struct CUdevResource_st){CU_DEV_RESOURCE_TYPE_SM, .multiprocessors = multiprocessors};
}

CUresult cuDeviceGetDevResource(CUdevice ordinal, struct CUdevResource_st *resource,
                                CUdevResourceType type)
{
    const struct device *device;
    TRY(check_initialized());
    TRY(device_at(ordinal, &device));
    CHECK_ARGUMENT(resource && type == CU_DEV_RESOURCE_TYPE_SM);
    *resource = resource_of(device->multiprocessors);
    return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(struct CUdevResource_st *groups, unsigned *count,
                                     const struct CUdevResource_st *whole,
                                     struct CUdevResource_st *rest, unsigned flags, unsigned each)
{
    (void)flags;
    TRY(check_initialized());
    CHECK_ARGUMENT(count && whole && whole->type == CU_DEV_RESOURCE_TYPE_SM);
    unsigned total = whole->multiprocessors;
    CHECK_ARGUMENT(each <= total);
    each = (unsigned)round_up(max_u64(each, 1), GROUP_MULTIPROCESSORS);
    *count = groups ? (unsigned)min_u64(*count, total / each) : total / each;
    for (unsigned i = 0; groups && i < *count; i++)
        groups[i] = resource_of(each);
    if (rest)
        *rest = resource_of(total - *count * each);
    return CUDA_SUCCESS;
}

// A descriptor is never freed, so it is just the number of multiprocessors.
CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *descriptor,
                                   struct CUdevResource_st *resources, unsigned count)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(descriptor && resources && count);
    uintptr_t sum = 0;
    for (unsigned i = 0; i < count; i++) {
        CHECK_ARGUMENT(resources[i].type == CU_DEV_RESOURCE_TYPE_SM);
        sum += resources[i].multiprocessors;
    }
    *descriptor = (CUdevResourceDesc)sum;
    return CUDA_SUCCESS;
}

static void drop_green(void *object)
{
    CUcontext context = object;
    effects_discard(context);
    context->active = false;
    FOR_EACH_OBJECT (struct object *, owned, KIND_NONE) {
        if (owned->context == context)
            object_delete(owned);
    }
    channels_close(context);
    free_memory_of(context);
    context_add_overhead(context, -(int64_t)context->overhead_bytes);
}

static CUresult new_green(CUcontext primary, CUgreenCtx *green)
{
    NEW_OBJECT(CUcontext, context, KIND_CONTEXT, primary, drop_green);
    context->device = primary->device;
    context->ordinal = primary->ordinal;
    context->green_parent = primary;
    context->active = true;
    default_limits(context);
    context->legacy = object_new(KIND_STREAM, context, NULL);
    if (!context->legacy || !channels_open(context)) {
        object_delete(context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *green = (CUgreenCtx)context;
    return CUDA_SUCCESS;
}

// It retains the primary context, and not through a function that the stub can hook.
CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc descriptor, CUdevice ordinal,
                          unsigned flags)
{
    ENTER();
    CHECK_ARGUMENT(green && descriptor && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    CUcontext primary;
    TRY(cuDevicePrimaryCtxRetain(&primary, ordinal));
    CUresult result = new_green(primary, green);
    if (result != CUDA_SUCCESS)
        cuDevicePrimaryCtxRelease_v2(ordinal);
    return result;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(context);
    CHECK_OR_FAIL(object_is(green, KIND_CONTEXT) && ((CUcontext)green)->green_parent,
                  INVALID_CONTEXT);
    *context = (CUcontext)green;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    ENTER();
    CUcontext context;
    TRY(cuCtxFromGreenCtx(&context, green));
    CUdevice ordinal = context->ordinal;
    object_delete(context);
    return cuDevicePrimaryCtxRelease_v2(ordinal);
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority)
{
    CUcontext context;
    TRY(cuCtxFromGreenCtx(&context, green));
    CHECK_ARGUMENT(flags == CU_STREAM_NON_BLOCKING);
    TRY(cuCtxPushCurrent_v2(context));
    CUresult result = cuStreamCreateWithPriority(stream, flags, priority);
    cuCtxPopCurrent_v2(NULL);
    return result;
}

static CUresult contexts_of(CUstream stream, CUcontext *context, CUgreenCtx *green)
{
    TRY(stream_at(&stream));
    CHECK_ARGUMENT(context && green);
    CUcontext own = stream->object.context;
    *context = own->green_parent ? own->green_parent : own;
    *green = own->green_parent ? (CUgreenCtx)own : NULL;
    return CUDA_SUCCESS;
}

DEFINE_WITH_PER_THREAD(cuStreamGetCtx_v2, _ptsz,
                       (CUstream stream, CUcontext *context, CUgreenCtx *green),
                       contexts_of(OR_DEFAULT(stream), context, green))
