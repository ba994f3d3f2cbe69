// Swappable memory from cuMemAlloc and cuMemAllocPitch: a range of addresses that chunks back.
#pragma once

#include "chunks.h"

struct linear {
    CUdeviceptr address;
    size_t bytes;    // as the application asked for it
    size_t reserved; // the size of the range
    CUcontext context;
    CUdevice device;
    enum {
        LINEAR_LIVE,
        LINEAR_FREEING, // one thread is waiting for its work, and only that one may destroy it
        LINEAR_DELAYED, // a capture has kept the stub from waiting, so it is freed afterwards
    } state;
    struct linear *previous, *next;
};

// Returns the allocation that has an address, or NULL. The caller holds chunks_lock.
struct linear *linear_containing(CUdeviceptr address);

// Reports whether there is one, and takes the lock itself.
bool linear_is_at(CUdeviceptr address);

// Frees the allocations of a context that has been destroyed.
void linear_free_all_of(CUcontext context);

// Completes the frees that a capture has delayed.
void linear_finish_frees(void);
