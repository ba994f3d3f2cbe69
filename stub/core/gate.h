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

// Takes the driver's answer, and returns it.
CUresult gate_leave(const struct launch *launch, CUresult result);

// The body of a hook whose `call` gives `stream` work of some kind.
#define GATED(stream, kind, kernels, call)                                                         \
    do {                                                                                           \
        if (use_pass())                                                                            \
            return call;                                                                           \
        struct launch launch_ = {stream, kind, kernels, NULL, NULL, NULL};                         \
        gate_enter(&launch_);                                                                      \
        return gate_leave(&launch_, call);                                                         \
    } while (0)

// Seals the batches of one stream and of the legacy streams, or with NULL of all. It must come
// before whatever would make an event in them wrong or unsafe.
void gate_seal(CUstream stream);

// These go round a call that may destroy a context, and nothing looks at its events in between.
// `destroyed` is NULL if it has survived.
struct meter *gate_hold(CUcontext context);
void gate_release(struct meter *held, CUcontext destroyed);
