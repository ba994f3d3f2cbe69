// The attributes and the occupancy of kernels. Frameworks set and query them before every launch,
// so the driver is asked only for what may have changed.
#include "runtime.h"

// Guards the cached answers in every struct function. It is not held during a call to the driver.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool cached_attribute(const struct function *function, const unsigned *mask, int attribute,
                             int *value)
{
    SCOPED_MUTEX(&mutex);
    *value = function->attributes[attribute];
    return *mask >> attribute & 1;
}

// A driver or a GPU that lacks an attribute rejects it, and its value is then zero.
static cudaError_t get_attribute(struct function *function, int attribute, int *value)
{
    if (cached_attribute(function, &function->known_attributes, attribute, value))
        return cudaSuccess;
    CUresult result = cuFuncGetAttribute(value, attribute, function->handle);
    if (result == CUDA_ERROR_INVALID_VALUE)
        *value = 0;
    else
        TRY(result);
    SCOPED_MUTEX(&mutex);
    if (!(function->known_attributes >> attribute & 1))
        function->attributes[attribute] = *value;
    function->known_attributes |= 1U << attribute;
    return cudaSuccess;
}

static cudaError_t get_attributes(struct cudaFuncAttributes *attributes, const void *kernel)
{
    struct function *function;
    int values[FUNCTION_ATTRIBUTES];
    TRY(find_function(kernel, &function));
    REQUIRE(attributes, InvalidValue);
    for (int i = 0; i < FUNCTION_ATTRIBUTES; i++)
        TRY(get_attribute(function, i, &values[i]));
#define VALUE_OF(name) values[CU_FUNC_ATTRIBUTE_##name]
    *attributes = (struct cudaFuncAttributes){
        .sharedSizeBytes = (size_t)VALUE_OF(SHARED_SIZE_BYTES),
        .constSizeBytes = (size_t)VALUE_OF(CONST_SIZE_BYTES),
        .localSizeBytes = (size_t)VALUE_OF(LOCAL_SIZE_BYTES),
        .maxThreadsPerBlock = VALUE_OF(MAX_THREADS_PER_BLOCK),
        .numRegs = VALUE_OF(NUM_REGS),
        .ptxVersion = VALUE_OF(PTX_VERSION),
        .binaryVersion = VALUE_OF(BINARY_VERSION),
        .cacheModeCA = VALUE_OF(CACHE_MODE_CA),
        .maxDynamicSharedSizeBytes = VALUE_OF(MAX_DYNAMIC_SHARED_SIZE_BYTES),
        .preferredShmemCarveout = VALUE_OF(PREFERRED_SHARED_MEMORY_CARVEOUT),
        .clusterDimMustBeSet = VALUE_OF(CLUSTER_SIZE_MUST_BE_SET),
        .requiredClusterWidth = VALUE_OF(REQUIRED_CLUSTER_WIDTH),
        .requiredClusterHeight = VALUE_OF(REQUIRED_CLUSTER_HEIGHT),
        .requiredClusterDepth = VALUE_OF(REQUIRED_CLUSTER_DEPTH),
        .clusterSchedulingPolicyPreference = VALUE_OF(CLUSTER_SCHEDULING_POLICY_PREFERENCE),
        .nonPortableClusterSizeAllowed = VALUE_OF(NON_PORTABLE_CLUSTER_SIZE_ALLOWED),
    };
    return cudaSuccess;
}

static cudaError_t set_attribute(const void *kernel, int attribute, int value)
{
    struct function *function;
    int last;
    TRY(find_function(kernel, &function));
    REQUIRE(attribute >= 0 && attribute < FUNCTION_ATTRIBUTES, InvalidValue);
    if (cached_attribute(function, &function->set_attributes, attribute, &last) && last == value)
        return cudaSuccess;
    // Two threads that set one attribute must reach the driver and the cache in the same order.
    static pthread_mutex_t setting = PTHREAD_MUTEX_INITIALIZER;
    SCOPED_MUTEX(&setting);
    TRY(cuFuncSetAttribute(function->handle, attribute, value));
    pthread_mutex_lock(&mutex);
    function->attributes[attribute] = value;
    function->known_attributes |= 1U << attribute;
    function->set_attributes |= 1U << attribute;
    function->occupancy_count = 0;
    pthread_mutex_unlock(&mutex);
    return cudaSuccess;
}

static cudaError_t set_cache_config(const void *kernel, int preference)
{
    struct function *function;
    TRY(find_function(kernel, &function));
    TRY(cuFuncSetCacheConfig(function->handle, preference));
    SCOPED_MUTEX(&mutex);
    function->occupancy_count = 0;
    return cudaSuccess;
}

static bool cached_occupancy(const struct function *function, struct occupancy *wanted)
{
    SCOPED_MUTEX(&mutex);
    for (size_t i = 0; i < function->occupancy_count && i < OCCUPANCY_ANSWERS; i++) {
        const struct occupancy *known = &function->occupancy[i];
        if (known->block_threads == wanted->block_threads &&
            known->shared_bytes == wanted->shared_bytes && known->flags == wanted->flags) {
            wanted->blocks = known->blocks;
            return true;
        }
    }
    return false;
}

static cudaError_t get_occupancy(int *blocks, const void *kernel, struct occupancy wanted)
{
    struct function *function;
    TRY(find_function(kernel, &function));
    REQUIRE(blocks, InvalidValue);
    if (!cached_occupancy(function, &wanted)) {
        TRY(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
            &wanted.blocks, function->handle, wanted.block_threads, wanted.shared_bytes,
            wanted.flags));
        SCOPED_MUTEX(&mutex);
        function->occupancy[function->occupancy_count++ % OCCUPANCY_ANSWERS] = wanted;
    }
    *blocks = wanted.blocks;
    return cudaSuccess;
}

static cudaError_t get_handle(CUfunction *handle, const void *kernel)
{
    struct function *function;
    TRY(find_function(kernel, &function));
    REQUIRE(handle, InvalidValue);
    *handle = function->handle;
    return cudaSuccess;
}

API(cudaFuncGetAttributes, (struct cudaFuncAttributes * attributes, const void *kernel),
    get_attributes(attributes, kernel))
API(cudaFuncSetAttribute, (const void *kernel, int attribute, int value),
    set_attribute(kernel, attribute, value))
API(cudaFuncSetCacheConfig, (const void *kernel, int preference),
    set_cache_config(kernel, preference))
API(cudaGetFuncBySymbol, (CUfunction * handle, const void *kernel), get_handle(handle, kernel))
API(cudaOccupancyMaxActiveBlocksPerMultiprocessor,
    (int *blocks, const void *kernel, int threads, size_t shared_bytes),
    get_occupancy(blocks, kernel, (struct occupancy){shared_bytes, threads, 0, 0}))
API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
    (int *blocks, const void *kernel, int threads, size_t shared_bytes, unsigned flags),
    get_occupancy(blocks, kernel, (struct occupancy){shared_bytes, threads, 0, flags}))
