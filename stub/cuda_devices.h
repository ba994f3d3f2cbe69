// The devices that CUDA shows to the tenant.
#pragma once

#include "abi/cuda.h"
#include "share.h"

// Finds the tenant's share of a CUDA device, by its UUID.
CUresult share_of_device(CUdevice device, struct share **share);

// Finds its share of the device of the calling thread's context.
CUresult share_of_context(struct share **share);
