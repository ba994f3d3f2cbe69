// How work reads and writes memory. A range must lie within one allocation, or within mappings that
// grant access.
#include <string.h>

#include "abi/cuda_volumes.h"
#include "cuda_blocks.h"

// A copy engine of any device can serve a copy, so the access of the memory's own device will do.
static CUmemAccess_flags access_to(const struct mapping *mapping, const struct accessor *accessor)
{
    if (!is_strict())
        return mapping->last_access;
    const struct physical *physical = mapping->physical;
    CUmemAccess_flags access = mapping->access[accessor->context->ordinal];
    if (!accessor->is_kernel && physical->device)
        access |= mapping->access[physical->properties.location.id];
    return access;
}

static bool can_reach(const struct accessor *accessor, const struct block *block)
{
    if (block->kind == BLOCK_GRAPH &&
        !(is_strict() && !accessor->is_check ? block->graph.backed : block->graph.live))
        return false;
    if (!is_strict() || !accessor->is_kernel || !is_device_address(block->address) ||
        block->kind == BLOCK_RESERVED || block->ordinal == accessor->context->ordinal)
        return true;
    return block->kind == BLOCK_PLAIN && has_peer_access(accessor->context, block->context);
}

// Finds the host memory that backs the start of a range, and shortens `bytes` to what is contiguous
// there.
static CUresult contents_at(const struct accessor *accessor, CUdeviceptr address, CUmemorytype type,
                            enum intent intent, size_t *bytes, char **contents)
{
    struct block *block = block_containing(address);
    // A host range may run past the end of a registration, and is then pageable.
    if (!block ||
        (is_strict() && block->kind == BLOCK_REGISTERED && type != CU_MEMORYTYPE_DEVICE)) {
        CHECK_ARGUMENT(address && !is_device_address(address) && type != CU_MEMORYTYPE_DEVICE);
        *contents = (char *)(uintptr_t)address;
        return CUDA_SUCCESS;
    }
    CHECK_ARGUMENT(type != CU_MEMORYTYPE_HOST || !is_device_address(address));
    CHECK_ARGUMENT(can_reach(accessor, block));
    struct store *store = &block->store;
    size_t offset = address - block->address;
    CHECK_ARGUMENT(*bytes <= store->bytes - offset);
    if (block->kind == BLOCK_RESERVED) {
        const struct mapping *mapping = mapping_containing(address);
        CHECK_ARGUMENT(mapping && access_to(mapping, accessor) >=
                                      (intent == READ ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                                      : CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
        store = &mapping->physical->store;
        offset = address - mapping->address;
        *bytes = min_u64(*bytes, mapping->bytes - offset);
    }
    return accessor->is_check ? CUDA_SUCCESS
                              : store_contents(store, offset, intent, bytes, contents);
}

static CUresult copy_row(const struct accessor *accessor, const struct copy *copy, size_t row)
{
    CUdeviceptr to = copy->to.address + row * copy->to.pitch;
    CUdeviceptr from = copy->from.address + row * copy->from.pitch;
    for (size_t done = 0; done < copy->width;) {
        size_t bytes = copy->width - done;
        char *source = NULL;
        char *target = NULL;
        // The target comes second, since it may skip its poison only if all of `bytes` arrive.
        TRY(contents_at(accessor, from + done, copy->from.type, READ, &bytes, &source));
        TRY(contents_at(accessor, to + done, copy->to.type, OVERWRITE, &bytes, &target));
        if (!accessor->is_check)
            memmove(target, source, bytes);
        done += bytes;
    }
    return CUDA_SUCCESS;
}

CUresult perform_copy(const struct accessor *accessor, const struct copy *copy)
{
    SCOPED_DRIVER_LOCK();
    for (size_t row = 0; row < copy->height; row++)
        TRY(copy_row(accessor, copy, row));
    return CUDA_SUCCESS;
}

size_t prefault_copy(CUcontext context, const struct copy *copy, size_t offset)
{
    size_t bytes = min_u64(copy->width - offset, GRANULE);
    char *target;
    if (contents_at(&(struct accessor){.context = context}, copy->to.address + offset,
                    copy->to.type, PREFAULT, &bytes, &target) != CUDA_SUCCESS)
        return copy->width;
    prefault(target, bytes);
    return offset + bytes;
}

CUresult perform_fill(const struct accessor *accessor, const struct fill *fill)
{
    SCOPED_DRIVER_LOCK();
    for (size_t done = 0, total = fill->count * fill->width; done < total;) {
        size_t bytes = total - done;
        char *target = NULL;
        TRY(contents_at(accessor, fill->to + done, CU_MEMORYTYPE_DEVICE, OVERWRITE, &bytes,
                        &target));
        done += bytes;
        if (accessor->is_check)
            continue;
        if (fill->width == 1)
            memset(target, (int)fill->value, bytes);
        for (size_t at = 0; fill->width > 1 && at < bytes; at += fill->width)
            memcpy(target + at, &fill->value, min_u64(fill->width, bytes - at));
    }
    return CUDA_SUCCESS;
}

CUresult perform_addition(const struct accessor *accessor, const struct addition *addition)
{
    SCOPED_DRIVER_LOCK();
    const size_t word = sizeof addition->value;
    if (addition->bytes < word)
        return CUDA_SUCCESS;
    uint64_t last = (addition->bytes - word) / addition->stride * addition->stride;
    for (uint64_t offset = 0; offset <= last;) {
        CUdeviceptr address = addition->address + offset;
        size_t bytes = min_u64(last - offset + word, GRANULE - address % GRANULE);
        char *words;
        TRY(contents_at(accessor, address, CU_MEMORYTYPE_DEVICE, UPDATE, &bytes, &words));
        uint64_t at = 0;
        for (; at < bytes; at = sat_add(at, addition->stride))
            *(uint64_t *)(words + at) += addition->value;
        offset = sat_add(offset, at);
    }
    return CUDA_SUCCESS;
}
