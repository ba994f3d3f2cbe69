// The first versions of functions, which old programs still call.
#include "cuda_sim.h"

SAME(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, (CUdevice device), (device))
SAME(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, (CUdevice device), (device))
SAME(cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2, (CUdevice device, unsigned flags),
     (device, flags))
SAME(cuCtxCreate, cuCtxCreate_v2, (CUcontext * context, unsigned flags, CUdevice device),
     (context, flags, device))
SAME(cuCtxDestroy, cuCtxDestroy_v2, (CUcontext context), (context))
SAME(cuCtxPushCurrent, cuCtxPushCurrent_v2, (CUcontext context), (context))
SAME(cuCtxPopCurrent, cuCtxPopCurrent_v2, (CUcontext * context), (context))
SAME(cuStreamDestroy, cuStreamDestroy_v2, (CUstream stream), (stream))
SAME(cuEventDestroy, cuEventDestroy_v2, (CUevent event), (event))
SAME(cuEventElapsedTime, cuEventElapsedTime_v2, (float *milliseconds, CUevent start, CUevent end),
     (milliseconds, start, end))
SAME(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2,
     (CUdeviceptr * pointer, CUipcMemHandle handle, unsigned flags), (pointer, handle, flags))

CUresult cuMemGetInfo(unsigned *free, unsigned *total)
{
    size_t whole_free, whole_total;
    TRY(cuMemGetInfo_v2(&whole_free, &whole_total));
    if (free)
        *free = clamp_32(whole_free);
    if (total)
        *total = clamp_32(whole_total);
    return CUDA_SUCCESS;
}

// These deal in 32-bit addresses, which no context of today has.
#define NARROW(name)                                                                               \
    EXPORT CUresult name(void)                                                                     \
    {                                                                                              \
        TRY(check_initialized());                                                                  \
        return CUDA_ERROR_INVALID_CONTEXT;                                                         \
    }

NARROW(cuMemAlloc)
NARROW(cuMemAllocPitch)
NARROW(cuMemAllocHost)
NARROW(cuMemFree)
NARROW(cuArrayCreate)
NARROW(cuArray3DCreate)
