// A GPU's fixed specifications. They are nominal, and the same for every model except for the PCIe
// generation.
#include "nvml_sim.h"

enum { CLOCK_MEMORY = 2, CLOCK_KINDS = 4 };

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t handle, int kind, unsigned *megahertz)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(kind >= 0 && kind < CLOCK_KINDS && megahertz);
    *megahertz = kind == CLOCK_MEMORY ? 2600 : 1900;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t handle, nvmlBAR1Memory_t *memory)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(memory);
    *memory = (nvmlBAR1Memory_t){.bar1Total = 256 << 20, .bar1Free = 256 << 20};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t handle, unsigned *generation)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(generation);
    if (gpu->capability_major >= 9)
        *generation = 5;
    else if (gpu->capability_major == 8)
        *generation = 4;
    else
        *generation = 3;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t handle, unsigned *lanes)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(lanes);
    *lanes = 16;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t handle, int *enabled)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(enabled);
    *enabled = 1;
    return NVML_SUCCESS;
}
