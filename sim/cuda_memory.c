// Memory that belongs to a context: plain, pitched, managed and pinned.
#include <stdlib.h>

#include "cuda_blocks.h"

enum { PITCH_STEP = 512, MAX_HOST_FLAGS = 7, MAX_REGISTER_FLAGS = 15 };

CUresult memory_take(const struct device *device, uint64_t bytes, bool managed)
{
    if (!device)
        return CUDA_SUCCESS;
    UNLESS(device_answers(device), UNKNOWN);
    UNLESS(device_take(device, bytes, managed), OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

void memory_give(const struct device *device, uint64_t bytes, bool managed)
{
    if (device)
        device_give(device, bytes, managed);
}

static const struct device *device_charged(CUcontext context, enum block_kind kind)
{
    return kind == BLOCK_PLAIN || kind == BLOCK_MANAGED ? context->device : NULL;
}

// Plain memory of over 1 MiB takes whole pages.
static uint64_t footprint(enum block_kind kind, size_t bytes)
{
    bool paged = kind == BLOCK_PLAIN && bytes > MiB && bytes <= SIZE_MAX - GRANULE;
    return paged ? round_up(bytes, GRANULE) : bytes;
}

static CUresult allocate(enum block_kind kind, CUdeviceptr *pointer, size_t bytes, void *memory)
{
    CUcontext context;
    TRY(current_context(&context));
    ENTER();
    REQUIRE(pointer && bytes);
    TRY(check_safe());
    TRY(memory_take(device_charged(context, kind), footprint(kind, bytes), kind == BLOCK_MANAGED));
    struct block *block =
        kind == BLOCK_PLAIN ? device_block(kind, bytes) : host_block(kind, bytes, memory);
    if (!block) {
        memory_give(device_charged(context, kind), footprint(kind, bytes), kind == BLOCK_MANAGED);
        return memory ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_OUT_OF_MEMORY;
    }
    block->context = context;
    block->ordinal = context->ordinal;
    *pointer = block->address;
    return CUDA_SUCCESS;
}

static void free_block(struct block *block)
{
    memory_give(device_charged(block->context, block->kind),
                footprint(block->kind, block->store.bytes), block->kind == BLOCK_MANAGED);
    if (block->kind == BLOCK_OPENED)
        free(block->opened.handle);
    block_delete(block);
}

void free_memory_of(CUcontext context)
{
    each_block_of(context, free_block);
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    return allocate(BLOCK_PLAIN, pointer, bytes, NULL);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes)
{
    TRY(check_initialized());
    REQUIRE(pitch && (element_bytes == 4 || element_bytes == 8 || element_bytes == 16));
    size_t bytes;
    if (__builtin_mul_overflow(round_up(width, PITCH_STEP), height, &bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(allocate(BLOCK_PLAIN, pointer, bytes, NULL));
    *pitch = round_up(width, PITCH_STEP);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags)
{
    TRY(check_initialized());
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    return allocate(BLOCK_MANAGED, pointer, bytes, NULL);
}

CUresult free_pointer(CUdeviceptr pointer)
{
    struct block *block = block_around(pointer);
    REQUIRE(block && block->address == pointer);
    if (block->kind == BLOCK_PLAIN || block->kind == BLOCK_MANAGED)
        free_block(block);
    else if (block->kind == BLOCK_POOLED)
        pool_free(block);
    else if (block->kind == BLOCK_GRAPH && block->graph.live)
        graph_memory_set_live(block, false);
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    ENTER();
    if (!pointer)
        return CUDA_SUCCESS;
    TRY(check_safe());
    return free_pointer(pointer);
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total)
{
    CUcontext context;
    TRY(current_context(&context));
    if (total)
        *total = device_usable(context->device);
    if (free)
        *free = device_usable(context->device) - device_used(context->device);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
    CUdeviceptr address;
    TRY(check_initialized());
    REQUIRE(pointer && flags <= MAX_HOST_FLAGS);
    TRY(allocate(BLOCK_PINNED, &address, bytes, NULL));
    *pointer = (void *)(uintptr_t)address;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t bytes)
{
    return cuMemHostAlloc(pointer, bytes, 0);
}

CUresult cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags)
{
    CUdeviceptr address;
    TRY(check_initialized());
    REQUIRE(pointer && !is_device_address((uintptr_t)pointer) && flags <= MAX_REGISTER_FLAGS);
    return allocate(BLOCK_REGISTERED, &address, bytes, pointer);
}

static CUresult unpin(void *pointer, enum block_kind kind, CUresult unknown)
{
    ENTER();
    TRY(check_safe());
    struct block *block = block_at((uintptr_t)pointer, kind);
    if (!block)
        return unknown;
    free_block(block);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer)
{
    return unpin(pointer, BLOCK_PINNED, pointer ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
}

CUresult cuMemHostUnregister(void *pointer)
{
    return unpin(pointer, BLOCK_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}
