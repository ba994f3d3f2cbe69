// Device attributes. Features that need memory shared with the worker's host are reported as
// absent.
#include "cuda.h"

static bool is_available_remotely(int attribute)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES:
    case CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED:
        return false;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return worker_has(CALL_physical_create);
    default:
        return true;
    }
}

// The runtime reads nearly all of the attributes for one cudaDeviceProp, so they come together.
static int fetch_attribute(int *value, unsigned attribute, CUdevice device)
{
    struct device_attributes all;
    if (attribute >= MAX_DEVICE_ATTRIBUTES || !worker_has(CALL_device_attributes))
        return ask_cuDeviceGetAttribute(value, (int)attribute, device);
    TRY(ask_device_attributes(&all, device));
    CHECK_ARGUMENT(value && all.known[attribute]);
    *value = all.values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    TRY(fetch_attribute(value, attribute, device));
    if (!is_available_remotely((int)attribute))
        *value = 0;
    return CUDA_SUCCESS;
}
