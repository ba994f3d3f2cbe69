#include "reservoirs.h"

#include <stdlib.h>

#include "admit.h"
#include "capture.h"
#include "core/overhead.h"
#include "core/tenant.h"

static struct reservoir *find(const struct share *share, CUmemoryPool pool)
{
    for (struct reservoir *r = share->reservoirs; r; r = r->next)
        if (!r->destroyed && r->pool == pool)
            return r;
    return NULL;
}

struct reservoir *reservoir_add(struct reservoir reservoir)
{
    struct reservoir *r = find(reservoir.share, reservoir.pool);
    if (!r && (r = malloc(sizeof *r))) {
        *r = reservoir;
        r->next = r->share->reservoirs;
        r->share->reservoirs = r;
    }
    return r;
}

struct reservoir *reservoir_of_graphs(const struct share *share)
{
    return find(share, NULL);
}

// Where the driver does not say, the charge stays as it is.
static uint64_t reserved(const struct reservoir *r)
{
    uint64_t bytes;
    CUresult result = r->pool ? CALL_CUDA(cuMemPoolGetAttribute, r->pool,
                                          CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes)
                              : CALL_CUDA(cuDeviceGetGraphMemAttribute, r->device,
                                          CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return result == CUDA_SUCCESS ? bytes : r->charged;
}

// What could be handed out without growing. A graph may reuse even what its last launch has in use.
static uint64_t spare(const struct reservoir *r)
{
    uint64_t used = 0;
    if (r->pool)
        CALL_CUDA(cuMemPoolGetAttribute, r->pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    return excess(r->charged, used);
}

static void lower_to(struct reservoir *r, uint64_t bytes)
{
    if (bytes < r->charged) {
        share_credit(r->share, r->charged - bytes, r->sight);
        r->charged = bytes;
    }
}

CUresult reservoir_expect(struct reservoir *r, uint64_t bytes)
{
    overhead_settle(r->share);
    // Reclaiming shrinks this reservoir too, so the growth is worked out afresh.
    for (bool reclaimed = false;; reclaimed = true) {
        uint64_t growth = excess(bytes, spare(r));
        if (share_charge(r->share, growth, r->sight)) {
            r->charged += growth;
            return CUDA_SUCCESS;
        }
        if (reclaimed)
            return refuse(r->share, bytes);
        reclaim(r->share);
    }
}

uint64_t reservoir_settle(struct reservoir *r)
{
    if (r->pool)
        r->share->any_spare = true; // it may have reserved more than was asked for
    for (bool reclaimed = false;; reclaimed = true) {
        uint64_t bytes = reserved(r), growth = excess(bytes, r->charged);
        if (!growth || share_charge(r->share, growth, r->sight)) {
            r->charged += growth;
            lower_to(r, bytes);
            return 0;
        }
        if (reclaimed) {
            reservoirs_catch_up(r->share); // it is held until the caller has given it back
            return growth;
        }
        r->pinned = !r->pool;
        reservoirs_trim(r->share);
        r->pinned = false;
    }
}

static void remove_if_finished(struct reservoir *r)
{
    if (!r->destroyed || r->allocations)
        return;
    lower_to(r, 0);
    struct reservoir **link = &r->share->reservoirs;
    while (*link != r)
        link = &(*link)->next;
    *link = r->next;
    free(r);
}

void reservoir_note_destroyed(struct reservoir *r)
{
    LOCK(&r->share->books);
    r->destroyed = true;
    remove_if_finished(r);
}

void reservoir_note_free(struct reservoir *r)
{
    LOCK(&r->share->books);
    r->share->any_spare = true;
    r->allocations--;
    if (!r->destroyed)
        lower_to(r, reserved(r)); // a free that is not async may release at once
    remove_if_finished(r);
}

static void follow(struct share *share)
{
    SCOPED_RELAXED_CAPTURE();
    bool more = false;
    for (struct reservoir *r = share->reservoirs; r; r = r->next) {
        if (r->pool && !r->destroyed) {
            lower_to(r, reserved(r));
            more |= spare(r) > 0;
        }
    }
    share->any_spare = more;
}

void reservoirs_follow(void)
{
    struct tenant *tenant = tenant_if_joined();
    for (unsigned i = 0; tenant && i < tenant->share_count; i++) {
        struct share *share = &tenant->shares[i];
        if (share->any_spare && try_lock(&share->books)) {
            follow(share);
            unlock_mutex(&share->books);
        }
    }
}

void reservoirs_trim(struct share *share)
{
    LOCK(&share->books);
    SCOPED_RELAXED_CAPTURE();
    for (struct reservoir *r = share->reservoirs; r; r = r->next) {
        if (r->destroyed || r->pinned)
            continue;
        if (r->pool)
            CALL_CUDA(cuMemPoolTrimTo, r->pool, 0);
        else
            CALL_CUDA(cuDeviceGraphMemTrim, r->device);
        lower_to(r, reserved(r));
    }
}

void reservoirs_catch_up(struct share *share)
{
    LOCK(&share->books);
    for (struct reservoir *r = share->reservoirs; r; r = r->next) {
        uint64_t bytes = r->destroyed ? r->charged : reserved(r);
        share_force(share, excess(bytes, r->charged), r->sight);
        lower_to(r, bytes);
        r->charged = bytes;
    }
}

void reservoirs_drain(struct share *share, CUstream stream)
{
    SCOPED_RELAXED_CAPTURE();
    CALL_CUDA(cuStreamSynchronize, stream);
    reservoirs_trim(share);
}
