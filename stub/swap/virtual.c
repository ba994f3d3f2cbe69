#include "virtual.h"

#include "allocation.h"
#include "core/records.h"
#include "cuda/devices.h"

struct chunk *chunk_of_handle(CUmemGenericAllocationHandle handle)
{
    struct record record;
    return records_find(RECORD_SWAP_HANDLE, handle, &record) ? record.detail : NULL;
}

// Gives the application a reference that the chunk already counts.
static CUresult hand_out(struct chunk *chunk, CUmemGenericAllocationHandle *handle)
{
    struct record record = {.kind = RECORD_SWAP_HANDLE, .key = (uintptr_t)chunk, .detail = chunk};
    if (!records_put(record, &(struct record){0})) {
        chunk_unreference(chunk);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *handle = record.key;
    return CUDA_SUCCESS;
}

struct request {
    CUmemGenericAllocationHandle *handle;
    struct share *share;
    size_t bytes;
    const CUmemAllocationProp *properties;
};

static CUresult create(void *argument, uint64_t *made)
{
    const struct request *request = argument;
    struct chunk *chunk;
    TRY(chunk_new(request->share, request->bytes, request->properties, &chunk));
    *made = request->bytes;
    return hand_out(chunk, request->handle);
}

// The memory of a sparse array is reached by no address, so it could not be copied.
static bool is_swappable(const CUmemAllocationProp *properties)
{
    return properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           !(properties->allocFlags[2] & CU_MEM_CREATE_USAGE_TILE_POOL) && allocation_may_swap();
}

CUresult swap_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                          const CUmemAllocationProp *properties, unsigned long long flags)
{
    if (!handle || !bytes || flags || !is_swappable(properties))
        return cuMemCreate(handle, bytes, properties, flags);
    struct request request = {handle, NULL, bytes, properties};
    TRY(share_of_device(properties->location.id, &request.share));
    return allocate_swappable(request.share, bytes, 0, create, &request);
}

CUresult swap_cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SCOPED_MUTEX(&chunks_lock);
    struct chunk *chunk = chunk_of_handle(handle);
    if (!chunk)
        return cuMemRelease(handle);
    if (chunk->references == 1)
        records_take(RECORD_SWAP_HANDLE, handle, &(struct record){0});
    chunk_unreference(chunk);
    return CUDA_SUCCESS;
}

// Libraries call this to tell a mapping from the memory of cuMemAlloc.
CUresult swap_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    SCOPED_MUTEX(&chunks_lock);
    const struct mapping *mapping = first_mapping_in((uintptr_t)address, 1);
    if (!mapping)
        return cuMemRetainAllocationHandle(handle, address);
    if (!handle || mapping->linear)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->chunk->references++;
    return hand_out(mapping->chunk, handle);
}

CUresult swap_cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                     CUmemGenericAllocationHandle handle)
{
    SCOPED_MUTEX(&chunks_lock);
    const struct chunk *chunk = chunk_of_handle(handle);
    return CALL_CUDA(cuMemGetAllocationPropertiesFromHandle, properties,
                     chunk ? chunk->handle : handle);
}

CUresult swap_cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    SCOPED_MUTEX(&chunks_lock);
    struct chunk *chunk = chunk_of_handle(handle);
    if (!chunk)
        return cuMemMap(pointer, bytes, offset, handle, flags);
    return flags ? CUDA_ERROR_INVALID_VALUE
                 : chunk_map(chunk, pointer, bytes, offset, &(struct mapping *){0});
}

static struct mapping *next_mapping(const struct mapping *mapping, CUdeviceptr end)
{
    CUdeviceptr from = mapping->address + mapping->bytes;
    return first_mapping_in(from, sat_sub(end, from));
}

#define EACH_MAPPING_IN(mapping, pointer, bytes)                                                   \
    for (struct mapping *mapping = first_mapping_in(pointer, bytes); mapping;                      \
         mapping = next_mapping(mapping, sat_add(pointer, bytes)))

// As in the driver, a range must have whole mappings, and only those that the application has made.
static CUresult check_range(CUdeviceptr pointer, size_t bytes)
{
    EACH_MAPPING_IN (mapping, pointer, bytes) {
        if (mapping->linear || mapping->address < pointer ||
            mapping->address + mapping->bytes > sat_add(pointer, bytes))
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

// The parts of the range that no chunk has are unmapped first, since only those can be invalid.
CUresult swap_cuMemUnmap(CUdeviceptr pointer, size_t bytes)
{
    SCOPED_MUTEX(&chunks_lock);
    TRY(check_range(pointer, bytes));
    CUdeviceptr gap = pointer;
    EACH_MAPPING_IN (mapping, pointer, bytes) {
        if (gap < mapping->address)
            TRY(cuMemUnmap(gap, mapping->address - gap));
        gap = mapping->address + mapping->bytes;
    }
    if (gap == pointer || gap - pointer < bytes)
        TRY(cuMemUnmap(gap, bytes - (gap - pointer)));
    for (struct mapping *mapping; (mapping = first_mapping_in(pointer, bytes));)
        TRY(mapping_delete(mapping));
    return CUDA_SUCCESS;
}

CUresult swap_cuMemSetAccess(CUdeviceptr pointer, size_t bytes, const CUmemAccessDesc *list,
                             size_t count)
{
    SCOPED_MUTEX(&chunks_lock);
    TRY(check_range(pointer, bytes));
    TRY(CALL_CUDA(cuMemSetAccess, pointer, bytes, list, count));
    EACH_MAPPING_IN (mapping, pointer, bytes) {
        TRY(mapping_note_access(mapping, list, count));
    }
    return CUDA_SUCCESS;
}

// The driver would free a range whose mappings are only swapped out.
CUresult swap_cuMemAddressFree(CUdeviceptr pointer, size_t bytes)
{
    SCOPED_MUTEX(&chunks_lock);
    return first_mapping_in(pointer, bytes) ? CUDA_ERROR_INVALID_VALUE
                                            : CALL_CUDA(cuMemAddressFree, pointer, bytes);
}
