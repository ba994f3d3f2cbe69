// A reservoir is memory that the driver reserves in bulk and hands out by itself: a pool's, or that
// of a device's graphs. It is charged by what the driver says is reserved, used or not.
//
// Callers hold mutexes.books while they have a pointer to one.
#pragma once

#include "driver.h"
#include "share.h"

struct reservoir {
    struct share *share; // NULL if it is not counted
    enum sight sight;
    CUmemoryPool pool; // NULL for graphs
    CUdevice device;   // for graphs
    uint64_t charged;
    size_t allocations; // a pool's; one that is destroyed lasts until they have all been freed
    bool destroyed;
    struct reservoir *next;
};

// Returns the reservoir of a pool, or with NULL of a device's graphs, if it is known.
struct reservoir *reservoir_find(CUmemoryPool pool, CUdevice device);

// Makes a reservoir known, unless it is. Returns NULL if host memory is short.
struct reservoir *reservoir_add(struct reservoir reservoir);

// Charges the least by which a reservoir must grow to give `bytes`, before the driver is asked.
CUresult reservoir_expect(struct reservoir *reservoir, uint64_t bytes);

// Makes the charge what is now reserved. If that does not fit, the caller must give it back.
CUresult reservoir_settle(struct reservoir *reservoir);

// The same for the graph memory of every device.
CUresult reservoirs_settle_graphs(void);

void reservoir_note_destroyed(struct reservoir *reservoir);

// These take the mutex themselves.

void reservoir_note_free(struct reservoir *reservoir);

// Credits what pools have released. It costs next to nothing while none has anything to release.
void reservoirs_follow(void);

// Makes every charge what is now reserved, whether that fits or not.
void reservoirs_catch_up(void);

// Has the driver release what a share's reservoirs do not use, or with NULL those of all shares.
void reservoirs_trim(const struct share *share);

// Gives back what was refused after the driver had reserved it for work on a stream. The caller
// must not hold the mutex, since that work may wait for another thread.
void reservoirs_drain(CUstream stream);
