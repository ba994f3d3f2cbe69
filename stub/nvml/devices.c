// Hooks that make NVML list only the tenant's GPUs, and report the share as their memory.
#include <string.h>

#include "view.h"

// Lists the UUIDs of the tenant's physical GPUs. MIG instances of one GPU are adjacent in the
// tenant's order, and count once.
static unsigned own_gpus(const char *uuids[static TENANT_MAX_DEVICES])
{
    const struct tenant *tenant = tenant_get();
    unsigned count = 0;
    for (unsigned i = 0; tenant && i < tenant->share_count; i++) {
        const char *uuid = tenant->shares[i].device->gpu_uuid;
        if (count == 0 || strncmp(uuids[count - 1], uuid, UUID_TEXT_SIZE) != 0)
            uuids[count++] = uuid;
    }
    return count;
}

// Turns a lookup that found another tenant's device into NVML_ERROR_NOT_FOUND.
static nvmlReturn_t hide_unless_own(nvmlReturn_t result, const nvmlDevice_t *device)
{
    struct view view;
    TRY(result);
    result = view_of(*device, &view);
    return result == NVML_ERROR_NO_PERMISSION ? NVML_ERROR_NOT_FOUND : result;
}

static nvmlReturn_t own_count(nvmlReturn_t result, unsigned *count)
{
    const char *uuids[TENANT_MAX_DEVICES];
    if (result == NVML_SUCCESS)
        *count = own_gpus(uuids);
    return result;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count)
{
    return own_count(CALL_NVML(nvmlDeviceGetCount, count), count);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    return own_count(CALL_NVML(nvmlDeviceGetCount_v2, count), count);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    const char *uuids[TENANT_MAX_DEVICES];
    if (index >= own_gpus(uuids))
        return NVML_ERROR_INVALID_ARGUMENT;
    // Search by index, because the driver's lookup by UUID may fail while any GPU is lost, even
    // another tenant's.
    unsigned count;
    nvmlReturn_t failure = NVML_ERROR_NOT_FOUND;
    TRY(CALL_NVML(nvmlDeviceGetCount_v2, &count));
    for (unsigned gpu = 0; gpu < count; gpu++) {
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        nvmlReturn_t result = CALL_NVML(nvmlDeviceGetHandleByIndex_v2, gpu, device);
        if (result == NVML_SUCCESS)
            result = CALL_NVML(nvmlDeviceGetUUID, *device, uuid, sizeof uuid);
        if (result != NVML_SUCCESS)
            failure = result;
        else if (strncmp(uuid, uuids[index], UUID_TEXT_SIZE) == 0)
            return NVML_SUCCESS;
    }
    return failure;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device)
{
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    return hide_unless_own(CALL_NVML(nvmlDeviceGetHandleByUUID, uuid, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUIDV(const nvmlUUID_t *uuid, nvmlDevice_t *device)
{
    return hide_unless_own(CALL_NVML(nvmlDeviceGetHandleByUUIDV, uuid, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *bus_id, nvmlDevice_t *device)
{
    return hide_unless_own(CALL_NVML(nvmlDeviceGetHandleByPciBusId, bus_id, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *device)
{
    return hide_unless_own(CALL_NVML(nvmlDeviceGetHandleByPciBusId_v2, bus_id, device), device);
}

nvmlReturn_t nvmlDeviceGetHandleBySerial(const char *serial, nvmlDevice_t *device)
{
    return hide_unless_own(CALL_NVML(nvmlDeviceGetHandleBySerial, serial, device), device);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t gpu, unsigned index,
                                                 nvmlDevice_t *instance)
{
    return hide_unless_own(CALL_NVML(nvmlDeviceGetMigDeviceHandleByIndex, gpu, index, instance),
                           instance);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    nvmlReturn_t result = CALL_NVML(nvmlDeviceGetIndex, device, index);
    if (result == NVML_SUCCESS)
        result = CALL_NVML(nvmlDeviceGetUUID, device, uuid, sizeof uuid);
    if (result != NVML_SUCCESS)
        return result;
    // A MIG instance matches no GPU, and keeps its index within its GPU.
    const char *uuids[TENANT_MAX_DEVICES];
    for (unsigned i = own_gpus(uuids); i-- > 0;)
        if (strncmp(uuids[i], uuid, UUID_TEXT_SIZE) == 0)
            *index = i;
    return NVML_SUCCESS;
}

// Replaces the figures that the driver has given for the whole device.
static nvmlReturn_t report_share(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    struct view view;
    TRY(view_of(device, &view));
    if (view.whole)
        return NVML_SUCCESS;
    struct balance sum = {0};
    for (unsigned i = 0; i < view.count; i++) {
        struct balance balance = share_balance(view.shares[i]);
        sum = (struct balance){sum.limit + balance.limit, sat_add(sum.used, balance.used)};
    }
    memory->total = sum.limit;
    memory->reserved = 0; // shares already exclude the driver's reservation
    memory->used = min_u64(sum.used, sum.limit);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    TRY(CALL_NVML(nvmlDeviceGetMemoryInfo_v2, device, memory));
    return report_share(device, memory);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    TRY(CALL_NVML(nvmlDeviceGetMemoryInfo, device, memory));
    nvmlMemory_v2_t shown = {.total = memory->total, .free = memory->free, .used = memory->used};
    TRY(report_share(device, &shown));
    *memory = (nvmlMemory_t){shown.total, shown.free, shown.used};
    return NVML_SUCCESS;
}
