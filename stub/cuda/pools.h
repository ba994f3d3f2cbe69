// A reservoir is memory that the driver reserves in bulk and hands out by itself: a pool's, or that
// of a device's graphs. It is charged by what the driver says is reserved, used or not.
#pragma once

#include "core/share.h"
#include "driver.h"

struct pool {
    struct share *share;
    enum nvml_visibility visibility;
    CUmemoryPool handle; // NULL for graphs
    CUdevice device;     // for graphs
    uint64_t charged;
    size_t allocations; // a pool's; one that is destroyed lasts until they have all been freed
    bool destroyed;
    bool
        no_trim; // a trim would take back what has been uploaded, for the launch to reserve unasked
    struct pool *next;
};

// For these the caller holds the share's books.

// Returns the share's reservoir of that pool, or of its graphs, which is added if it is new.
// Returns NULL if host memory is short.
struct pool *pool_add(struct pool initial);

// Returns the reservoir of a share's graphs, or NULL.
struct pool *graph_pool_of(const struct share *share);

// Charges the least by which a reservoir must grow to give `bytes`, before the driver is asked.
CUresult pool_precharge(struct pool *pool, uint64_t bytes);

// Makes the charge what is now reserved. Returns by how much it has grown if that does not fit, and
// then the caller must drain the share.
uint64_t pool_reconcile(struct pool *pool);

// These take the books themselves.

void pool_note_free(struct pool *pool);
void pool_note_destroyed(struct pool *pool);

// Credits what pools have released. It costs next to nothing while none has anything to release,
// and never waits for another thread.
void pools_credit_released(void);

// Makes every charge what is now reserved, whether that fits or not.
void pools_force_reconcile(struct share *share);

// Has the driver release what a share's reservoirs do not use.
void pools_trim(struct share *share);

// Gives back what the driver has reserved for work on a stream. The caller must not hold the books,
// since that work may wait for another thread.
void pools_drain(struct share *share, CUstream stream);
