// The simulated address space. As on a real GPU, device addresses are not valid on the host. Each
// power-of-two size class has its own region, so finding the block that contains an address takes
// constant time.
#include <search.h>
#include <stdlib.h>

#include "cuda_blocks.h"

enum { MIN_ORDER = 9, MAX_ORDER = 47, REGION_BITS = 50, SPACE_BITS = 56 };

static struct region {
    struct block **blocks, *free;
    size_t count, capacity;
} regions[MAX_ORDER + 1];

static void *host_blocks;

bool is_device_address(CUdeviceptr address)
{
    return address >> SPACE_BITS == 1;
}

static struct region *region_of(CUdeviceptr address)
{
    size_t order = (address >> REGION_BITS) % (1 << (SPACE_BITS - REGION_BITS));
    return order <= MAX_ORDER ? &regions[order] : &regions[0];
}

static struct block *extend(struct region *region)
{
    unsigned order = (unsigned)(region - regions);
    if (region->count == 1ULL << (REGION_BITS - order))
        return NULL;
    if (region->count == region->capacity) {
        struct block **grown =
            reallocarray(region->blocks, 2 * region->capacity + 64, sizeof *grown);
        if (!grown)
            return NULL;
        region->blocks = grown;
        region->capacity = 2 * region->capacity + 64;
    }
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        return NULL;
    block->address =
        1ULL << SPACE_BITS | (CUdeviceptr)order << REGION_BITS | region->count << order;
    region->blocks[region->count++] = block;
    return block;
}

// Freed addresses are reused at once, as in a real driver, so that callers are tested against that.
struct block *device_block(enum block_kind kind, size_t bytes)
{
    if (bytes > 1ULL << MAX_ORDER)
        return NULL;
    struct region *region =
        &regions[bytes <= 1 << MIN_ORDER ? MIN_ORDER : 64 - __builtin_clzll(bytes - 1)];
    struct block *block = region->free ? region->free : extend(region);
    if (!block)
        return NULL;
    region->free = block->next_free;
    *block = (struct block){.kind = kind, .address = block->address, .store.bytes = bytes};
    block->store.poisoned = is_strict() && kind != BLOCK_VARIABLE;
    return block;
}

// Overlapping blocks compare equal, so a one-byte key finds the block that contains an address.
static int compare_blocks(const void *left, const void *right)
{
    const struct block *a = left;
    const struct block *b = right;
    if (a->address < b->address)
        return b->address - a->address < a->store.bytes ? 0 : -1;
    return a->address - b->address < b->store.bytes ? 0 : 1;
}

struct block *host_block(enum block_kind kind, size_t bytes, void *memory)
{
    struct block *block = malloc(sizeof *block);
    struct block **found = NULL;
    if (!block)
        return NULL;
    *block = (struct block){.kind = kind, .store = {.contents = memory, .bytes = bytes}};
    if (store_open(&block->store) == CUDA_SUCCESS) {
        block->address = (uintptr_t)block->store.contents;
        found = tsearch(block, &host_blocks, compare_blocks);
    }
    if (found && *found == block)
        return block;
    if (!memory)
        store_close(&block->store);
    free(block);
    return NULL;
}

struct block *block_containing(CUdeviceptr address)
{
    if (!is_device_address(address)) {
        struct block **found = tfind(&(struct block){.address = address, .store.bytes = 1},
                                     &host_blocks, compare_blocks);
        return found ? *found : NULL;
    }
    const struct region *region = region_of(address);
    size_t index = address % (1ULL << REGION_BITS) >> (region - regions);
    struct block *block = index < region->count ? region->blocks[index] : NULL;
    return block && block->kind && address - block->address < block->store.bytes ? block : NULL;
}

struct block *block_at(CUdeviceptr address, enum block_kind kind)
{
    struct block *block = block_containing(address);
    return block && block->address == address && block->kind == kind ? block : NULL;
}

void block_delete(struct block *block)
{
    if (block->kind != BLOCK_REGISTERED)
        store_close(&block->store);
    if (!is_device_address(block->address)) {
        tdelete(block, &host_blocks, compare_blocks);
        free(block);
        return;
    }
    struct region *region = region_of(block->address);
    block->kind = BLOCK_NONE;
    block->next_free = region->free;
    region->free = block;
}

// These are globals because twalk passes no user argument. Blocks are gathered first, since the
// tree must not change during the walk.
static CUcontext sought;
static struct block *gathered;

static void gather(const void *node, VISIT order, int depth)
{
    (void)depth;
    struct block *block = *(struct block *const *)node;
    if ((order == postorder || order == leaf) && block->context == sought) {
        block->next_free = gathered;
        gathered = block;
    }
}

void each_block_of(CUcontext context, void (*visit)(struct block *))
{
    for (const struct region *region = regions; region <= &regions[MAX_ORDER]; region++) {
        for (size_t i = 0; i < region->count; i++)
            if (region->blocks[i]->kind && region->blocks[i]->context == context)
                visit(region->blocks[i]);
    }
    sought = context;
    twalk(host_blocks, gather);
    while (gathered) {
        struct block *block = gathered;
        gathered = block->next_free;
        visit(block);
    }
}
