// Hooks for the VMM API. Each physical allocation is reference-counted, and is credited when its
// count reaches zero.
#include "vmm.h"

#include <stdlib.h>

#include "admit.h"
#include "devices.h"

// Every mapping starts at a multiple of this.
enum { GRANULE = 2 << 20 };

struct vmm_allocation {
    struct record record; // its `detail` points back here
    size_t references;
};

// A reference to an allocation from a mapping or an array. A mapping of unaccounted memory has one
// too, with no allocation, so that an unmap can skip over it.
struct vmm_ref {
    struct vmm_allocation *allocation;
    uint64_t key, bytes;
    struct vmm_ref *next;
};

// Guards the reference counts, the allocations' records and `array_refs`.
static spinlock lock;
static struct vmm_ref *array_refs;

// Returns a handle's allocation with a reference added, or NULL if it is not tracked.
static struct vmm_allocation *acquire(CUmemGenericAllocationHandle handle)
{
    SCOPED_SPINLOCK(&lock);
    struct record record;
    if (!records_find(RECORD_VMM_HANDLE, handle, &record))
        return NULL;
    struct vmm_allocation *allocation = record.detail;
    allocation->references++;
    return allocation;
}

static bool release_is_last(struct vmm_allocation *allocation, size_t count)
{
    SCOPED_SPINLOCK(&lock);
    allocation->references -= count;
    if (allocation->references)
        return false;
    // The driver may already have reused the handle for another allocation.
    struct record record;
    if (records_find(RECORD_VMM_HANDLE, allocation->record.key, &record) &&
        record.detail == allocation)
        records_take(RECORD_VMM_HANDLE, record.key, &record);
    return true;
}

static void release(struct vmm_allocation *allocation, size_t count)
{
    if (allocation && release_is_last(allocation, count)) {
        release_record(&allocation->record);
        free(allocation);
    }
}

static void release_refs(struct vmm_ref *refs)
{
    for (struct vmm_ref *next; refs; refs = next) {
        next = refs->next;
        release(refs->allocation, 1);
        free(refs);
    }
}

static bool add_allocation(struct record record)
{
    struct vmm_allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return false;
    record.detail = allocation;
    *allocation = (struct vmm_allocation){record, 1};
    SCOPED_SPINLOCK(&lock);
    bool added = records_put(record, &(struct record){0});
    if (!added)
        free(allocation);
    return added;
}

// There may be no context: the device is the one in the properties.
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    struct record record = {.kind = RECORD_VMM_HANDLE, .bytes = bytes};
    if (properties)
        TRY(share_of_location(properties->location, properties->type, &record.share));
    TRY(admit(record.share, bytes, NVML_VISIBLE));
    CUresult result = CALL_CUDA(cuMemCreate, handle, bytes, properties, flags);
    if (result == CUDA_SUCCESS) {
        record.key = *handle;
        if (!record.share || add_allocation(record))
            return CUDA_SUCCESS;
        CALL_CUDA(cuMemRelease, *handle);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    release_record(&record);
    return result;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    struct vmm_allocation *allocation = acquire(handle);
    CUresult result = CALL_CUDA(cuMemRelease, handle);
    release(allocation, result == CUDA_SUCCESS ? 2 : 1);
    return result;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    TRY(CALL_CUDA(cuMemRetainAllocationHandle, handle, address));
    acquire(*handle);
    return CUDA_SUCCESS;
}

// The creator of an allocation is charged for it. An import matters only if it returns one of the
// process's own handles.
CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    TRY(CALL_CUDA(cuMemImportFromShareableHandle, handle, shareable, type));
    acquire(*handle);
    return CUDA_SUCCESS;
}

static bool put_mapping(struct vmm_ref *ref)
{
    struct record stale;
    ref->next = NULL;
    bool put = records_put(
        (struct record){.kind = RECORD_VMM_MAPPING, .key = ref->key, .detail = ref}, &stale);
    if (stale.kind)
        release_refs(stale.detail);
    return put;
}

CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    struct vmm_ref *ref = malloc(sizeof *ref);
    if (!ref)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *ref = (struct vmm_ref){acquire(handle), pointer, bytes, NULL};
    CUresult result = CALL_CUDA(cuMemMap, pointer, bytes, offset, handle, flags);
    if (result == CUDA_SUCCESS) {
        if (put_mapping(ref))
            return CUDA_SUCCESS;
        CALL_CUDA(cuMemUnmap, pointer, bytes);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    release_refs(ref);
    return result;
}

// One unmap may span several mappings.
CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes)
{
    const uint64_t address_space = UINT64_C(1) << 47; // the driver rejects a larger range
    struct vmm_ref *taken = NULL;
    for (uint64_t done = 0; done < bytes && bytes <= address_space;) {
        struct record record;
        struct vmm_ref *ref =
            records_take(RECORD_VMM_MAPPING, pointer + done, &record) ? record.detail : NULL;
        done += ref ? ref->bytes : GRANULE;
        if (ref) {
            ref->next = taken;
            taken = ref;
        }
    }

    CUresult result = CALL_CUDA(cuMemUnmap, pointer, bytes);
    if (result == CUDA_SUCCESS) {
        release_refs(taken);
        return result;
    }
    while (taken) {
        struct vmm_ref *next = taken->next;
        put_mapping(taken);
        taken = next;
    }
    return result;
}

// Transfers a reference to an array. Returns false if the array already has one to this allocation.
static bool add_array_ref(struct vmm_allocation *allocation, uint64_t array)
{
    SCOPED_SPINLOCK(&lock);
    for (const struct vmm_ref *ref = array_refs; ref; ref = ref->next)
        if (ref->allocation == allocation && ref->key == array)
            return false;
    struct vmm_ref *ref = malloc(sizeof *ref);
    if (ref) { // otherwise the reference leaks, which overcharges and is safe
        *ref = (struct vmm_ref){allocation, array, 0, array_refs};
        array_refs = ref;
    }
    return true;
}

static struct vmm_ref *take_array_refs(uint64_t array)
{
    SCOPED_SPINLOCK(&lock);
    struct vmm_ref *taken = NULL;
    struct vmm_ref **link = &array_refs;
    while (*link) {
        struct vmm_ref *ref = *link;
        if (ref->key == array) {
            *link = ref->next;
            ref->next = taken;
            taken = ref;
        } else {
            link = &ref->next;
        }
    }
    return taken;
}

void vmm_release_array_refs(uint64_t array)
{
    release_refs(take_array_refs(array));
}

// A deferred-mapping array has one allocation at a time. A sparse array is not tracked tile by
// tile, so it references every allocation that it has had until it is destroyed.
static CUresult note_array_mappings(CUresult result, const CUarrayMapInfo *list, unsigned count)
{
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++) {
        uint64_t array = (uintptr_t)list[i].resource;
        struct vmm_allocation *allocation = list[i].memOperationType == CU_MEM_OPERATION_TYPE_MAP
                                                ? acquire(list[i].memHandle)
                                                : NULL;
        struct record record;
        if (records_find(RECORD_ARRAY, array, &record) &&
            (uintptr_t)record.detail & CUDA_ARRAY3D_DEFERRED_MAPPING)
            vmm_release_array_refs(array);
        if (allocation && !add_array_ref(allocation, array))
            release(allocation, 1);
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

static void reset_after_fork(void)
{
    lock = false;
}

__attribute__((constructor)) static void register_fork_handler(void)
{
    on_fork_in_child(reset_after_fork);
}
