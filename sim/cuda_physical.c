// The VMM API's physical allocations, which need no context, and their export to other processes.
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cuda_blocks.h"

// The header of the memfd whose descriptor represents an export.
struct export_header {
    uint32_t magic, index, serial, device; // the device's position, or MAX_DEVICES for the host
    uint64_t bytes;
    CUmemAllocationProp properties;
};

// A record lock is per process and does not nest, so this counts the process's references to each
// export.
static unsigned export_holds[MAX_EXPORTS];

static void drop_physical(void *object)
{
    struct physical *physical = object;
    if (!physical->imported)
        memory_free(physical->device, physical->store.bytes, false);
    if (physical->exported) {
        uint32_t index = physical->export_index;
        if (!physical->imported)
            state->exports[index].creator_serial = 0;
        export_holds[index]--;
        if (export_holds[index] == 0)
            state_lock(LOCKS_EXPORTS + index, F_UNLCK);
    }
    store_close(&physical->store);
}

CUresult physical_at(CUmemGenericAllocationHandle handle, struct physical **physical)
{
    *physical = (struct physical *)(uintptr_t)handle;
    CHECK_ARGUMENT(object_is(*physical, KIND_PHYSICAL) && (*physical)->handles);
    return CUDA_SUCCESS;
}

bool is_tile_pool(const struct physical *physical)
{
    return physical->properties.allocFlags[2] & CU_MEM_CREATE_USAGE_TILE_POOL;
}

void physical_unmap(struct physical *physical)
{
    physical->mappings--;
    if (physical->mappings == 0 && !physical->handles)
        object_delete(physical);
}

static CUresult check_properties(const CUmemAllocationProp *given, const struct device **device)
{
    TRY(check_initialized());
    CHECK_ARGUMENT(given && given->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    CHECK_OR_FAIL(given->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                  NOT_SUPPORTED);
    return device_located(given->location, device);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       int option)
{
    const struct device *device;
    TRY(check_properties(properties, &device));
    CHECK_ARGUMENT(bytes && (option == 0 || option == 1));
    *bytes = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    TAKES_NS(CREATE_NS);
    ENTER();
    const struct device *device;
    TRY(check_properties(properties, &device));
    CHECK_ARGUMENT(handle && bytes && bytes % GRANULE == 0 && !flags);
    NEW_OBJECT(struct physical *, physical, KIND_PHYSICAL, NULL, drop_physical);
    CUresult result = memory_allocate(device, bytes, false);
    if (result != CUDA_SUCCESS) {
        object_delete(physical);
        return result;
    }
    physical->properties = *properties;
    physical->device = device;
    physical->store.bytes = bytes;
    physical->store.poisoned = is_strict();
    physical->handles = 1;
    *handle = (uintptr_t)physical;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    TAKES_NS(RELEASE_NS);
    ENTER();
    struct physical *physical;
    TRY(physical_at(handle, &physical));
    physical->handles--;
    if (physical->handles == 0 && !physical->mappings)
        object_delete(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    ENTER();
    struct physical *physical;
    TRY(physical_at(handle, &physical));
    CHECK_ARGUMENT(properties);
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

static void hold_export(struct physical *physical, uint32_t index)
{
    export_holds[index]++;
    physical->exported = true;
    physical->export_index = index;
    physical->export_serial = state->exports[index].serial;
}

static uint32_t position_of(const struct device *device)
{
    return device ? (uint32_t)(device - state->devices) : MAX_DEVICES;
}

// Registers the memory in the host's table of exports, where it counts as long as any process holds
// it, and writes the entry to its file's header.
static CUresult add_export(struct physical *physical)
{
    uint32_t index = 0;
    while (index < MAX_EXPORTS &&
           (export_holds[index] || !state_lock(LOCKS_EXPORTS + index, F_WRLCK)))
        index++;
    CHECK_OR_FAIL(index < MAX_EXPORTS, OUT_OF_MEMORY);
    state->exports[index] =
        (struct export){physical->store.bytes, position_of(physical->device), ++state->last_serial,
                        own_slot, physical->imported ? 0 : state->processes[own_slot].serial};
    uint64_t used = state->exports_used;
    while (used <= index && !atomic_compare_exchange_weak(&state->exports_used, &used, index + 1))
        continue;
    state_lock(LOCKS_EXPORTS + index, F_RDLCK);
    hold_export(physical, index);
    struct export_header export_header = {STATE_MAGIC,
                                          index,
                                          physical->export_serial,
                                          position_of(physical->device),
                                          physical->store.bytes,
                                          physical->properties};
    CHECK_OR_FAIL(pwrite(physical->store.fd, &export_header, sizeof export_header, 0) ==
                      sizeof export_header,
                  OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    ENTER();
    struct physical *physical;
    TRY(physical_at(handle, &physical));
    CHECK_ARGUMENT(shareable && !flags && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    CHECK_ARGUMENT(physical->properties.requestedHandleTypes == type);
    TRY(store_share(&physical->store));
    if (!physical->exported)
        TRY(add_export(physical));
    int fd = fcntl(physical->store.fd, F_DUPFD_CLOEXEC, 0);
    CHECK_OR_FAIL(fd >= 0, OUT_OF_MEMORY);
    memcpy(shareable, &fd, sizeof fd);
    return CUDA_SUCCESS;
}

static CUresult join_export(struct physical *physical, int fd,
                            const struct export_header *export_header)
{
    TRY(store_adopt(&physical->store, fcntl(fd, F_DUPFD_CLOEXEC, 0)));
    if (state_lock(LOCKS_EXPORTS + export_header->index, F_RDLCK)) {
        if (state->exports[export_header->index].serial == export_header->serial) {
            hold_export(physical, export_header->index);
            return CUDA_SUCCESS;
        }
        if (!export_holds[export_header->index])
            state_lock(LOCKS_EXPORTS + export_header->index, F_UNLCK);
    }
    // For a while only the descriptor existed, and the table entry was reused for other memory.
    return add_export(physical);
}

static bool find_ordinal(const struct device *wanted, int *ordinal)
{
    const struct device *device;
    for (*ordinal = 0; device_at(*ordinal, &device) == CUDA_SUCCESS; ++*ordinal)
        if (device == wanted)
            return true;
    return false;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type)
{
    ENTER();
    struct export_header export_header;
    int fd = (int)(intptr_t)shareable;
    CHECK_ARGUMENT(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    CHECK_ARGUMENT(pread(fd, &export_header, sizeof export_header, 0) == sizeof export_header &&
                   export_header.magic == STATE_MAGIC && export_header.index < MAX_EXPORTS);
    const struct device *device =
        export_header.device < MAX_DEVICES ? &state->devices[export_header.device] : NULL;
    CHECK_OR_FAIL(!device || find_ordinal(device, &export_header.properties.location.id),
                  INVALID_DEVICE);
    NEW_OBJECT(struct physical *, physical, KIND_PHYSICAL, NULL, drop_physical);
    physical->properties = export_header.properties;
    physical->device = device;
    physical->store.bytes = export_header.bytes;
    physical->store.poisoned = is_strict();
    physical->handles = 1;
    physical->imported = true;
    CUresult result = join_export(physical, fd, &export_header);
    if (result == CUDA_SUCCESS)
        *handle = (uintptr_t)physical;
    else
        object_delete(physical);
    return result;
}
