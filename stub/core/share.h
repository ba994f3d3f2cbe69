// A tenant's share of one device: the sum of its grants there, and the memory charged to them.
#pragma once

#include "grant.h"

enum { TENANT_MAX_GRANTS = 16 };

struct share {
    const struct device_limits *device; // identity; the limits are in `parts`
    struct share_part {
        struct grant *grant;
        unsigned device; // position in that grant's files
    } parts[TENANT_MAX_GRANTS];
    unsigned part_count;
    bool whole;
    struct kernel_timer *_Atomic timer; // NULL until the first launch
    spinlock lock; // guards the spreading of this process's charges over the grants

    // It guards the rest. Reservoirs and overhead have the one mutex, or a pool's growth could be
    // measured as overhead. Each device has its own, so that threads which wait for each other on
    // different devices, as NCCL's do, never meet here.
    struct mutex accounting_lock;

    struct pool *pools;
    atomic_bool pools_have_spare; // some pool may hold memory that it does not use

    // This process's memory that no allocation call shows. overhead.c keeps these.
    _Atomic uint64_t overhead;
    uint64_t min_overhead;        // what its contexts cost as they were made
    uint64_t credited_at_measure; // the slot's seen_out when it was last measured
    _Atomic uint64_t unmeasured;  // a guess at what modules have added since then
    atomic_uint contexts, dirty;
};

// Whether NVML puts some memory down to the process. It does not for managed memory.
enum nvml_visibility { NVML_VISIBLE, NVML_INVISIBLE };

struct balance {
    uint64_t limit, used;
};

// What the whole tenant may hold, and does.
struct balance share_balance(struct share *share);

// The rest need a tenant that has joined.

// This process's slot in one of the grants.
struct slot *share_slot(const struct share *share, unsigned part);

// Charges `bytes` to this process, or if they do not fit charges nothing.
bool share_charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility);

// Charges memory that the process already has, whether it fits or not.
void share_force_charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility);

void share_credit(struct share *share, uint64_t bytes, enum nvml_visibility visibility);
