// Devices and contexts. Destroying a context invalidates its objects' handles. Pending copies to
// the client are delivered first, while their events still exist.
#include "session.h"

enum { MAX_DEVICES = 256 };

static _Atomic handle primaries[MAX_DEVICES];

int serve_device_attributes(struct device_attributes *all, CUdevice device)
{
    for (int i = 1; i < MAX_DEVICE_ATTRIBUTES; i++) {
        int result = DRIVER_CALL(cuDeviceGetAttribute, &all->values[i], i, device);
        if (i == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK) // which every device has
            TRY(result);
        all->known[i] = result == CUDA_SUCCESS;
    }
    return CUDA_SUCCESS;
}

int serve_set_context(void *context)
{
    return DRIVER_CALL(cuCtxSetCurrent, context);
}

// It succeeds if it can create any.
int serve_create_events(unsigned flags, unsigned *count, handle *list)
{
    unsigned wanted = (unsigned)min_u64(*count, MAX_EVENT_BATCH);
    int result = CUDA_SUCCESS;
    for (*count = 0; *count < wanted; ++*count) {
        CUevent event;
        result = DRIVER_CALL(cuEventCreate, &event, flags);
        if (result)
            break;
        list[*count] = handle_new(KIND_EVENT, event, NULL);
        if (!list[*count]) {
            DRIVER_CALL(cuEventDestroy_v2, event);
            result = CUDA_ERROR_OUT_OF_MEMORY;
            break;
        }
    }
    return *count ? CUDA_SUCCESS : result;
}

int serve_cuDevicePrimaryCtxRetain(handle *id, CUdevice device)
{
    CUcontext context;
    CHECK_OR_FAIL(device >= 0 && device < MAX_DEVICES, INVALID_DEVICE);
    TRY(DRIVER_CALL(cuDevicePrimaryCtxRetain, &context, device));
    *id = handle_child(KIND_CONTEXT, context, 0);
    primaries[device] = *id;
    CHECK_OR_FAIL(*id, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

// A primary context keeps its own handle, to be retained again.
static int release_primary(CUdevice device, bool reset)
{
    unsigned flags;
    int active = 0;
    CHECK_OR_FAIL(device >= 0 && device < MAX_DEVICES, INVALID_DEVICE);
    settle(0);
    TRY(reset ? DRIVER_CALL(cuDevicePrimaryCtxReset_v2, device)
              : DRIVER_CALL(cuDevicePrimaryCtxRelease_v2, device));
    if (!reset)
        DRIVER_CALL(cuDevicePrimaryCtxGetState, device, &flags, &active);
    if (!active)
        handle_destroy_children(primaries[device]);
    return CUDA_SUCCESS;
}

int serve_cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return release_primary(device, false);
}

int serve_cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return release_primary(device, true);
}

int serve_cuCtxDestroy_v2(handle id)
{
    SCOPED_OBJECT(context, id, KIND_CONTEXT);
    settle(0);
    TRY(DRIVER_CALL(cuCtxDestroy_v2, context.driver_handle));
    handle_destroy(id);
    return CUDA_SUCCESS;
}

// cuCtxAttach is not supported, so detaching a context that is not primary destroys it.
int serve_cuCtxDetach(handle id)
{
    SCOPED_OBJECT(context, id, KIND_CONTEXT);
    settle(0);
    TRY(DRIVER_CALL(cuCtxDetach, context.driver_handle));
    for (size_t device = 0; device < MAX_DEVICES; device++)
        if (primaries[device] == id)
            return CUDA_SUCCESS;
    handle_destroy(id);
    return CUDA_SUCCESS;
}
