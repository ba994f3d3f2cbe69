// MIG instances, which can be listed but not changed.
#include "nvml_sim.h"

#define DECLARE_MIG_INSTANCE(name, handle)                                                         \
    DECLARE_DEVICE(name, handle);                                                                  \
    TRY(is_instance(name) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED)

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t handle, unsigned *current, unsigned *pending)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(current && pending);
    if (!gpu->slices)
        return NVML_ERROR_NOT_SUPPORTED;
    *current = gpu->mig_enabled;
    *pending = gpu->mig_enabled;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t handle, unsigned *count)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(count);
    *count = gpu->slices;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t handle, unsigned index,
                                                 nvmlDevice_t *instance)
{
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(index < gpu->slices);
    for (const struct device *d = gpu + 1; d < state->devices + state->device_count; d++)
        if (d->gpu == gpu->gpu && d->index == index)
            return return_handle(d, instance);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t handle, unsigned *is_mig)
{
    DECLARE_DEVICE(device, handle);
    CHECK_ARGUMENT(is_mig);
    *is_mig = is_instance(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t handle, nvmlDevice_t *gpu)
{
    DECLARE_MIG_INSTANCE(instance, handle);
    return return_handle(&state->devices[instance->gpu], gpu);
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t handle, unsigned *id)
{
    DECLARE_MIG_INSTANCE(instance, handle);
    CHECK_ARGUMENT(id);
    *id = instance->instance_id;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t handle, unsigned *id)
{
    DECLARE_MIG_INSTANCE(instance, handle);
    CHECK_ARGUMENT(id);
    *id = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t handle, nvmlDeviceAttributes_t *attributes)
{
    DECLARE_MIG_INSTANCE(instance, handle);
    CHECK_ARGUMENT(attributes);
    *attributes = (nvmlDeviceAttributes_t){
        .multiprocessorCount = instance->multiprocessors,
        .gpuInstanceSliceCount = instance->slices,
        .computeInstanceSliceCount = instance->slices,
        .memorySizeMB = instance->total_bytes >> 20,
    };
    return NVML_SUCCESS;
}

// Managing instances needs a capability of the kernel driver, which nobody has here.
nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t handle, unsigned id,
                                          nvmlGpuInstance_t *found)
{
    (void)id;
    DECLARE_GPU(gpu, handle);
    CHECK_ARGUMENT(found);
    return gpu->mig_enabled ? NVML_ERROR_NO_PERMISSION : NVML_ERROR_NOT_SUPPORTED;
}
