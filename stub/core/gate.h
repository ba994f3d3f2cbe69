// Admission control for launches. A launch waits here while the tenant is frozen, is out of tokens,
// lacks the time slice, or has too much work in flight.
#pragma once

#include "kernel_timer.h"
#include "tenant.h"

// The fast path of an uncontended tenant with no compute limit. A thread may make this many
// launches without entering the gate, as long as the generation of the limits files stays the same.
struct fast_path {
    unsigned launches;
    uint32_t generation;
    const struct tenant *tenant;
};

// The initial-exec TLS model avoids a call to __tls_get_addr, and so a dependency on the loader.
#define THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
extern THREAD_LOCAL struct fast_path fast_path;

static inline uint32_t generation_of(const struct tenant *tenant)
{
    uint32_t sum = 0;
    for (unsigned i = 0; i < tenant->grant_count; i++)
        sum += atomic_load_explicit(&tenant->grants[i].limits->generation, memory_order_relaxed);
    return sum;
}

static inline bool take_fast_path(void)
{
    if (!fast_path.launches || generation_of(fast_path.tenant) != fast_path.generation)
        return false;
    fast_path.launches--;
    return true;
}

// Blocks until the launch may be made. A launch into a graph capture passes at once; the graph's
// own launch is gated instead.
void gate_enter(struct launch *launch);

// Follows the launch call, and is told whether that succeeded.
void gate_exit(const struct launch *launch, bool launched);

// Seals the open batches of one stream and of the legacy streams, or of all streams if it is NULL.
// Call it before anything that would make recording an event in them wrong or unsafe.
void gate_seal(gpu_stream stream);

// These bracket a call that may destroy a context, so that nothing touches its events meanwhile.
// `destroyed` is NULL if the context survived.
struct kernel_timer *gate_lock_context(gpu_context context);
void gate_unlock_context(struct kernel_timer *held, gpu_context destroyed);
