// The routes by which applications find the driver's functions: linking, dlsym and
// cuGetProcAddress.
#pragma once

#include <stdbool.h>

#include "abi/cuda.h"
#include "abi/nvml.h"

// X(exported name, name given to cuGetProcAddress, version asked for)
#define PROBE_CUDA(X)                                                                              \
    X(cuInit, "cuInit", 2000)                                                                      \
    X(cuDeviceTotalMem_v2, "cuDeviceTotalMem", 3020)                                               \
    X(cuMemGetInfo_v2, "cuMemGetInfo", 12000)                                                      \
    X(cuMemAlloc_v2, "cuMemAlloc", 3020)                                                           \
    X(cuMemFree_v2, "cuMemFree", 12000)

#define PROBE_NVML(X)                                                                              \
    X(nvmlDeviceGetCount_v2)                                                                       \
    X(nvmlDeviceGetHandleByIndex_v2)                                                               \
    X(nvmlDeviceGetHandleByUUID)                                                                   \
    X(nvmlDeviceGetIndex)                                                                          \
    X(nvmlDeviceGetMemoryInfo)                                                                     \
    X(nvmlDeviceGetMemoryInfo_v2)

#define POINTER_TO(symbol, ...) __typeof__(symbol) *symbol;
extern struct driver {
    PROBE_CUDA(POINTER_TO)
    PROBE_NVML(POINTER_TO)
} driver;

// Fills `driver` by a route: link, dlsym, dlsym-unversioned, getproc or getproc-v1.
bool find_functions(const char *route);
