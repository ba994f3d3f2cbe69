// What a launch passes through: a freeze, the compute limit, the turn, and the bound on work in
// flight.
#pragma once

#include "kernel_timer.h"
#include "tenant.h"

// A thread of a tenant that has no limit and no rival may make so many launches unlooked at, for as
// long as the hypervisor changes nothing.
struct fast_path {
    unsigned launches;
    uint32_t changes;
    const struct tenant *tenant;
};

// This model needs no call, and nothing of the loader.
#define THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
extern THREAD_LOCAL struct fast_path fast_path;

static inline uint32_t generation_of(const struct tenant *tenant)
{
    uint32_t sum = 0;
    for (unsigned i = 0; i < tenant->grant_count; i++)
        sum += atomic_load_explicit(&tenant->grants[i].limits->changes, memory_order_relaxed);
    return sum;
}

static inline bool take_fast_path(void)
{
    if (!fast_path.launches || generation_of(fast_path.tenant) != fast_path.changes)
        return false;
    fast_path.launches--;
    return true;
}

// Returns once a launch may be made. Captured launches are not held up: their graph's is.
void gate_enter(struct launch *launch);

// Follows the launch call, and is told whether that succeeded.
void gate_exit(const struct launch *launch, bool launched);

// Seals the batches of one stream and of the legacy streams, or with NULL of all. It must come
// before whatever would make an event in them wrong or unsafe.
void gate_seal(gpu_stream stream);

// These go round a call that may destroy a context, and nothing looks at its events in between.
// `destroyed` is NULL if it has survived.
struct kernel_timer *gate_lock_context(gpu_context context);
void gate_unlock_context(struct kernel_timer *held, gpu_context destroyed);
