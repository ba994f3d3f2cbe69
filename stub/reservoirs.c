#include "reservoirs.h"

#include <stdlib.h>

#include "admit.h"
#include "capture.h"
#include "overhead.h"

static struct reservoir *reservoirs;
static atomic_bool any_spare; // some pool may hold memory that it does not use
// A trim would take back what has been uploaded, only for the launch to reserve it again unasked.
static bool just_uploaded;

struct reservoir *reservoir_find(CUmemoryPool pool, CUdevice device)
{
    for (struct reservoir *r = reservoirs; r; r = r->next)
        if (!r->destroyed && r->pool == pool && (pool || r->device == device))
            return r;
    return NULL;
}

struct reservoir *reservoir_add(struct reservoir reservoir)
{
    struct reservoir *r = reservoir_find(reservoir.pool, reservoir.device);
    if (!r && (r = malloc(sizeof *r))) {
        *r = reservoir;
        r->next = reservoirs;
        reservoirs = r;
    }
    return r;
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
    if (r->share && bytes < r->charged) {
        share_credit(r->share, r->charged - bytes, r->sight);
        r->charged = bytes;
    }
}

CUresult reservoir_expect(struct reservoir *r, uint64_t bytes)
{
    if (!r->share)
        return CUDA_SUCCESS;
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

CUresult reservoir_settle(struct reservoir *r)
{
    if (!r->share)
        return CUDA_SUCCESS;
    if (r->pool)
        any_spare = true; // it may have reserved more than was asked for
    for (bool reclaimed = false;; reclaimed = true) {
        uint64_t bytes = reserved(r), growth = excess(bytes, r->charged);
        if (!growth || share_charge(r->share, growth, r->sight)) {
            r->charged += growth;
            lower_to(r, bytes);
            return CUDA_SUCCESS;
        }
        if (reclaimed) {
            CUresult result = refuse(r->share, growth);
            reservoirs_catch_up(); // it is held until the caller has given it back
            return result;
        }
        reclaim(r->share);
    }
}

CUresult reservoirs_settle_graphs(void)
{
    CUresult result = CUDA_SUCCESS;
    just_uploaded = true;
    for (struct reservoir *r = reservoirs; r && result == CUDA_SUCCESS; r = r->next)
        if (!r->pool)
            result = reservoir_settle(r);
    just_uploaded = false;
    return result;
}

static void remove_if_finished(struct reservoir *r)
{
    if (!r->destroyed || r->allocations)
        return;
    lower_to(r, 0);
    struct reservoir **link = &reservoirs;
    while (*link != r)
        link = &(*link)->next;
    *link = r->next;
    free(r);
}

void reservoir_note_destroyed(struct reservoir *r)
{
    r->destroyed = true;
    remove_if_finished(r);
}

void reservoir_note_free(struct reservoir *r)
{
    LOCK(books);
    any_spare = true;
    r->allocations--;
    if (!r->destroyed)
        lower_to(r, reserved(r)); // a free that is not async may release at once
    remove_if_finished(r);
}

void reservoirs_follow(void)
{
    if (!any_spare)
        return;
    LOCK(books);
    RELAX_CAPTURE();
    bool more = false;
    for (struct reservoir *r = reservoirs; r; r = r->next) {
        if (r->share && r->pool && !r->destroyed) {
            lower_to(r, reserved(r));
            more |= spare(r) > 0;
        }
    }
    any_spare = more;
}

void reservoirs_trim(const struct share *share)
{
    LOCK(books);
    RELAX_CAPTURE();
    for (struct reservoir *r = reservoirs; r; r = r->next) {
        if (!r->share || r->destroyed || (share && r->share != share))
            continue;
        if (r->pool)
            CALL_CUDA(cuMemPoolTrimTo, r->pool, 0);
        else if (!just_uploaded)
            CALL_CUDA(cuDeviceGraphMemTrim, r->device);
        lower_to(r, reserved(r));
    }
}

void reservoirs_catch_up(void)
{
    LOCK(books);
    for (struct reservoir *r = reservoirs; r; r = r->next) {
        if (!r->share || r->destroyed)
            continue;
        uint64_t bytes = reserved(r);
        share_force(r->share, excess(bytes, r->charged), r->sight);
        lower_to(r, bytes);
        r->charged = bytes;
    }
}

void reservoirs_drain(CUstream stream)
{
    RELAX_CAPTURE();
    CALL_CUDA(cuStreamSynchronize, stream);
    reservoirs_trim(NULL);
}
