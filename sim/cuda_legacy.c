// The unversioned symbols of functions, which old binaries still call.
#include "cuda_sim.h"

DEFINE_ALIAS(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, (CUdevice device), (device))
DEFINE_ALIAS(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, (CUdevice device), (device))
DEFINE_ALIAS(cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2,
             (CUdevice device, unsigned flags), (device, flags))
DEFINE_ALIAS(cuCtxCreate, cuCtxCreate_v2, (CUcontext * context, unsigned flags, CUdevice device),
             (context, flags, device))
DEFINE_ALIAS(cuCtxDestroy, cuCtxDestroy_v2, (CUcontext context), (context))
DEFINE_ALIAS(cuCtxPushCurrent, cuCtxPushCurrent_v2, (CUcontext context), (context))
DEFINE_ALIAS(cuCtxPopCurrent, cuCtxPopCurrent_v2, (CUcontext * context), (context))
DEFINE_ALIAS(cuStreamDestroy, cuStreamDestroy_v2, (CUstream stream), (stream))
DEFINE_ALIAS(cuEventDestroy, cuEventDestroy_v2, (CUevent event), (event))
DEFINE_ALIAS(cuEventElapsedTime, cuEventElapsedTime_v2,
             (float *milliseconds, CUevent start, CUevent end), (milliseconds, start, end))
DEFINE_ALIAS(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2,
             (CUdeviceptr * pointer, CUipcMemHandle handle, unsigned flags),
             (pointer, handle, flags))

CUresult cuMemGetInfo(unsigned *free, unsigned *total)
{
    size_t whole_free;
    size_t whole_total;
    TRY(cuMemGetInfo_v2(&whole_free, &whole_total));
    if (free)
        *free = clamp_32(whole_free);
    if (total)
        *total = clamp_32(whole_total);
    return CUDA_SUCCESS;
}

// These use 32-bit addresses, which no current context supports.
#define DEFINE_32_BIT(name)                                                                        \
    EXPORT CUresult name(void)                                                                     \
    {                                                                                              \
        TRY(check_initialized());                                                                  \
        return CUDA_ERROR_INVALID_CONTEXT;                                                         \
    }

DEFINE_32_BIT(cuMemAlloc)
DEFINE_32_BIT(cuMemAllocPitch)
DEFINE_32_BIT(cuMemAllocHost)
DEFINE_32_BIT(cuMemFree)
DEFINE_32_BIT(cuArrayCreate)
DEFINE_32_BIT(cuArray3DCreate)
