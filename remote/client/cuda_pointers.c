// Pointer attributes. They are answered locally for host memory, and by the worker for device
// memory.
#include <string.h>
#include <sys/mman.h>

#include "cuda.h"

enum { MAX_KNOWN_ALLOCATIONS = 256 };

// Allocations that the worker has confirmed since the last free. Triton asks for the device address
// of every tensor at every launch, and that must not cost a round trip.
static struct {
    uint64_t start, bytes;
} known[MAX_KNOWN_ALLOCATIONS];
static size_t known_count;
static uint64_t frees;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void reset_after_fork(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    known_count = 0;
}

__attribute__((constructor)) static void prepare(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

void allocations_forget(void)
{
    SCOPED_MUTEX(&mutex);
    known_count = 0;
    frees++;
}

static bool is_known(uint64_t address, uint64_t *frees_so_far)
{
    SCOPED_MUTEX(&mutex);
    *frees_so_far = frees;
    for (size_t i = 0; i < min_u64(known_count, MAX_KNOWN_ALLOCATIONS); i++)
        if (address - known[i].start < known[i].bytes)
            return true;
    return false;
}

// With unified addressing, device memory's address on the device is the address itself.
static int device_address(uint64_t *value, uint64_t address)
{
    uint64_t frees_before;
    CUdeviceptr start;
    size_t bytes;
    *value = address;
    if (is_known(address, &frees_before))
        return CUDA_SUCCESS;
    TRY(ask_describe_pointer(value, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address));
    if (*value != address || ask_cuMemGetAddressRange_v2(&start, &bytes, address))
        return CUDA_SUCCESS;
    SCOPED_MUTEX(&mutex);
    if (frees == frees_before) {
        known[known_count % MAX_KNOWN_ALLOCATIONS].start = start;
        known[known_count++ % MAX_KNOWN_ALLOCATIONS].bytes = bytes;
    }
    return CUDA_SUCCESS;
}

bool is_host_address(uint64_t address)
{
    // Check the top byte first, because Linux on arm64 ignores it.
    uint64_t page = address & -(uint64_t)getpagesize();
    return page >> 56 == 0 && mincore((void *)page, 1, &(unsigned char){0}) == 0;
}

static int describe_pinned(uint64_t *value, int attribute, uint64_t address,
                           const struct block *block)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *value = (uintptr_t)block->context;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *value = CU_MEMORYTYPE_HOST;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *value = address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *value = block->id;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *value = block->address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *value = block->bytes;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return cuCtxGetDevice((CUdevice *)value);
    default:
        return attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ? CUDA_ERROR_INVALID_VALUE
                                                                : CUDA_SUCCESS;
    }
}

static int describe(uint64_t *value, int attribute, uint64_t address)
{
    struct block block;
    if (block_containing(address, &block))
        return describe_pinned(value, attribute, address, &block);
    CHECK_ARGUMENT(!is_host_address(address));
    return attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER
               ? device_address(value, address)
               : ask_describe_pointer(value, attribute, address);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    uint64_t wide = 0;
    CHECK_ARGUMENT(value);
    if (!pointer_attribute_bytes((int)attribute))
        return UNSUPPORTED("cuPointerGetAttribute with this attribute");
    TRY(describe(&wide, (int)attribute, pointer));
    memcpy(value, &wide, pointer_attribute_bytes((int)attribute));
    return CUDA_SUCCESS;
}

// Unlike cuPointerGetAttribute, this returns zeros for attributes that the address does not have.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr pointer)
{
    CHECK_ARGUMENT(count && attributes && values);
    for (unsigned i = 0; i < count; i++) {
        CHECK_ARGUMENT(values[i]);
        CUresult result = cuPointerGetAttribute(values[i], attributes[i], pointer);
        if (result == CUDA_ERROR_INVALID_VALUE)
            memset(values[i], 0, pointer_attribute_bytes((int)attributes[i]));
        else
            TRY(result);
    }
    return CUDA_SUCCESS;
}
