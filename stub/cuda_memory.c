// The hooks that hold CUDA's memory to the share, and the queries that show it.
#include "allocations.h"
#include "cuda_devices.h"
#include "driver.h"

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    struct share *share;
    CUresult result = share_of_context(&share);
    if (result != CUDA_SUCCESS)
        return result;
    if (!share_charge(share, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;

    result = CALL_CUDA(cuMemAlloc_v2, pointer, bytes);
    if (result == CUDA_SUCCESS && *pointer) {
        // An address that is handed out again was freed by a call that we do not see.
        struct allocation stale;
        if (allocations_take(*pointer, &stale))
            share_credit(stale.share, stale.bytes);
        if (allocations_add((struct allocation){*pointer, bytes, share}))
            return CUDA_SUCCESS;
        CALL_CUDA(cuMemFree_v2, *pointer);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    share_credit(share, bytes);
    return result;
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    // The record goes first: once the driver has the address back, another thread may be given it.
    struct allocation allocation;
    bool known = allocations_take(pointer, &allocation);
    CUresult result = CALL_CUDA(cuMemFree_v2, pointer);
    if (known && result == CUDA_SUCCESS)
        share_credit(allocation.share, allocation.bytes);
    else if (known)
        allocations_add(allocation);
    return result;
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total)
{
    struct share *share;
    CUresult result = CALL_CUDA(cuMemGetInfo_v2, free, total);
    if (result != CUDA_SUCCESS || (result = share_of_context(&share)) != CUDA_SUCCESS)
        return result;
    struct balance balance = share_balance(share);
    if (total)
        *total = min_u64(*total, balance.limit);
    if (free)
        *free = min_u64(*free, excess(balance.limit, balance.used));
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    struct share *share;
    CUresult result = CALL_CUDA(cuDeviceTotalMem_v2, bytes, device);
    if (result != CUDA_SUCCESS || (result = share_of_device(device, &share)) != CUDA_SUCCESS)
        return result;
    *bytes = min_u64(*bytes, share_balance(share).limit);
    return CUDA_SUCCESS;
}
