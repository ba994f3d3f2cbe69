// The process's contexts, which the mover drains and copies in.
#pragma once

#include "core/locks.h"
#include "driver.h"

// It is held while the stub uses a context of its own accord, and across each call that may create
// or destroy one. It comes before every other lock.
extern struct mutex contexts_lock;

enum { COPIES_IN_FLIGHT = 3 };

// The mover's objects in one context.
struct copy_queue {
    CUcontext context;
    CUstream stream;
    CUevent copied[COPIES_IN_FLIGHT];
};

// Waits for the work of every context on some devices, which have a bit each. The caller has called
// captures_exclude.
CUresult contexts_synchronize(uint64_t devices);

// Marks the work that all contexts have now. No call may be inside the gate, and no capture open.
CUresult contexts_mark_work(void);

// Returns CUDA_ERROR_NOT_READY until the marked work has finished.
CUresult contexts_query_marks(void);

// Reports whether an error is that of a failed kernel, and no context can be used any more.
bool contexts_have_all_faulted(CUresult error);

// ---- The caller holds contexts_lock ----

// Forgets the primary contexts that have been destroyed.
void contexts_drop_inactive(void);

// Returns any context, or NULL.
CUcontext contexts_any(void);

// Gives a queue on a device. If the process has no context there, it has one until
// contexts_release_borrowed.
CUresult contexts_queue_on(CUdevice device, const struct copy_queue **queue);
void contexts_release_borrowed(void);
