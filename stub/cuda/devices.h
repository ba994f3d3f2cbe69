// Maps CUDA's devices, contexts and memory locations to the share that is charged. The share is
// NULL where memory is not accounted: on a whole device, and in host memory.
#pragma once

#include "core/share.h"
#include "driver.h"

// Matches a device by UUID. Unlike the functions below, it also returns the share of a whole
// device.
CUresult find_share(CUdevice device, struct share **share);

CUresult share_of_device(CUdevice device, struct share **share);

// Uses the device of the calling thread's context.
CUresult share_of_context(struct share **share);

CUresult share_of_location(CUmemLocation location, CUmemAllocationType type, struct share **share);
