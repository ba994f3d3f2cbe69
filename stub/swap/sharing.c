// Hooks for the calls that let another process or device reach memory, past the gate. Such a chunk
// becomes unswappable for the rest of its life.
#include "core/swappable.h"
#include "linear.h"
#include "log.h"
#include "mover.h"
#include "virtual.h"

static CUresult fix(struct chunk *chunk)
{
    if (chunk->is_fixed)
        return CUDA_SUCCESS;
    if (!unswappable_take(chunk->share, chunk->bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    chunk_fix(chunk);
    mover_report();
    return CUDA_SUCCESS;
}

// Replaces a stand-in with the driver's handle, which then stays valid.
static CUresult fix_handle(CUmemGenericAllocationHandle *handle)
{
    SCOPED_MUTEX(&chunks_lock);
    struct chunk *chunk = chunk_of_handle(*handle);
    if (!chunk)
        return CUDA_SUCCESS;
    *handle = chunk->handle;
    return fix(chunk);
}

static CUresult fix_range(CUdeviceptr pointer, size_t bytes)
{
    SCOPED_MUTEX(&chunks_lock);
    CUdeviceptr end = sat_add(pointer, bytes);
    for (const struct mapping *mapping;
         (mapping = first_mapping_in(pointer, sat_sub(end, pointer)));) {
        TRY(fix(mapping->chunk));
        pointer = mapping->address + mapping->bytes;
    }
    return CUDA_SUCCESS;
}

CUresult swap_cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr pointer)
{
    if (!linear_is_at(pointer))
        return CALL_CUDA(cuIpcGetMemHandle, handle, pointer);
    LOG_ONCE("a swappable tenant cannot share memory from cuMemAlloc between processes "
             "(cuIpcGetMemHandle); use guaranteed shares, or in PyTorch set "
             "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True");
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult swap_cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                           CUmemAllocationHandleType type, unsigned long long flags)
{
    TRY(fix_handle(&handle));
    return CALL_CUDA(cuMemExportToShareableHandle, shareable, handle, type, flags);
}

CUresult swap_cuMemGetHandleForAddressRange(void *handle, CUdeviceptr pointer, size_t bytes,
                                            CUmemRangeHandleType type, unsigned long long flags)
{
    TRY(fix_range(pointer, bytes));
    return CALL_CUDA(cuMemGetHandleForAddressRange, handle, pointer, bytes, type, flags);
}

CUresult swap_cuMulticastBindMem(CUmemGenericAllocationHandle multicast, size_t multicast_offset,
                                 CUmemGenericAllocationHandle memory, size_t offset, size_t bytes,
                                 unsigned long long flags)
{
    TRY(fix_handle(&memory));
    return CALL_CUDA(cuMulticastBindMem, multicast, multicast_offset, memory, offset, bytes, flags);
}

CUresult swap_cuMulticastBindMem_v2(CUmemGenericAllocationHandle multicast, CUdevice device,
                                    size_t multicast_offset, CUmemGenericAllocationHandle memory,
                                    size_t offset, size_t bytes, unsigned long long flags)
{
    TRY(fix_handle(&memory));
    return CALL_CUDA(cuMulticastBindMem_v2, multicast, device, multicast_offset, memory, offset,
                     bytes, flags);
}

CUresult swap_cuMulticastBindAddr(CUmemGenericAllocationHandle multicast, size_t multicast_offset,
                                  CUdeviceptr pointer, size_t bytes, unsigned long long flags)
{
    TRY(fix_range(pointer, bytes));
    return CALL_CUDA(cuMulticastBindAddr, multicast, multicast_offset, pointer, bytes, flags);
}

CUresult swap_cuMulticastBindAddr_v2(CUmemGenericAllocationHandle multicast, CUdevice device,
                                     size_t multicast_offset, CUdeviceptr pointer, size_t bytes,
                                     unsigned long long flags)
{
    TRY(fix_range(pointer, bytes));
    return CALL_CUDA(cuMulticastBindAddr_v2, multicast, device, multicast_offset, pointer, bytes,
                     flags);
}
