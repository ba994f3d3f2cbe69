// The driver's functions that this directory replaces. The hook for cuX is swap_cuX. It serves
// swappable memory itself, and passes the rest on.
#pragma once

#include "build.h"
#include "driver.h"

#define SWAP_HOOKS(X)                                                                              \
    X(cuInit)                                                                                      \
    X(cuGetProcAddress)                                                                            \
    X(cuGetProcAddress_v2)                                                                         \
    X(cuMemAlloc_v2)                                                                               \
    X(cuMemAllocPitch_v2)                                                                          \
    X(cuMemFree_v2)                                                                                \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemFreeAsync_ptsz)                                                                         \
    X(cuCtxEnablePeerAccess)                                                                       \
    X(cuMemGetAddressRange_v2)                                                                     \
    X(cuPointerGetAttribute)                                                                       \
    X(cuPointerGetAttributes)                                                                      \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemGetAllocationPropertiesFromHandle)                                                      \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemAddressFree)                                                                            \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemGetHandleForAddressRange)                                                               \
    X(cuMulticastBindMem)                                                                          \
    X(cuMulticastBindMem_v2)                                                                       \
    X(cuMulticastBindAddr)                                                                         \
    X(cuMulticastBindAddr_v2)

#define DECLARE_HOOK(symbol) __typeof__(symbol) swap_##symbol;
SWAP_HOOKS(DECLARE_HOOK)
#undef DECLARE_HOOK
