#include "blocks.h"

#include <stdlib.h>

#include "admit.h"
#include "devices.h"

// No mapping starts anywhere but at a multiple of this.
enum { GRANULE = 2 << 20 };

struct block {
    struct record record; // its `detail` leads back here
    size_t references;
};

// A hold on a block, by a mapping or by an array. A mapping of memory that is not counted has one
// too, with no block, so that an unmap can step over it.
struct hold {
    struct block *block;
    uint64_t key, bytes;
    struct hold *next;
};

// It guards the counts of references, the blocks' records and `pins`.
static spinlock lock;
static struct hold *pins;

// Returns a handle's block with a reference added, or NULL if it has none.
static struct block *acquire(CUmemGenericAllocationHandle handle)
{
    HOLD(&lock);
    struct record record;
    if (!records_find(BLOCK, handle, &record))
        return NULL;
    struct block *block = record.detail;
    block->references++;
    return block;
}

static bool was_last(struct block *block, size_t count)
{
    HOLD(&lock);
    if ((block->references -= count))
        return false;
    // By now the driver may have given the handle to another block.
    struct record record;
    if (records_find(BLOCK, block->record.key, &record) && record.detail == block)
        records_take(BLOCK, record.key, &record);
    return true;
}

static void drop(struct block *block, size_t count)
{
    if (block && was_last(block, count)) {
        retire(&block->record);
        free(block);
    }
}

static void drop_holds(struct hold *holds)
{
    for (struct hold *next; holds; holds = next) {
        next = holds->next;
        drop(holds->block, 1);
        free(holds);
    }
}

static bool add_block(struct record record)
{
    struct block *block = record.detail = malloc(sizeof *block);
    if (!block)
        return false;
    *block = (struct block){record, 1};
    HOLD(&lock);
    bool added = records_put(record, &(struct record){0});
    if (!added)
        free(block);
    return added;
}

// There may be no context: the device is the one in the properties.
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    struct record record = {.kind = BLOCK, .bytes = bytes};
    if (properties)
        TRY(share_of_location(properties->location, properties->type, &record.share));
    TRY(admit(record.share, bytes, SEEN));
    CUresult result = CALL_CUDA(cuMemCreate, handle, bytes, properties, flags);
    if (result == CUDA_SUCCESS) {
        record.key = *handle;
        if (!record.share || add_block(record))
            return CUDA_SUCCESS;
        CALL_CUDA(cuMemRelease, *handle);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    retire(&record);
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    struct block *block = acquire(handle);
    CUresult result = CALL_CUDA(cuMemRelease, handle);
    drop(block, result == CUDA_SUCCESS ? 2 : 1);
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    TRY(CALL_CUDA(cuMemRetainAllocationHandle, handle, address));
    acquire(*handle);
    return CUDA_SUCCESS;
}

// The creator pays. An import matters only if the process is given back a handle of its own.
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    TRY(CALL_CUDA(cuMemImportFromShareableHandle, handle, shareable, type));
    acquire(*handle);
    return CUDA_SUCCESS;
}

static bool put_mapping(struct hold *hold)
{
    struct record stale;
    hold->next = NULL;
    bool put =
        records_put((struct record){.kind = MAPPING, .key = hold->key, .detail = hold}, &stale);
    if (stale.kind)
        drop_holds(stale.detail);
    return put;
}

CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    struct hold *hold = malloc(sizeof *hold);
    if (!hold)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *hold = (struct hold){acquire(handle), pointer, bytes, NULL};
    CUresult result = CALL_CUDA(cuMemMap, pointer, bytes, offset, handle, flags);
    if (result == CUDA_SUCCESS) {
        if (put_mapping(hold))
            return CUDA_SUCCESS;
        CALL_CUDA(cuMemUnmap, pointer, bytes);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    drop_holds(hold);
    return result;
}

// One unmap may span several mappings.
CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes)
{
    const uint64_t address_space = UINT64_C(1) << 47; // a range beyond it is the driver's to refuse
    struct hold *taken = NULL;
    for (uint64_t done = 0; done < bytes && bytes <= address_space;) {
        struct record record;
        struct hold *hold = records_take(MAPPING, pointer + done, &record) ? record.detail : NULL;
        done += hold ? hold->bytes : GRANULE;
        if (hold) {
            hold->next = taken;
            taken = hold;
        }
    }

    CUresult result = CALL_CUDA(cuMemUnmap, pointer, bytes);
    if (result == CUDA_SUCCESS)
        drop_holds(taken);
    for (struct hold *next; result != CUDA_SUCCESS && taken; taken = next) {
        next = taken->next;
        put_mapping(taken);
    }
    return result;
}

// Takes over a reference to a block for an array. Returns false if the array has one already.
static bool pin(struct block *block, uint64_t array)
{
    HOLD(&lock);
    for (const struct hold *hold = pins; hold; hold = hold->next)
        if (hold->block == block && hold->key == array)
            return false;
    struct hold *hold = malloc(sizeof *hold);
    if (hold) { // otherwise the reference is never dropped, which errs on the safe side
        *hold = (struct hold){block, array, 0, pins};
        pins = hold;
    }
    return true;
}

static struct hold *take_pins(uint64_t array)
{
    HOLD(&lock);
    struct hold *taken = NULL;
    for (struct hold **link = &pins, *hold; (hold = *link);) {
        if (hold->key == array) {
            *link = hold->next;
            hold->next = taken;
            taken = hold;
        } else {
            link = &hold->next;
        }
    }
    return taken;
}

void blocks_unpin(uint64_t array)
{
    drop_holds(take_pins(array));
}

// A deferred-mapping array has one block at a time. A sparse one is not followed tile by tile, and
// holds each block that it has had until it is destroyed.
static CUresult note_array_mappings(CUresult result, const CUarrayMapInfo *list, unsigned count)
{
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++) {
        uint64_t array = (uintptr_t)list[i].resource;
        struct block *block = list[i].memOperationType == CU_MEM_OPERATION_TYPE_MAP
                                  ? acquire(list[i].memHandle)
                                  : NULL;
        struct record record;
        if (records_find(ARRAY, array, &record) &&
            (uintptr_t)record.detail & CUDA_ARRAY3D_DEFERRED_MAPPING)
            blocks_unpin(array);
        if (block && !pin(block, array))
            drop(block, 1);
    }
    return result;
}

CUresult cuMemMapArrayAsync(CUarrayMapInfo *list, unsigned count, CUstream stream)
{
    return note_array_mappings(CALL_CUDA(cuMemMapArrayAsync, list, count, stream), list, count);
}

CUresult cuMemMapArrayAsync_ptsz(CUarrayMapInfo *list, unsigned count, CUstream stream)
{
    return note_array_mappings(CALL_CUDA(cuMemMapArrayAsync_ptsz, list, count, stream), list,
                               count);
}

static void forget_parent(void)
{
    lock = false;
}

__attribute__((constructor)) static void watch_forks(void)
{
    after_fork(forget_parent);
}
