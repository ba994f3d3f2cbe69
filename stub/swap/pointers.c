// Hooks for the queries about a pointer. The driver knows a swappable allocation only as mappings,
// so these answer as it would for its own.
#include "linear.h"

// Copies the allocation that has an address.
static bool find(CUdeviceptr address, struct linear *found)
{
    SCOPED_MUTEX(&chunks_lock);
    const struct linear *linear = linear_containing(address);
    if (linear)
        *found = *linear;
    return linear;
}

CUresult swap_cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr pointer)
{
    struct linear linear;
    TRY(CALL_CUDA(cuMemGetAddressRange_v2, start, bytes, pointer));
    if (!find(pointer, &linear))
        return CUDA_SUCCESS;
    if (start)
        *start = linear.address;
    if (bytes)
        *bytes = linear.bytes;
    return CUDA_SUCCESS;
}

// Returns false for an attribute that the driver has right.
static bool answer(const struct linear *linear, CUpointer_attribute attribute, void *value)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = linear->context;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = linear->address;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = linear->bytes;
        return true;
    default:
        return false;
    }
}

CUresult swap_cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    struct linear linear;
    if (value && find(pointer, &linear) && answer(&linear, attribute, value))
        return CUDA_SUCCESS;
    return CALL_CUDA(cuPointerGetAttribute, value, attribute, pointer);
}

CUresult swap_cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                     CUdeviceptr pointer)
{
    struct linear linear;
    TRY(CALL_CUDA(cuPointerGetAttributes, count, attributes, values, pointer));
    bool is_ours = find(pointer, &linear);
    for (unsigned i = 0; is_ours && i < count; i++)
        answer(&linear, attributes[i], values[i]);
    return CUDA_SUCCESS;
}
