// MIG instances, which can be listed but not changed.
#include "nvml_sim.h"

#define INSTANCE(name, handle)                                                                     \
    DEVICE(name, handle);                                                                          \
    TRY(is_instance(name) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED)

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t handle, unsigned *current, unsigned *pending)
{
    CARD(card, handle);
    REQUIRE(current && pending);
    if (!card->slices)
        return NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = card->mig_enabled;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t handle, unsigned *count)
{
    CARD(card, handle);
    REQUIRE(count);
    *count = card->slices;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t handle, unsigned index,
                                                 nvmlDevice_t *instance)
{
    CARD(card, handle);
    REQUIRE(index < card->slices);
    for (const struct device *d = card + 1; d < state->devices + state->device_count; d++)
        if (d->card == card->card && d->index == index)
            return give_handle(d, instance);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t handle, unsigned *is_mig)
{
    DEVICE(device, handle);
    REQUIRE(is_mig);
    *is_mig = is_instance(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t handle, nvmlDevice_t *card)
{
    INSTANCE(instance, handle);
    return give_handle(&state->devices[instance->card], card);
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t handle, unsigned *id)
{
    INSTANCE(instance, handle);
    REQUIRE(id);
    *id = instance->instance_id;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t handle, unsigned *id)
{
    INSTANCE(instance, handle);
    REQUIRE(id);
    *id = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t handle, nvmlDeviceAttributes_t *attributes)
{
    INSTANCE(instance, handle);
    REQUIRE(attributes);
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
    CARD(card, handle);
    REQUIRE(found);
    return card->mig_enabled ? NVML_ERROR_NO_PERMISSION : NVML_ERROR_NOT_SUPPORTED;
}
