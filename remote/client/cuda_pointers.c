// Pointer attributes. They are answered locally for pinned memory, and by the worker for device
// memory.
#include <string.h>

#include "cuda.h"

static int describe_pinned(uint64_t *value, int attribute, uint64_t address,
                           const struct block *block)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *value = (uintptr_t)block->context;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *value = CU_MEMORYTYPE_HOST;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *value = address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *value = block->id;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *value = block->address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *value = block->bytes;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return cuCtxGetDevice((CUdevice *)value);
    default:
        return attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ? CUDA_ERROR_INVALID_VALUE
                                                                : CUDA_SUCCESS;
    }
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    struct block block;
    uint64_t wide = 0;
    CHECK_ARGUMENT(value);
    if (!pointer_attribute_bytes((int)attribute))
        return UNSUPPORTED("cuPointerGetAttribute with this attribute");
    TRY(block_containing(pointer, &block) ? describe_pinned(&wide, (int)attribute, pointer, &block)
                                          : ask_describe_pointer(&wide, (int)attribute, pointer));
    memcpy(value, &wide, pointer_attribute_bytes((int)attribute));
    return CUDA_SUCCESS;
}

// Unlike cuPointerGetAttribute, this returns zeros for attributes that the address does not have.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr pointer)
{
    CHECK_ARGUMENT(count && attributes && values);
    for (unsigned i = 0; i < count; i++) {
        CHECK_ARGUMENT(values[i]);
        CUresult result = cuPointerGetAttribute(values[i], attributes[i], pointer);
        if (result == CUDA_ERROR_INVALID_VALUE)
            memset(values[i], 0, pointer_attribute_bytes((int)attributes[i]));
        else
            TRY(result);
    }
    return CUDA_SUCCESS;
}
