// The VMM API's address reservations, which use no memory, and the mappings in them.
#include <stdlib.h>

#include "abi/cuda_sharing.h"
#include "cuda_blocks.h"

CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    ENTER();
    CHECK_ARGUMENT(pointer && bytes && bytes % GRANULE == 0 && hint % GRANULE == 0 && !flags);
    CHECK_ARGUMENT((alignment & (alignment - 1)) == 0);
    struct block *block = device_block(BLOCK_RESERVED, bytes > alignment ? bytes : alignment);
    CHECK_OR_FAIL(block, OUT_OF_MEMORY);
    block->store.bytes = bytes;
    block->granules = calloc(bytes / GRANULE, sizeof *block->granules);
    if (!block->granules) {
        block_delete(block);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *pointer = block->address;
    return CUDA_SUCCESS;
}

// Finds the entries of a range, which must lie within one reservation.
static CUresult granules_at(CUdeviceptr pointer, size_t bytes, struct mapping ***granules)
{
    const struct block *block = block_containing(pointer);
    CHECK_ARGUMENT(block && block->kind == BLOCK_RESERVED);
    CHECK_ARGUMENT(bytes && (pointer | bytes) % GRANULE == 0);
    CHECK_ARGUMENT(bytes <= block->store.bytes - (pointer - block->address));
    *granules = block->granules + (pointer - block->address) / GRANULE;
    return CUDA_SUCCESS;
}

static CUresult unmapped_at(CUdeviceptr pointer, size_t bytes, struct mapping ***granules)
{
    TRY(granules_at(pointer, bytes, granules));
    for (size_t i = 0; i < bytes / GRANULE; i++)
        CHECK_ARGUMENT(!(*granules)[i]);
    return CUDA_SUCCESS;
}

// The range may span several mappings, but must have no gap and no partial mapping.
static CUresult mapped_at(CUdeviceptr pointer, size_t bytes, struct mapping ***granules)
{
    TRY(granules_at(pointer, bytes, granules));
    for (size_t at = 0; at < bytes; at += (*granules)[at / GRANULE]->bytes) {
        const struct mapping *mapping = (*granules)[at / GRANULE];
        CHECK_ARGUMENT(mapping && mapping->address == pointer + at && mapping->bytes <= bytes - at);
    }
    return CUDA_SUCCESS;
}

struct mapping *mapping_containing(CUdeviceptr address)
{
    struct mapping **granule;
    CUresult result = granules_at(address - address % GRANULE, GRANULE, &granule);
    return result == CUDA_SUCCESS ? *granule : NULL;
}

CUresult cuMemAddressFree(CUdeviceptr pointer, size_t bytes)
{
    ENTER();
    struct block *block = block_at(pointer, BLOCK_RESERVED);
    struct mapping **granules;
    CHECK_ARGUMENT(block && block->store.bytes == bytes);
    TRY(unmapped_at(pointer, bytes, &granules));
    free(granules);
    block_delete(block);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    TAKES_NS(MAP_NS);
    ENTER();
    struct physical *physical;
    struct mapping **granules;
    TRY(physical_at(handle, &physical));
    CHECK_OR_FAIL(!offset, NOT_SUPPORTED);
    CHECK_ARGUMENT(!flags && bytes <= physical->store.bytes && !is_tile_pool(physical));
    TRY(unmapped_at(pointer, bytes, &granules));
    struct mapping *mapping = malloc(sizeof *mapping);
    CHECK_OR_FAIL(mapping, OUT_OF_MEMORY);
    *mapping = (struct mapping){.physical = physical, .address = pointer, .bytes = bytes};
    for (size_t i = 0; i < bytes / GRANULE; i++)
        granules[i] = mapping;
    physical->mappings++;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes)
{
    TAKES_NS(UNMAP_NS);
    ENTER();
    effects_catch_up();
    struct mapping **granules;
    TRY(mapped_at(pointer, bytes, &granules));
    for (size_t i = 0; i < bytes / GRANULE; i++) {
        struct mapping *mapping = granules[i];
        granules[i] = NULL;
        if (pointer + (i + 1) * GRANULE == mapping->address + mapping->bytes) {
            physical_unmap(mapping->physical);
            free(mapping);
        }
    }
    return CUDA_SUCCESS;
}

// Returns the position of a valid location in a mapping's table of access.
static int access_index(CUmemLocation location)
{
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : MAX_DEVICES;
}

// Locations that the list leaves out keep their access.
static void set_access(struct mapping *mapping, const CUmemAccessDesc *list, size_t count)
{
    mapping->last_access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    for (size_t i = 0; i < count; i++) {
        mapping->access[access_index(list[i].location)] = (uint8_t)list[i].flags;
        mapping->last_access |= list[i].flags;
    }
}

CUresult cuMemSetAccess(CUdeviceptr pointer, size_t bytes, const CUmemAccessDesc *list,
                        size_t count)
{
    TAKES_NS(SET_ACCESS_NS);
    ENTER();
    struct mapping **granules;
    TRY(mapped_at(pointer, bytes, &granules));
    CHECK_ARGUMENT(list && count);
    for (size_t i = 0; i < count; i++) {
        const struct device *device;
        TRY(device_located(list[i].location, &device));
        CHECK_ARGUMENT(list[i].flags <= CU_MEM_ACCESS_FLAGS_PROT_READ ||
                       list[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    }
    effects_catch_up();
    for (size_t at = 0; at < bytes; at += granules[at / GRANULE]->bytes)
        set_access(granules[at / GRANULE], list, count);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location,
                        CUdeviceptr pointer)
{
    ENTER();
    CHECK_OR_FAIL(is_strict(), NOT_SUPPORTED);
    const struct mapping *mapping = mapping_containing(pointer);
    const struct device *device;
    CHECK_ARGUMENT(flags && location && mapping);
    TRY(device_located(*location, &device));
    *flags = mapping->access[access_index(*location)];
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    ENTER();
    const struct mapping *mapping = mapping_containing((uintptr_t)address);
    CHECK_ARGUMENT(handle && mapping);
    mapping->physical->handles++;
    *handle = (uintptr_t)mapping->physical;
    return CUDA_SUCCESS;
}
