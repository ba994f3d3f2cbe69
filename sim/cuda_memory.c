// Memory that belongs to a context: plain, pitched, managed and pinned.
#include <stdlib.h>

#include "cuda_blocks.h"

enum { PITCH_STEP = 512, MAX_HOST_FLAGS = 7, MAX_REGISTER_FLAGS = 15 };

// With strict memory, pinning runs at this rate, which is a published figure.
enum { PINNED_BYTES_PER_MICROSECOND = 2800 };

CUresult memory_allocate(const struct device *device, uint64_t bytes, bool managed)
{
    if (!device)
        return CUDA_SUCCESS;
    CHECK_OR_FAIL(device_responds(device), UNKNOWN);
    CHECK_OR_FAIL(device_allocate(device, bytes, managed), OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

void memory_free(const struct device *device, uint64_t bytes, bool managed)
{
    if (device)
        device_free(device, bytes, managed);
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
    CHECK_ARGUMENT(pointer && bytes);
    TRY(check_safe());
    effects_catch_up();
    TRY(memory_allocate(device_charged(context, kind), footprint(kind, bytes),
                        kind == BLOCK_MANAGED));
    struct block *block =
        kind == BLOCK_PLAIN ? device_block(kind, bytes) : host_block(kind, bytes, memory);
    if (!block) {
        memory_free(device_charged(context, kind), footprint(kind, bytes), kind == BLOCK_MANAGED);
        return memory ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_OUT_OF_MEMORY;
    }
    block->context = context;
    block->ordinal = context->ordinal;
    *pointer = block->address;
    return CUDA_SUCCESS;
}

static void uncharge(const struct block *block)
{
    memory_free(device_charged(block->context, block->kind),
                footprint(block->kind, block->store.bytes), block->kind == BLOCK_MANAGED);
}

static void free_block(struct block *block)
{
    if (block->freed) // the stream that frees it deletes it
        return;
    uncharge(block);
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
    CHECK_ARGUMENT(pitch && (element_bytes == 4 || element_bytes == 8 || element_bytes == 16));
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
    CHECK_ARGUMENT(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    return allocate(BLOCK_MANAGED, pointer, bytes, NULL);
}

CUresult begin_free(CUdeviceptr pointer, struct work *work)
{
    struct block *block = block_containing(pointer);
    CHECK_ARGUMENT(block && block->address == pointer && !block->freed);
    if (block->kind == BLOCK_PLAIN || block->kind == BLOCK_MANAGED) {
        uncharge(block);
    } else if (block->kind == BLOCK_POOLED) {
        pool_free(block);
    } else {
        CHECK_ARGUMENT(block->kind == BLOCK_GRAPH && block->graph.live);
        block->graph.references++;
        graph_memory_set_live(block, false);
    }
    block->freed = block->kind != BLOCK_GRAPH;
    *work = (struct work){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .block = block};
    return CUDA_SUCCESS;
}

void complete_memory_work(const struct work *work)
{
    struct block *block = work->block;
    if (block->kind != BLOCK_GRAPH) {
        block_delete(block);
        return;
    }
    store_close(&block->store);
    block->graph.backed = work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    graph_memory_forget(block);
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    TRY(wait_before_freeing(pointer));
    ENTER();
    if (!pointer)
        return CUDA_SUCCESS;
    TRY(check_safe());
    effects_catch_up();
    struct work work;
    TRY(begin_free(pointer, &work));
    complete_memory_work(&work);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total)
{
    CUcontext context;
    TRY(current_context(&context));
    uint64_t usable = device_usable(context->device);
    uint64_t left = usable - device_used(context->device);
    show_cgroup_limit(context->device, &usable, &left);
    if (total)
        *total = usable;
    if (free)
        *free = left;
    return CUDA_SUCCESS;
}

// With strict memory, pinning gives a range its pages, and takes time.
static void pin(void *memory, size_t bytes)
{
    TAKES_NS(bytes / PINNED_BYTES_PER_MICROSECOND * 1000);
    if (is_strict())
        prefault(memory, bytes);
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
    CUdeviceptr address;
    TRY(check_initialized());
    CHECK_ARGUMENT(pointer && flags <= MAX_HOST_FLAGS);
    TRY(allocate(BLOCK_PINNED, &address, bytes, NULL));
    *pointer = (void *)(uintptr_t)address;
    pin(*pointer, bytes);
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
    CHECK_ARGUMENT(pointer && !is_device_address((uintptr_t)pointer) &&
                   flags <= MAX_REGISTER_FLAGS);
    CUcontext context;
    TRY(current_context(&context));
    CHECK_OR_FAIL(!memory_faults_of(context->device)->refuse_pinning, OUT_OF_MEMORY);
    TRY(allocate(BLOCK_REGISTERED, &address, bytes, pointer));
    pin(pointer, bytes);
    return CUDA_SUCCESS;
}

static CUresult unpin(void *pointer, enum block_kind kind, CUresult unknown)
{
    TRY(wait_before_freeing((uintptr_t)pointer));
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
