#include <stdatomic.h>
#include <stdlib.h>

#include "notebook.h"
#include "util.h"

// PyTorch's expandable segments are mapped in pieces of this size.
enum { SEGMENT_BYTES = 20 << 20, BUFFER_BYTES = 1 << 20 };

static _Thread_local uint64_t *buffer;

static uint64_t word_at(const struct block *block, size_t offset)
{
    return (block->seed + offset) * 0x2545f4914f6cdd1d +
           (offset % STRIDE ? 0 : block->cells * INCREMENT);
}

static CUresult open_buffer(void)
{
    if (!buffer)
        buffer = malloc(BUFFER_BYTES);
    return buffer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void block_close_buffer(void)
{
    free(buffer);
    buffer = NULL;
}

static CUresult map_segments(struct block *block, size_t bytes)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    TRY(cuCtxGetDevice(&properties.location.id));
    TRY(cuMemAddressReserve(&block->address, bytes, 0, 0, 0));
    for (size_t at = 0; at < bytes; at += SEGMENT_BYTES) {
        CUmemGenericAllocationHandle handle;
        size_t size = min_u64(bytes - at, SEGMENT_BYTES);
        TRY(cuMemCreate(&handle, size, &properties, 0));
        TRY(cuMemMap(block->address + at, size, 0, handle, 0));
        TRY(cuMemRelease(handle));
    }
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(block->address, bytes, &access, 1);
}

static CUresult fill(const struct block *block)
{
    TRY(open_buffer());
    for (size_t at = 0; at < block->bytes; at += BUFFER_BYTES) {
        for (size_t i = 0; i < BUFFER_BYTES / sizeof *buffer; i++)
            buffer[i] = word_at(block, at + i * sizeof *buffer);
        TRY(cuMemcpyHtoD_v2(block->address + at, buffer, BUFFER_BYTES));
    }
    return cuStreamSynchronize(NULL);
}

CUresult block_make(struct block *block, size_t bytes, bool is_mapped)
{
    static _Atomic uint64_t made;
    *block =
        (struct block){.bytes = bytes, .is_mapped = is_mapped, .seed = now_ns() + (++made << 48)};
    CUresult result =
        is_mapped ? map_segments(block, bytes) : cuMemAlloc_v2(&block->address, bytes);
    if (result == CUDA_SUCCESS)
        result = fill(block);
    if (result != CUDA_SUCCESS)
        block->address = 0;
    return result;
}

CUresult block_free(struct block *block)
{
    CUdeviceptr address = block->address;
    block->address = 0;
    if (!block->is_mapped || !address)
        return cuMemFree_v2(address);
    TRY(cuMemUnmap(address, block->bytes));
    return cuMemAddressFree(address, block->bytes);
}

CUresult block_check(const struct block *block, size_t offset, size_t bytes, uint64_t *wrong)
{
    TRY(open_buffer());
    for (size_t at = offset; at < offset + bytes; at += BUFFER_BYTES) {
        size_t size = min_u64(offset + bytes - at, BUFFER_BYTES);
        TRY(cuMemcpyDtoH_v2(buffer, block->address + at, size));
        for (size_t i = 0; i < size / sizeof *buffer; i++)
            *wrong += buffer[i] != word_at(block, at + i * sizeof *buffer);
    }
    return CUDA_SUCCESS;
}
