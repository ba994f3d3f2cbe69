// Finds the share that pays for something. It is NULL where nothing is counted: on a device that
// the tenant has whole, and in host memory.
#pragma once

#include "core/share.h"
#include "driver.h"

// Devices are matched by UUID. This one finds whole devices too.
CUresult find_share(CUdevice device, struct share **share);

CUresult share_of_device(CUdevice device, struct share **share);

// Takes the device of the calling thread's context.
CUresult share_of_context(struct share **share);

CUresult share_of_location(CUmemLocation location, CUmemAllocationType type, struct share **share);
