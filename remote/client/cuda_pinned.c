// Pinned host memory. On the client it is ordinary memory, with a mirror on the worker that is
// really pinned.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda.h"

// The worker polls every pending delivery whenever it delivers, so their number is bounded.
enum { MAX_OUTSTANDING = 1024 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks; // in order of address
static size_t count, capacity;

// A forked child keeps the memory, but as pageable memory.
static void reset_after_fork(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    count = 0;
}

__attribute__((constructor)) static void prepare(void)
{
    pthread_atfork(NULL, NULL, reset_after_fork);
}

// A binary search for the first block that ends after an address.
static size_t position_of(uint64_t address)
{
    size_t low = 0;
    size_t high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (blocks[middle].address + blocks[middle].bytes <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct block *find_by_id(handle id)
{
    for (size_t i = 0; i < count; i++)
        if (blocks[i].id == id)
            return &blocks[i];
    return NULL;
}

static bool block_at_or_after(uint64_t address, struct block *block)
{
    SCOPED_MUTEX(&mutex);
    size_t i = position_of(address);
    if (i < count)
        *block = blocks[i];
    return i < count;
}

bool block_containing(uint64_t address, struct block *block)
{
    return block_at_or_after(address, block) && block->address <= address;
}

static bool block_of_region(const struct region *region, struct block *block)
{
    SCOPED_MUTEX(&mutex);
    const struct block *found = find_by_id(region->place.pinned);
    if (found)
        *block = *found;
    return found && region_fits(region, found->bytes);
}

bool block_locate(struct region *region)
{
    struct block block;
    if (!block_of_region(region, &block))
        return false;
    region->place.address += block.address;
    return true;
}

static int insert(struct block block)
{
    SCOPED_MUTEX(&mutex);
    size_t i = position_of(block.address);
    CHECK_OR_FAIL(i == count || blocks[i].address >= block.address + block.bytes,
                  HOST_MEMORY_ALREADY_REGISTERED);
    if (count == capacity) {
        struct block *grown = realloc(blocks, (2 * capacity + 16) * sizeof *grown);
        CHECK_OR_FAIL(grown, OUT_OF_MEMORY);
        blocks = grown;
        capacity = 2 * capacity + 16;
    }
    memmove(&blocks[i + 1], &blocks[i], (count - i) * sizeof block);
    count++;
    blocks[i] = block;
    return CUDA_SUCCESS;
}

static void remove_block(handle id)
{
    SCOPED_MUTEX(&mutex);
    struct block *block = find_by_id(id);
    if (!block)
        return;
    if (block->allocated)
        munmap((void *)block->address, block->bytes);
    count--;
    memmove(block, block + 1, (size_t)(&blocks[count] - block) * sizeof *block);
}

void blocks_drop_stale(void)
{
    for (struct block block = {0}; block_at_or_after(block.address + block.bytes, &block);)
        if (ask_settle(block.id) == CUDA_ERROR_INVALID_HANDLE)
            remove_block(block.id);
}

int block_settle(const struct block *block, uint64_t offset, uint64_t bytes)
{
    struct session *session;
    TRY(session_get(&session));
    if (block->last_due <= session->settled || offset >= block->due_to ||
        sat_add(offset, bytes) <= block->due_from)
        return CUDA_SUCCESS;
    TRY(ask_settle(block->id));
    SCOPED_MUTEX(&mutex);
    struct block *current = find_by_id(block->id);
    if (current && current->last_due == block->last_due)
        current->last_due = 0;
    return CUDA_SUCCESS;
}

int block_stage(CUstream stream, const struct region *region)
{
    struct block block;
    CHECK_ARGUMENT(block_of_region(region, &block));
    host_functions_await();
    TRY(block_settle(&block, region->place.address, span(region)));
    struct bulk source = {*region};
    source.rows.place.address += block.address;
    return ask_stage(stream, region, &source);
}

static void note_due(const struct session *session, const struct region *region, uint64_t number)
{
    SCOPED_MUTEX(&mutex);
    struct block *block = find_by_id(region->place.pinned);
    if (!block)
        return;
    uint64_t from = region->place.address;
    uint64_t to = from + span(region);
    bool has_pending = block->last_due > session->settled;
    block->due_from = has_pending ? min_u64(block->due_from, from) : from;
    block->due_to = has_pending ? max_u64(block->due_to, to) : to;
    block->last_due = max_u64(block->last_due, number);
}

int block_expect(CUstream stream, const struct region *region)
{
    struct session *session;
    TRY(session_get(&session));
    uint64_t number = ++session->expected;
    TRY(ask_expect(stream, region));
    note_due(session, region, number);
    bool too_many = number % MAX_OUTSTANDING == 0 && number - session->settled >= MAX_OUTSTANDING;
    return too_many ? ask_settle(0) : CUDA_SUCCESS;
}

static int pin(void *memory, size_t bytes, unsigned flags, bool allocated)
{
    struct block block = {
        .address = (uintptr_t)memory, .bytes = bytes, .flags = flags, .allocated = allocated};
    TRY(cuCtxGetCurrent(&block.context));
    int result = ask_pin(&block.id, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        LOG_ONCE("cannot pin %zu more bytes, because the worker keeps a copy of pinned memory; pin "
                 "less, or raise its --host-memory",
                 bytes);
    TRY(result);
    result = insert(block);
    if (result)
        ask_unpin(block.id);
    return result;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
    if (flags & CU_MEMHOSTALLOC_DEVICEMAP)
        return UNSUPPORTED("cuMemHostAlloc of device-mapped memory");
    CHECK_ARGUMENT(pointer && bytes &&
                   !(flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_WRITECOMBINED)));
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_OR_FAIL(memory != MAP_FAILED, OUT_OF_MEMORY);
    madvise(memory, bytes, MADV_HUGEPAGE);
    int result = pin(memory, bytes, flags, true);
    if (result)
        munmap(memory, bytes);
    else
        *pointer = memory;
    return result;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t bytes)
{
    return cuMemHostAlloc(pointer, bytes, 0);
}

CUresult cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags)
{
    if (flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_READ_ONLY))
        return UNSUPPORTED("cuMemHostRegister of device-mapped memory");
    CHECK_ARGUMENT(pointer && bytes && sat_add((uintptr_t)pointer, bytes) < UINT64_MAX);
    return pin(pointer, bytes, flags, false);
}

EXPORT_ALIAS(cuMemHostRegister, cuMemHostRegister_v2);

static int unpin(void *pointer, bool allocated, int unknown)
{
    struct block block;
    if (!block_containing((uintptr_t)pointer, &block) || block.address != (uintptr_t)pointer ||
        block.allocated != allocated)
        return unknown;
    TRY(ask_unpin(block.id));
    remove_block(block.id);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer)
{
    return unpin(pointer, true, pointer ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
}

CUresult cuMemHostUnregister(void *pointer)
{
    return unpin(pointer, false, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemHostGetFlags(unsigned *flags, void *pointer)
{
    struct block block;
    CHECK_ARGUMENT(flags && block_containing((uintptr_t)pointer, &block));
    *flags = block.flags;
    return CUDA_SUCCESS;
}
