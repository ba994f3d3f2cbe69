// The one list of intercepted functions. A row here routes dlsym and cuGetProcAddress to the
// function of that name in this library; linking finds it because the library is preloaded.
#pragma once

#include "abi/cuda.h"
#include "abi/nvml.h"

// X(exported name, name given to cuGetProcAddress, CUDA version from which that name means it)
#define CUDA_HOOKS(X)                                                                              \
    X(cuInit, "cuInit", 2000)                                                                      \
    X(cuGetProcAddress, "cuGetProcAddress", 11030)                                                 \
    X(cuGetProcAddress_v2, "cuGetProcAddress", 12000)                                              \
    X(cuDeviceTotalMem_v2, "cuDeviceTotalMem", 3020)                                               \
    X(cuMemGetInfo_v2, "cuMemGetInfo", 3020)                                                       \
    X(cuMemAlloc_v2, "cuMemAlloc", 3020)                                                           \
    X(cuMemFree_v2, "cuMemFree", 3020)

// The newest CUDA version for which the rows above are known to be complete.
#define CUDA_NEWEST_KNOWN 13000

#define NVML_HOOKS(X)                                                                              \
    X(nvmlDeviceGetCount)                                                                          \
    X(nvmlDeviceGetCount_v2)                                                                       \
    X(nvmlDeviceGetHandleByIndex)                                                                  \
    X(nvmlDeviceGetHandleByIndex_v2)                                                               \
    X(nvmlDeviceGetHandleByUUID)                                                                   \
    X(nvmlDeviceGetHandleByPciBusId)                                                               \
    X(nvmlDeviceGetHandleByPciBusId_v2)                                                            \
    X(nvmlDeviceGetHandleBySerial)                                                                 \
    X(nvmlDeviceGetMigDeviceHandleByIndex)                                                         \
    X(nvmlDeviceGetIndex)                                                                          \
    X(nvmlDeviceGetMemoryInfo)                                                                     \
    X(nvmlDeviceGetMemoryInfo_v2)

// Functions that the stub calls and does not intercept.
#define DRIVER_CALLS(X)                                                                            \
    X(cuCtxGetDevice)                                                                              \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(nvmlDeviceGetUUID)
