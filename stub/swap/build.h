// The build force-includes this header in every file of the swappable stub.
//
// That stub exports a thunk for each of the driver's functions. So the hooks of stub/cuda give up
// their symbols, and become a layer between this directory and the driver. In the C, a call of
// cuMemAlloc_v2 still means that hook, and CALL_CUDA the driver.
#pragma once

#ifndef __ASSEMBLER__

#define SWAPPABLE 1

#include "abi/cuda_checkpoint.h"
#include "abi/cuda_sharing.h"
#include "abi/cuda_volumes.h"
#include "hooks.h"

#define PRAGMA(text) _Pragma(#text)
#define RENAME_HOOK(symbol, ...) PRAGMA(redefine_extname symbol stub_##symbol)
ENTRY_HOOKS(RENAME_HOOK)
TIMING_HOOKS(RENAME_HOOK)
MEMORY_HOOKS(RENAME_HOOK)

// The driver's functions that only this directory calls.
#define SWAP_CALLS(X)                                                                              \
    X(cuCtxEnablePeerAccess)                                                                       \
    X(cuCtxRecordEvent)                                                                            \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuMemAddressFree)                                                                            \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemGetAddressRange_v2)                                                                     \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemGetAllocationPropertiesFromHandle)                                                      \
    X(cuMemGetHandleForAddressRange)                                                               \
    X(cuMemHostRegister_v2)                                                                        \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemSetAccess)                                                                              \
    X(cuMulticastBindAddr)                                                                         \
    X(cuMulticastBindAddr_v2)                                                                      \
    X(cuMulticastBindMem)                                                                          \
    X(cuMulticastBindMem_v2)                                                                       \
    X(cuPointerGetAttribute)                                                                       \
    X(cuStreamCreate)

#endif
