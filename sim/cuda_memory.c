// Device memory. Its addresses are not valid on the host, as on a real card, and host memory
// stands behind an allocation only once it is copied to or from.
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda_sim.h"

enum { ALIGNMENT = 512 };

struct block {
    CUdeviceptr address;
    size_t bytes;
    CUcontext context;
    char *contents;
    struct block *next, **link; // in `blocks`; `link` points at the pointer to this one
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;
static void *by_address;
static CUdeviceptr next_address = 1ULL << 56;

// Blocks that overlap are equal, so that one of a single byte finds the block around an address.
static int compare_blocks(const void *left, const void *right)
{
    const struct block *a = left, *b = right;
    if (a->address < b->address)
        return b->address - a->address < a->bytes ? 0 : -1;
    return a->address - b->address < b->bytes ? 0 : 1;
}

static struct block *block_around(CUdeviceptr address)
{
    struct block **found =
        tfind(&(struct block){.address = address, .bytes = 1}, &by_address, compare_blocks);
    return found ? *found : NULL;
}

static CUdeviceptr aligned(size_t bytes)
{
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static struct block *add_block(CUcontext context, size_t bytes)
{
    struct block *block = malloc(sizeof *block);
    if (!block)
        return NULL;
    *block = (struct block){next_address, bytes, context, NULL, blocks, &blocks};
    if (!tsearch(block, &by_address, compare_blocks)) {
        free(block);
        return NULL;
    }
    next_address += aligned(bytes);
    if (blocks)
        blocks->link = &block->next;
    return blocks = block;
}

static void free_block(struct block *block)
{
    tdelete(block, &by_address, compare_blocks);
    *block->link = block->next;
    if (block->next)
        block->next->link = block->link;
    // A real driver hands freed addresses out again at once, and callers must cope with that.
    if (block->address + aligned(block->bytes) == next_address)
        next_address = block->address;
    if (block->contents)
        munmap(block->contents, block->bytes);
    device_give(block->context->device, block->bytes);
    free(block);
}

void free_memory_of(CUcontext context)
{
    LOCK(&mutex);
    for (struct block *block = blocks, *next; block; block = next) {
        next = block->next;
        if (block->context == context)
            free_block(block);
    }
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(pointer && bytes);
    LOCK(&mutex);
    if (!device_take(context->device, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const struct block *block = add_block(context, bytes);
    if (!block) {
        device_give(context->device, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *pointer = block->address;
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
    TRY(check_initialized());
    if (!pointer)
        return CUDA_SUCCESS;
    LOCK(&mutex);
    struct block *block = block_around(pointer);
    REQUIRE(block && block->address == pointer);
    free_block(block);
    return CUDA_SUCCESS;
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

// Finds the host memory behind a range, which must lie within one allocation.
static CUresult contents_at(CUdeviceptr address, size_t bytes, char **contents)
{
    TRY(cuCtxSynchronize());
    LOCK(&mutex);
    struct block *block = block_around(address);
    REQUIRE(block && bytes <= block->bytes - (address - block->address));
    if (!block->contents) {
        void *mapped = mmap(NULL, block->bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapped == MAP_FAILED)
            return CUDA_ERROR_OUT_OF_MEMORY;
        block->contents = mapped;
    }
    *contents = block->contents + (address - block->address);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes)
{
    char *contents;
    TRY(contents_at(to, bytes, &contents));
    REQUIRE(from);
    memcpy(contents, from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes)
{
    char *contents;
    TRY(contents_at(from, bytes, &contents));
    REQUIRE(to);
    memcpy(to, contents, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t bytes)
{
    char *contents;
    TRY(contents_at(to, bytes, &contents));
    memset(contents, value, bytes);
    return CUDA_SUCCESS;
}
