// Keeps each pool's charge equal to what the driver has reserved for it.
#include "pools.h"

#include <stdlib.h>

#include "admit.h"
#include "capture.h"
#include "core/overhead.h"
#include "core/tenant.h"

static struct pool *find(const struct share *share, CUmemoryPool handle)
{
    for (struct pool *pool = share->pools; pool; pool = pool->next)
        if (!pool->destroyed && pool->handle == handle)
            return pool;
    return NULL;
}

struct pool *pool_add(struct pool initial)
{
    struct pool *pool = find(initial.share, initial.handle);
    if (pool)
        return pool;
    pool = malloc(sizeof *pool);
    if (!pool)
        return NULL;
    *pool = initial;
    pool->next = pool->share->pools;
    pool->share->pools = pool;
    return pool;
}

struct pool *graph_pool_of(const struct share *share)
{
    return find(share, NULL);
}

// If the query fails this returns the current charge, which then stays as it is.
static uint64_t reserved_bytes(const struct pool *pool)
{
    uint64_t bytes;
    CUresult result = pool->handle ? CALL_CUDA(cuMemPoolGetAttribute, pool->handle,
                                               CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes)
                                   : CALL_CUDA(cuDeviceGetGraphMemAttribute, pool->device,
                                               CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return result == CUDA_SUCCESS ? bytes : pool->charged;
}

// Returns what the pool can supply without growing. A graph may reuse even the memory of its last
// launch.
static uint64_t spare_bytes(const struct pool *pool)
{
    uint64_t used = 0;
    if (pool->handle)
        CALL_CUDA(cuMemPoolGetAttribute, pool->handle, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    return sat_sub(pool->charged, used);
}

static void lower_charge_to(struct pool *pool, uint64_t bytes)
{
    if (bytes < pool->charged) {
        share_credit(pool->share, pool->charged - bytes, pool->visibility);
        pool->charged = bytes;
    }
}

CUresult pool_precharge(struct pool *pool, uint64_t bytes)
{
    overhead_refresh(pool->share);
    // Reclaiming shrinks this pool too, so the growth is recomputed for the retry.
    for (bool reclaimed = false;; reclaimed = true) {
        uint64_t growth = sat_sub(bytes, spare_bytes(pool));
        if (share_charge(pool->share, growth, pool->visibility)) {
            pool->charged += growth;
            return CUDA_SUCCESS;
        }
        if (reclaimed)
            return report_out_of_memory(pool->share, bytes);
        reclaim(pool->share);
    }
}

uint64_t pool_reconcile(struct pool *pool)
{
    if (pool->handle)
        pool->share->pools_have_spare = true; // it may have reserved more than was asked for
    for (bool reclaimed = false;; reclaimed = true) {
        uint64_t bytes = reserved_bytes(pool);
        uint64_t growth = sat_sub(bytes, pool->charged);
        if (!growth || share_charge(pool->share, growth, pool->visibility)) {
            pool->charged += growth;
            lower_charge_to(pool, bytes);
            return 0;
        }
        if (reclaimed) {
            pools_force_reconcile(pool->share); // the process holds it until the caller drains
            return growth;
        }
        pool->no_trim = !pool->handle;
        pools_trim(pool->share);
        pool->no_trim = false;
    }
}

static void remove_if_finished(struct pool *pool)
{
    if (!pool->destroyed || pool->allocations)
        return;
    lower_charge_to(pool, 0);
    struct pool **link = &pool->share->pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    free(pool);
}

void pool_note_destroyed(struct pool *pool)
{
    SCOPED_MUTEX(&pool->share->accounting_lock);
    pool->destroyed = true;
    remove_if_finished(pool);
}

void pool_note_free(struct pool *pool)
{
    SCOPED_MUTEX(&pool->share->accounting_lock);
    pool->share->pools_have_spare = true;
    pool->allocations--;
    if (!pool->destroyed)
        lower_charge_to(pool, reserved_bytes(pool)); // a free that is not async may release at once
    remove_if_finished(pool);
}

static void credit_released(struct share *share)
{
    SCOPED_RELAXED_CAPTURE();
    bool more = false;
    for (struct pool *pool = share->pools; pool; pool = pool->next) {
        if (pool->handle && !pool->destroyed) {
            lower_charge_to(pool, reserved_bytes(pool));
            more |= spare_bytes(pool) > 0;
        }
    }
    share->pools_have_spare = more;
}

void pools_credit_released(void)
{
    struct tenant *tenant = tenant_if_joined();
    for (unsigned i = 0; tenant && i < tenant->share_count; i++) {
        struct share *share = &tenant->shares[i];
        if (share->pools_have_spare && try_lock(&share->accounting_lock)) {
            credit_released(share);
            unlock_mutex(&share->accounting_lock);
        }
    }
}

void pools_trim(struct share *share)
{
    SCOPED_MUTEX(&share->accounting_lock);
    SCOPED_RELAXED_CAPTURE();
    for (struct pool *pool = share->pools; pool; pool = pool->next) {
        if (pool->destroyed || pool->no_trim)
            continue;
        if (pool->handle)
            CALL_CUDA(cuMemPoolTrimTo, pool->handle, 0);
        else
            CALL_CUDA(cuDeviceGraphMemTrim, pool->device);
        lower_charge_to(pool, reserved_bytes(pool));
    }
}

void pools_force_reconcile(struct share *share)
{
    SCOPED_MUTEX(&share->accounting_lock);
    for (struct pool *pool = share->pools; pool; pool = pool->next) {
        uint64_t bytes = pool->destroyed ? pool->charged : reserved_bytes(pool);
        share_force_charge(share, sat_sub(bytes, pool->charged), pool->visibility);
        lower_charge_to(pool, bytes);
        pool->charged = bytes;
    }
}

void pools_drain(struct share *share, CUstream stream)
{
    SCOPED_RELAXED_CAPTURE();
    CALL_CUDA(cuStreamSynchronize, stream);
    pools_trim(share);
}
