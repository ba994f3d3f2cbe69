// Allocating device memory and pinned memory, memory pools, and what is known of an address.
#include "abi/cuda_volumes.h"
#include "runtime.h"

#define DEVICE(pointer) ((CUdeviceptr)(pointer))
#define DEVICE_OUT(pointer) ((CUdeviceptr *)(pointer))

// The driver rejects an empty allocation, for which the runtime gives NULL.
#define ALLOCATE(pointer, bytes, call)                                                             \
    IN_CONTEXT((bytes) ? (cudaError_t)(call) : no_memory(pointer))

static cudaError_t no_memory(void **pointer)
{
    REQUIRE(pointer, InvalidValue);
    *pointer = NULL;
    return cudaSuccess;
}

enum { PITCH_ELEMENT_BYTES = 4 };

API(cudaMalloc, (void **pointer, size_t bytes),
    ALLOCATE(pointer, bytes, cuMemAlloc_v2(DEVICE_OUT(pointer), bytes)))
API(cudaMallocPitch, (void **pointer, size_t *pitch, size_t width, size_t height),
    ALLOCATE(pointer, width != 0 && height != 0,
             cuMemAllocPitch_v2(DEVICE_OUT(pointer), pitch, width, height, PITCH_ELEMENT_BYTES)))
API(cudaMallocManaged, (void **pointer, size_t bytes, unsigned flags),
    ALLOCATE(pointer, bytes, cuMemAllocManaged(DEVICE_OUT(pointer), bytes, flags)))
API(cudaFree, (void *pointer), IN_CONTEXT(pointer ? cuMemFree_v2(DEVICE(pointer)) : CUDA_SUCCESS))
API(cudaMemGetInfo, (size_t *free_bytes, size_t *total_bytes),
    IN_CONTEXT(cuMemGetInfo_v2(free_bytes, total_bytes)))

// ---- Pinned memory ----

API(cudaMallocHost, (void **pointer, size_t bytes),
    ALLOCATE(pointer, bytes, cuMemHostAlloc(pointer, bytes, 0)))
API(cudaHostAlloc, (void **pointer, size_t bytes, unsigned flags),
    ALLOCATE(pointer, bytes, cuMemHostAlloc(pointer, bytes, flags)))
API(cudaFreeHost, (void *pointer), IN_CONTEXT(pointer ? cuMemFreeHost(pointer) : CUDA_SUCCESS))
API(cudaHostRegister, (void *pointer, size_t bytes, unsigned flags),
    IN_CONTEXT(cuMemHostRegister_v2(pointer, bytes, flags)))
API(cudaHostUnregister, (void *pointer), IN_CONTEXT(cuMemHostUnregister(pointer)))
API(cudaHostGetFlags, (unsigned *flags, void *pointer),
    IN_CONTEXT(cuMemHostGetFlags(flags, pointer)))
API(cudaHostGetDevicePointer, (void **on_device, void *pointer, unsigned flags),
    IN_CONTEXT(cuMemHostGetDevicePointer_v2(DEVICE_OUT(on_device), pointer, flags)))

// ---- Stream-ordered memory ----

STREAM_API(cudaMallocAsync, _ptsz, (void **pointer, size_t bytes, CUstream stream),
           ALLOCATE(pointer, bytes,
                    cuMemAllocAsync(DEVICE_OUT(pointer), bytes, OR_DEFAULT(stream))))
STREAM_API(cudaMallocFromPoolAsync, _ptsz,
           (void **pointer, size_t bytes, CUmemoryPool pool, CUstream stream),
           ALLOCATE(pointer, bytes,
                    cuMemAllocFromPoolAsync(DEVICE_OUT(pointer), bytes, pool, OR_DEFAULT(stream))))
STREAM_API(cudaFreeAsync, _ptsz, (void *pointer, CUstream stream),
           IN_DESTRUCTOR(pointer ? cuMemFreeAsync(DEVICE(pointer), OR_DEFAULT(stream))
                                 : CUDA_SUCCESS))
API(cudaDeviceGetDefaultMemPool, (CUmemoryPool * pool, int device),
    INITIALIZED(cuDeviceGetDefaultMemPool(pool, device)))
API(cudaDeviceGetMemPool, (CUmemoryPool * pool, int device),
    INITIALIZED(cuDeviceGetMemPool(pool, device)))
API(cudaDeviceSetMemPool, (int device, CUmemoryPool pool),
    INITIALIZED(cuDeviceSetMemPool(device, pool)))
API(cudaMemPoolCreate, (CUmemoryPool * pool, const CUmemPoolProps *properties),
    IN_CONTEXT(cuMemPoolCreate(pool, properties)))
API(cudaMemPoolDestroy, (CUmemoryPool pool), IN_CONTEXT(cuMemPoolDestroy(pool)))
API(cudaMemPoolTrimTo, (CUmemoryPool pool, size_t bytes), IN_CONTEXT(cuMemPoolTrimTo(pool, bytes)))
API(cudaMemPoolGetAttribute, (CUmemoryPool pool, int attribute, void *value),
    IN_CONTEXT(cuMemPoolGetAttribute(pool, attribute, value)))
API(cudaMemPoolSetAttribute, (CUmemoryPool pool, int attribute, void *value),
    IN_CONTEXT(cuMemPoolSetAttribute(pool, attribute, value)))
API(cudaMemPoolSetAccess, (CUmemoryPool pool, const CUmemAccessDesc *list, size_t count),
    IN_CONTEXT(cuMemPoolSetAccess(pool, list, count)))

// ---- Addresses ----

// Memory that the driver does not know is no error, and has the type "unregistered".
static cudaError_t describe(struct cudaPointerAttributes *described, const void *pointer)
{
    unsigned type = 0;
    REQUIRE(described, InvalidValue);
    *described = (struct cudaPointerAttributes){.device = cudaInvalidDeviceId};
    TRY(cuPointerGetAttributes(1, (CUpointer_attribute[]){CU_POINTER_ATTRIBUTE_MEMORY_TYPE},
                               (void *[]){&type}, DEVICE(pointer)));
    if (!type) {
        described->hostPointer = (void *)pointer;
        return cudaSuccess;
    }
    unsigned is_managed = 0;
    TRY(cuPointerGetAttributes(
        3,
        (CUpointer_attribute[]){CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                CU_POINTER_ATTRIBUTE_IS_MANAGED},
        (void *[]){&described->device, &described->devicePointer, &is_managed}, DEVICE(pointer)));
    described->type = is_managed ? cudaMemoryTypeManaged : (int)type;
    if (described->type != cudaMemoryTypeDevice)
        described->hostPointer = (void *)pointer;
    return cudaSuccess;
}

API(cudaPointerGetAttributes, (struct cudaPointerAttributes * described, const void *pointer),
    INITIALIZED(describe(described, pointer)))

static cudaError_t describe_symbol(void **address, size_t *bytes, const void *symbol)
{
    struct variable variable;
    TRY(find_variable(symbol, &variable));
    REQUIRE(address && bytes, InvalidValue);
    *address = (void *)variable.address;
    *bytes = variable.bytes;
    return cudaSuccess;
}

API(cudaGetSymbolAddress, (void **address, const void *symbol),
    describe_symbol(address, &(size_t){0}, symbol))
API(cudaGetSymbolSize, (size_t *bytes, const void *symbol),
    describe_symbol(&(void *){NULL}, bytes, symbol))

EXPORT struct cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, int kind)
{
    return (struct cudaChannelFormatDesc){x, y, z, w, kind};
}
