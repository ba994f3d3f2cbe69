// Device memory: verifying addresses, pools, and the virtual memory management API.
#include <string.h>

#include "session.h"

bool is_device_memory(CUdeviceptr address)
{
    unsigned type = 0;
    DRIVER_CALL(cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    return type == CU_MEMORYTYPE_DEVICE;
}

// A range may go on through several mappings of one reservation.
int check_device_range(CUdeviceptr address, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes;) {
        CUdeviceptr start;
        size_t size;
        int result = DRIVER_CALL(cuMemGetAddressRange_v2, &start, &size, address + done);
        if (result || !is_device_memory(address + done) || start + size <= address + done) {
            if (is_captured_memory(address, bytes))
                return CUDA_SUCCESS;
            return result && result != CUDA_ERROR_NOT_FOUND ? result : CUDA_ERROR_INVALID_VALUE;
        }
        done = start + size - address;
    }
    return CUDA_SUCCESS;
}

int check_device_address(uint64_t address)
{
    CHECK_ARGUMENT(!address || is_device_memory(address) || is_captured_memory(address, 1));
    return CUDA_SUCCESS;
}

int serve_describe_pointer(uint64_t *value, int attribute, CUdeviceptr pointer)
{
    CHECK_ARGUMENT(pointer_attribute_bytes(attribute) &&
                   attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER);
    CHECK_ARGUMENT(is_device_memory(pointer));
    TRY(DRIVER_CALL(cuPointerGetAttribute, value, (CUpointer_attribute)attribute, pointer));
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *value = handle_of(KIND_CONTEXT, (void *)*value);
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
        *value = handle_child(KIND_POOL, (void *)*value, 0);
    return CUDA_SUCCESS;
}

int serve_pool_create(void **pool, CUdevice device, size_t maximum)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device},
                                 .maxSize = maximum};
    return DRIVER_CALL(cuMemPoolCreate, (CUmemoryPool *)pool, &properties);
}

// Access is given only to devices. The host's would make the memory an address in this process.
static int count_accesses(const CUmemAccessDesc *list, size_t bytes, size_t *count)
{
    *count = bytes / sizeof *list;
    CHECK_ARGUMENT(bytes % sizeof *list == 0);
    for (size_t i = 0; i < *count; i++)
        CHECK_OR_FAIL(list[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE, NOT_SUPPORTED);
    return CUDA_SUCCESS;
}

int serve_set_pool_access(void *pool, const void *list, size_t bytes)
{
    size_t count;
    TRY(count_accesses(list, bytes, &count));
    return DRIVER_CALL(cuMemPoolSetAccess, pool, list, count);
}

int serve_set_access(CUdeviceptr address, size_t size, const void *list, size_t bytes)
{
    size_t count;
    TRY(count_accesses(list, bytes, &count));
    return DRIVER_CALL(cuMemSetAccess, address, size, list, count);
}

#define ON_DEVICE(device)                                                                          \
    (&(CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,                                 \
                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}})

int serve_allocation_granularity(size_t *bytes, CUdevice device, int option)
{
    return DRIVER_CALL(cuMemGetAllocationGranularity, bytes, ON_DEVICE(device), option);
}

int serve_physical_create(void **physical, size_t bytes, CUdevice device)
{
    CUmemGenericAllocationHandle created;
    TRY(DRIVER_CALL(cuMemCreate, &created, bytes, ON_DEVICE(device), 0));
    *physical = (void *)created;
    return CUDA_SUCCESS;
}

int serve_physical_release(void *physical)
{
    return DRIVER_CALL(cuMemRelease, (uintptr_t)physical);
}

int serve_physical_map(CUdeviceptr address, size_t bytes, size_t offset, void *physical)
{
    return DRIVER_CALL(cuMemMap, address, bytes, offset, (uintptr_t)physical, 0);
}

int serve_encode_tensor_map(struct tensor_map *encoded, const struct tensor_tiling *tiling)
{
    CUtensorMap map = {0};
    CHECK_ARGUMENT(tiling->rank <= MAX_TENSOR_MAP_RANK);
    TRY(check_device_address(tiling->address));
    TRY(DRIVER_CALL(cuTensorMapEncodeTiled, &map, tiling->data_type, tiling->rank,
                    (void *)tiling->address, tiling->dimensions, tiling->strides, tiling->box,
                    tiling->element_strides, tiling->interleave, tiling->swizzle, tiling->promotion,
                    tiling->fill));
    memcpy(encoded, &map, sizeof map);
    return CUDA_SUCCESS;
}
