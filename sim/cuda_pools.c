// Memory pools. A pool reserves in steps and keeps what is freed. It does not fragment.
#include "cuda_blocks.h"

struct CUmemPoolHandle_st {
    struct object object;
    CUmemPoolProps properties;
    const struct device *device; // the device that it is charged to, if any
    uint64_t used, reserved, used_high, reserved_high, threshold;
    int reuse_disabled[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES + 1];
    bool is_default, is_current, destroyed;
    CUmemoryPool next;
};

static CUmemoryPool pools;

static bool is_managed(CUmemoryPool pool)
{
    return pool->properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
}

static bool is_pool(CUmemoryPool pool)
{
    return object_is(pool, KIND_POOL) && !pool->destroyed;
}

static void trim(CUmemoryPool pool, uint64_t keep)
{
    uint64_t left = round_up(keep > pool->used ? keep : pool->used, RESERVE_STEP);
    if (left < pool->reserved) {
        memory_free(pool->device, pool->reserved - left, is_managed(pool));
        pool->reserved = left;
    }
}

void pools_release(void)
{
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        trim(pool, pool->threshold);
}

static void delete_if_done(CUmemoryPool pool)
{
    if (!pool->destroyed || pool->used)
        return;
    trim(pool, 0);
    object_delete(pool);
}

void pool_free(struct block *block)
{
    CUmemoryPool pool = block->pool;
    pool->used -= block->store.bytes;
    delete_if_done(pool);
}

// Validates a location and a type, and normalizes the location so that it can be compared.
static CUresult locate(CUmemLocation *location, CUmemAllocationType type,
                       const struct device **device)
{
    bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED && state->cuda_version >= 13000;
    CHECK_ARGUMENT(managed || type == CU_MEM_ALLOCATION_TYPE_PINNED);
    *device = NULL;
    if (!managed || location->type != CU_MEM_LOCATION_TYPE_NONE)
        TRY(device_located(*location, device));
    if (location->type == CU_MEM_LOCATION_TYPE_NONE || location->type == CU_MEM_LOCATION_TYPE_HOST)
        location->id = 0;
    return CUDA_SUCCESS;
}

static bool serves(CUmemoryPool pool, CUmemLocation location, CUmemAllocationType type)
{
    return pool->properties.allocType == type && pool->properties.location.type == location.type &&
           pool->properties.location.id == location.id;
}

