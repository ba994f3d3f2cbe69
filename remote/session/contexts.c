// Creating and destroying contexts. Destroying one invalidates its objects' handles. Pending copies
// to the client are delivered first, while their events still exist.
#include "session.h"

enum { MAX_DEVICES = 256 };

static _Atomic handle primaries[MAX_DEVICES];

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
