// Freeing device memory, memory pools, and the virtual memory management API.
#include <string.h>

#include "cuda.h"

static int after_free(int result)
{
    allocations_forget();
    return result;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    return after_free(ask_cuMemFree_v2(address));
}

EXPORT_WITH_PER_THREAD(cuMemFreeAsync, _ptsz, (CUdeviceptr address, CUstream stream),
                       after_free(ask_cuMemFreeAsync(address, OR_DEFAULT(stream))))

// ---- Pools ----

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    CHECK_ARGUMENT(properties);
    if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED || properties->handleTypes ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || properties->usage)
        return UNSUPPORTED("cuMemPoolCreate of anything but unshared device memory");
    return ask_pool_create((void **)pool, properties->location.id, properties->maxSize);
}

static size_t pool_attribute_bytes(CUmemPool_attribute attribute)
{
    bool counts_bytes = attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD &&
                        (int)attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    return counts_bytes ? sizeof(uint64_t) : sizeof(int);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    uint64_t wide;
    CHECK_ARGUMENT(value && (int)attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    TRY(ask_cuMemPoolGetAttribute(pool, (int)attribute, &wide));
    memcpy(value, &wide, pool_attribute_bytes(attribute));
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    uint64_t wide = 0;
    CHECK_ARGUMENT(value && (int)attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    memcpy(&wide, value, pool_attribute_bytes(attribute));
    return ask_cuMemPoolSetAttribute(pool, (int)attribute, &wide);
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *list, size_t count)
{
    CHECK_ARGUMENT(list);
    return ask_set_pool_access(pool, list, sat_mul(count, sizeof *list));
}

// ---- Virtual memory ----

// PyTorch asks for shareable handles in case it should ever need one, so that request is ignored.
// It is the export that fails.
static int check_properties(const CUmemAllocationProp *properties)
{
    CHECK_ARGUMENT(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    return properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE
               ? CUDA_SUCCESS
               : UNSUPPORTED("cuMemCreate of host memory");
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       int option)
{
    TRY(check_properties(properties));
    return ask_allocation_granularity(bytes, properties->location.id, option);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *created, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    TRY(check_properties(properties));
    CHECK_ARGUMENT(!flags);
    return ask_physical_create((void **)created, bytes, properties->location.id);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle physical)
{
    return ask_physical_release((void *)physical);
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle physical, unsigned long long flags)
{
    CHECK_ARGUMENT(!flags);
    return ask_physical_map(address, bytes, offset, (void *)physical);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    return after_free(ask_cuMemUnmap(address, bytes));
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *list,
                        size_t count)
{
    CHECK_ARGUMENT(list);
    return ask_set_access(address, bytes, list, sat_mul(count, sizeof *list));
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, int data_type, uint32_t rank, void *address,
                                const uint64_t *dimensions, const uint64_t *strides,
                                const uint32_t *box, const uint32_t *element_strides,
                                int interleave, int swizzle, int promotion, int fill)
{
    CHECK_ARGUMENT(rank && rank <= MAX_TENSOR_MAP_RANK && dimensions && (strides || rank == 1) &&
                   box && element_strides);
    struct tensor_tiling tiling = {.address = (uintptr_t)address,
                                   .rank = rank,
                                   .data_type = data_type,
                                   .interleave = interleave,
                                   .swizzle = swizzle,
                                   .promotion = promotion,
                                   .fill = fill};
    for (uint32_t i = 0; i < rank; i++) {
        tiling.dimensions[i] = dimensions[i];
        tiling.strides[i] = i + 1 < rank ? strides[i] : 0; // the first dimension has none
        tiling.box[i] = box[i];
        tiling.element_strides[i] = element_strides[i];
    }
    return ask_encode_tensor_map((struct tensor_map *)map, &tiling);
}
