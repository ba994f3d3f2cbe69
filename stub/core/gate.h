// What a launch passes through: a freeze, the compute limit, the turn, and the bound on work in
// flight.
#pragma once

#include "meter.h"
#include "tenant.h"

// A thread of a tenant that has no limit and no rival may make so many launches unlooked at, for as
// long as the hypervisor changes nothing.
struct pass {
    unsigned launches;
    uint32_t changes;
    const struct tenant *tenant;
};

// This model needs no call, and nothing of the loader.
#define THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
extern THREAD_LOCAL struct pass pass;

static inline uint32_t changes_of(const struct tenant *tenant)
{
    uint32_t sum = 0;
    for (unsigned i = 0; i < tenant->grant_count; i++)
        sum += atomic_load_explicit(&tenant->grants[i].limits->changes, memory_order_relaxed);
    return sum;
}

static inline bool use_pass(void)
{
    if (!pass.launches || changes_of(pass.tenant) != pass.changes)
        return false;
    pass.launches--;
    return true;
}

// Returns once a launch may be made. Captured launches are not held up: their graph's is.
void gate_enter(struct launch *launch);

// Follows the launch call, and is told whether that succeeded.
void gate_leave(const struct launch *launch, bool launched);

// Seals the batches of one stream and of the legacy streams, or with NULL of all. It must come
// before whatever would make an event in them wrong or unsafe.
void gate_seal(gpu_stream stream);

// These go round a call that may destroy a context, and nothing looks at its events in between.
// `destroyed` is NULL if it has survived.
struct meter *gate_hold(gpu_context context);
void gate_release(struct meter *held, gpu_context destroyed);
