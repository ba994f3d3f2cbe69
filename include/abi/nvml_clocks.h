// A GPU's current clocks and throttle reasons. See cuda.h for the conventions.
#pragma once

#include "nvml.h"

enum { NVML_CLOCK_SM = 1, NVML_CLOCK_MEM = 2 };

#define nvmlClocksEventReasonGpuIdle 1ULL

#pragma GCC visibility push(default)

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, int kind, unsigned *megahertz);
nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                    unsigned long long *reasons);

#pragma GCC visibility pop
