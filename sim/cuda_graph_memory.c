// The memory that a device keeps for all the graphs of a process. It grows in steps when one is
// uploaded or launched, and shrinks only when it is trimmed.
#include "cuda_blocks.h"

static struct account {
    uint64_t used, reserved, used_high, reserved_high;
} accounts[MAX_DEVICES]; // by ordinal

static uint64_t size_on(const struct work *work, CUdevice ordinal)
{
    bool here =
        is_memory_work(work) && work->block->graph.device && work->block->ordinal == ordinal;
    return here ? work->block->store.bytes : 0;
}

static uint64_t peak_on(const struct work *works, size_t count, CUdevice ordinal)
{
    uint64_t used = accounts[ordinal].used;
    uint64_t peak = 0;
    for (const struct work *work = works; work < works + count; work++)
        if (work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && work->block->graph.live)
            used -= size_on(work, ordinal);
    for (const struct work *work = works; work < works + count; work++) {
        if (work->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            used += size_on(work, ordinal);
        else
            used -= size_on(work, ordinal) < used ? size_on(work, ordinal) : used;
        peak = used > peak ? used : peak;
    }
    return peak;
}

CUresult graph_memory_reserve(const struct work *works, size_t count)
{
    const struct device *device;
    for (CUdevice ordinal = 0; device_at(ordinal, &device) == CUDA_SUCCESS; ordinal++) {
        struct account *account = &accounts[ordinal];
        uint64_t needed = round_up(peak_on(works, count, ordinal), RESERVE_STEP);
        if (needed <= account->reserved)
            continue;
        TRY(memory_allocate(device, needed - account->reserved, false));
        account->reserved = needed;
        if (needed > account->reserved_high)
            account->reserved_high = needed;
    }
    return CUDA_SUCCESS;
}

void graph_memory_set_live(struct block *block, bool live)
{
    struct account *account = &accounts[block->ordinal];
    if (block->graph.device && block->graph.live != live)
        account->used += live ? block->store.bytes : -block->store.bytes;
    if (account->used > account->used_high)
        account->used_high = account->used;
    block->graph.live = live;
    if (!live && !is_strict())
        store_close(&block->store);
    if (!live && !block->graph.references)
        block_delete(block);
}

// An allocation that was not freed outlives its graph.
void graph_memory_forget(struct block *block)
{
    block->graph.references--;
    if (block->graph.references == 0 && !block->graph.live)
        block_delete(block);
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal)
{
    ENTER();
    const struct device *device;
    TRY(device_at(ordinal, &device));
    TRY(check_safe());
    struct account *account = &accounts[ordinal];
    uint64_t left = round_up(account->used, RESERVE_STEP);
    memory_free(device, account->reserved - left, false);
    account->reserved = left;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void *value)
{
    ENTER();
    const struct device *device;
    TRY(device_at(ordinal, &device));
    CHECK_ARGUMENT(value && (unsigned)attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    const struct account *account = &accounts[ordinal];
    const uint64_t values[] = {
        [CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT] = account->used,
        [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH] = account->used_high,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] = account->reserved,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH] = account->reserved_high,
    };
    *(uint64_t *)value = values[attribute];
    return CUDA_SUCCESS;
}
