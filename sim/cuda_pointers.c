// Queries about an address: its range and its attributes.
#include "abi/cuda_volumes.h"
#include "cuda_blocks.h"

// The allocation or mapping that contains an address.
struct range {
    const struct block *block;
    CUdeviceptr start;
    size_t bytes;
    CUdevice ordinal;
};

static bool find_range(CUdeviceptr address, struct range *range)
{
    const struct block *block = block_containing(address);
    if (!block || block->freed || (block->kind == BLOCK_GRAPH && !block->graph.live))
        return false;
    *range = (struct range){block, block->address, block->store.bytes, block->ordinal};
    const struct mapping *mapping = mapping_containing(address);
    if (mapping)
        *range = (struct range){block, mapping->address, mapping->bytes,
                                mapping->physical->properties.location.id};
    return mapping || block->kind != BLOCK_RESERVED;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr pointer)
{
    ENTER();
    CUcontext context;
    struct range range;
    TRY(current_context(&context));
    CHECK_OR_FAIL(find_range(pointer, &range), NOT_FOUND);
    if (start)
        *start = range.start;
    if (bytes)
        *bytes = range.bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *on_device, void *pointer, unsigned flags)
{
    ENTER();
    CUdeviceptr address = (uintptr_t)pointer;
    CHECK_ARGUMENT(on_device && !flags && !is_device_address(address) && block_containing(address));
    *on_device = address;
    return CUDA_SUCCESS;
}

bool is_managed_block(const struct block *block)
{
    CUmemPoolProps properties;
    return block->kind == BLOCK_MANAGED ||
           (block->kind == BLOCK_POOLED &&
            pool_properties(block->pool, &properties) == CUDA_SUCCESS &&
            properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    ENTER();
    struct range range;
    CHECK_ARGUMENT(value && find_range(pointer, &range));
    const struct block *block = range.block;
    bool on_device = is_device_address(pointer);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = block->context;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value =
            on_device || is_managed_block(block) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = pointer;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        CHECK_ARGUMENT(!on_device);
        *(void **)value = (void *)(uintptr_t)pointer;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = is_managed_block(block);
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = range.ordinal;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = block->address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = block->store.bytes;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)value = block->kind == BLOCK_POOLED ? block->pool : NULL;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_SUPPORTED;
}

// An address that the driver does not know is no error here. Its type is zero, and its device none.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr pointer)
{
    ENTER();
    CHECK_ARGUMENT(count && attributes && values);
    bool known = find_range(pointer, &(struct range){0});
    for (unsigned i = 0; i < count; i++) {
        CHECK_ARGUMENT(values[i]);
        if (known)
            TRY(cuPointerGetAttribute(values[i], attributes[i], pointer));
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = -2;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ||
                 attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *(unsigned *)values[i] = 0;
        else
            *(uint64_t *)values[i] = 0;
    }
    return CUDA_SUCCESS;
}