CUresult cuMemPoolCreate(CUmemoryPool *created, const CUmemPoolProps *given)
{
    ENTER();
    CHECK_ARGUMENT(created && given);
    CUmemPoolProps properties = *given;
    const struct device *device;
    TRY(locate(&properties.location, properties.allocType, &device));
    CHECK_ARGUMENT(!properties.handleTypes ||
                   properties.location.type != CU_MEM_LOCATION_TYPE_HOST);
    CHECK_OR_FAIL(properties.handleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                  NOT_SUPPORTED);
    NEW_OBJECT(CUmemoryPool, pool, KIND_POOL, NULL, NULL);
    pool->properties = properties;
    pool->device = device;
    pool->next = pools;
    pools = pool;
    *created = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    ENTER();
    CHECK_ARGUMENT(is_pool(pool) && !pool->is_default);
    CUmemoryPool *link = &pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    pool->destroyed = true;
    delete_if_done(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    ENTER();
    CHECK_ARGUMENT(is_pool(pool));
    TRY(check_safe());
    trim(pool, keep);
    return CUDA_SUCCESS;
}

static bool is_reuse(CUmemPool_attribute attribute)
{
    return (int)attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
           (int)attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER();
    CHECK_ARGUMENT(is_pool(pool) && value && attribute > 0);
    CHECK_ARGUMENT((unsigned)attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    const uint64_t values[] = {
        [CU_MEMPOOL_ATTR_RELEASE_THRESHOLD] = pool->threshold,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] = pool->reserved,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH] = pool->reserved_high,
        [CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = pool->used,
        [CU_MEMPOOL_ATTR_USED_MEM_HIGH] = pool->used_high,
    };
    if (is_reuse(attribute))
        *(int *)value = !pool->reuse_disabled[attribute];
    else
        *(uint64_t *)value = values[attribute];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    ENTER();
    CHECK_ARGUMENT(is_pool(pool) && value);
    if (is_reuse(attribute))
        pool->reuse_disabled[attribute] = !*(int *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold = *(uint64_t *)value;
    else if ((int)attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && !*(uint64_t *)value)
        pool->reserved_high = pool->reserved;
    else if ((int)attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && !*(uint64_t *)value)
        pool->used_high = pool->used;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static CUresult find_pool(CUmemoryPool *found, const CUmemLocation *given, CUmemAllocationType type,
                          bool current)
{
    ENTER();
    CHECK_ARGUMENT(found && given);
    CUmemLocation location = *given;
    const struct device *device;
    TRY(locate(&location, type, &device));
    for (*found = pools; *found; *found = (*found)->next) {
        if (serves(*found, location, type) &&
            (current ? (*found)->is_current : (*found)->is_default))
            return CUDA_SUCCESS;
    }
    if (current)
        return find_pool(found, given, type, false);
    TRY(cuMemPoolCreate(found, &(CUmemPoolProps){.allocType = type, .location = location}));
    (*found)->is_default = true;
    return CUDA_SUCCESS;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type)
{
    return find_pool(pool, location, type, false);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    return find_pool(pool, location, type, true);
}

CUresult cuMemSetMemPool(CUmemLocation *given, CUmemAllocationType type, CUmemoryPool pool)
{
    ENTER();
    CHECK_ARGUMENT(given && is_pool(pool));
    CUmemLocation location = *given;
    const struct device *device;
    TRY(locate(&location, type, &device));
    CHECK_ARGUMENT(serves(pool, location, type));
    for (CUmemoryPool other = pools; other; other = other->next)
        if (serves(other, location, type))
            other->is_current = other == pool;
    return CUDA_SUCCESS;
}

#define PINNED_ON(ordinal)                                                                         \
    &(CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, ordinal}, CU_MEM_ALLOCATION_TYPE_PINNED

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice ordinal)
{
    return cuMemGetDefaultMemPool(pool, PINNED_ON(ordinal));
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice ordinal)
{
    return cuMemGetMemPool(pool, PINNED_ON(ordinal));
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool pool)
{
    return cuMemSetMemPool(PINNED_ON(ordinal), pool);
}

CUresult pool_properties(CUmemoryPool pool, CUmemPoolProps *properties)
{
    CHECK_ARGUMENT(is_pool(pool));
    *properties = pool->properties;
    return CUDA_SUCCESS;
}

static CUresult reserve(CUmemoryPool pool, size_t bytes)
{
    CHECK_OR_FAIL(bytes <= INT64_MAX, OUT_OF_MEMORY);
    uint64_t needed = round_up(pool->used + bytes, RESERVE_STEP);
    uint64_t maximum = pool->properties.maxSize;
    if (needed <= pool->reserved)
        return CUDA_SUCCESS;
    CHECK_OR_FAIL(!maximum || needed <= round_up(maximum, RESERVE_STEP), OUT_OF_MEMORY);
    TRY(memory_allocate(pool->device, needed - pool->reserved, is_managed(pool)));
    pool->reserved = needed;
    if (needed > pool->reserved_high)
        pool->reserved_high = needed;
    return CUDA_SUCCESS;
}

CUresult pool_allocate(CUmemoryPool pool, CUcontext context, CUdeviceptr *pointer, size_t bytes)
{
    // Managed memory with no preferred device is assumed to migrate to the first one that uses it.
    if (is_managed(pool) && !pool->device)
        pool->device = context->device;
    TRY(reserve(pool, bytes));
    struct block *block = pool->device && !is_managed(pool) ? device_block(BLOCK_POOLED, bytes)
                                                            : host_block(BLOCK_POOLED, bytes, NULL);
    CHECK_OR_FAIL(block, OUT_OF_MEMORY);
    block->pool = pool;
    block->ordinal = pool->properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE
                         ? pool->properties.location.id
                         : context->ordinal;
    pool->used += bytes;
    if (pool->used > pool->used_high)
        pool->used_high = pool->used;
    *pointer = block->address;
    return CUDA_SUCCESS;
}
