// The simulated libraries' use of the driver.
#include "library.h"

#include <pthread.h>
#include <stdio.h>

#include "../product.h"

static CUresult find_kernel(const char *name, CUkernel *kernel)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static CUlibrary library;
    pthread_mutex_lock(&mutex);
    CUresult result = CUDA_SUCCESS;
    if (!library) {
        char ptx[100];
        snprintf(ptx, sizeof ptx, ".entry " PRODUCT_KERNEL "(.param .align 8 .b8 product[%zu])",
                 sizeof(struct product));
        result = cuLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0);
    }
    pthread_mutex_unlock(&mutex);
    return result ? result : cuLibraryGetKernel(kernel, library, name);
}

CUresult enter_context(void)
{
    CUcontext context;
    TRY(cuInit(0));
    TRY(cuCtxGetCurrent(&context));
    if (context)
        return CUDA_SUCCESS;
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    return cuCtxSetCurrent(context);
}

// The grid is large enough to occupy any GPU.
CUresult launch_kernel(const char *name, const void *parameter, CUstream stream)
{
    enum { BLOCKS = 256, THREADS = 128 };
    CUkernel kernel;
    TRY(enter_context());
    TRY(find_kernel(name, &kernel));
    return cuLaunchKernel((CUfunction)kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, stream,
                          (void *[]){(void *)parameter}, NULL);
}

static bool is_device_byte(CUdeviceptr address)
{
    unsigned type = 0;
    cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    return type == CU_MEMORYTYPE_DEVICE;
}

bool is_on_device(const void *address, uint64_t bytes, CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUdeviceptr first = (uintptr_t)address;
    if (!bytes || (is_device_byte(first) && is_device_byte(sat_add(first, bytes - 1))))
        return true;
    cuStreamIsCapturing(stream, &status);
    return address && status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}
