// Accounting for memory that the driver reserves in bulk and suballocates: a CUDA memory pool, or a
// device's graph memory. A pool is charged for what the driver reports as reserved, whether or not
// that is in use.
#pragma once

#include "core/share.h"
#include "driver.h"

struct pool {
    struct share *share;
    enum nvml_visibility visibility;
    CUmemoryPool handle; // NULL for graph memory
    CUdevice device;     // only for graph memory
    uint64_t charged;
    size_t allocations; // a destroyed pool lasts until these have all been freed
    bool destroyed;
    bool
        // A trim would undo an upload, and the launch would then reserve the memory again without
        // admission.
        no_trim;
    struct pool *next;
};

// The functions below require the share's accounting lock.

// Returns the share's pool with that handle, adding it if it is new, or NULL if host memory runs
// out.
struct pool *pool_add(struct pool initial);

// Returns the pool of a share's graph memory, or NULL.
struct pool *graph_pool_of(const struct share *share);

// Before a driver call, charges the least by which the pool must grow to supply `bytes`.
CUresult pool_precharge(struct pool *pool, uint64_t bytes);

// After a driver call, sets the charge to what is now reserved. Returns zero, or the growth if that
// exceeds the share; the caller must then call pools_drain.
uint64_t pool_reconcile(struct pool *pool);

// The functions below take the accounting lock themselves.

void pool_note_free(struct pool *pool);
void pool_note_destroyed(struct pool *pool);

// Credits memory that the driver has released from pools. It is nearly free while no pool has spare
// memory, and never blocks.
void pools_credit_released(void);

// Sets every pool's charge to what is now reserved, even if that exceeds the share.
void pools_force_reconcile(struct share *share);

// Makes the driver release the unused memory of a share's pools.
void pools_trim(struct share *share);

// Waits for a stream's work, and then trims the pools. The caller must not hold the accounting
// lock, since that work may wait for another thread.
void pools_drain(struct share *share, CUstream stream);
