// Memory accounting for a tenant's share of one device, which is the sum of its grants there.
#pragma once

#include "grant.h"

enum { TENANT_MAX_GRANTS = 16 };

// The libraries that report a device's free memory. Their figures differ.
enum free_source { FREE_BY_DRIVER, FREE_BY_MONITOR, FREE_SOURCES };

struct share {
    const struct device_limits *device; // identity; the limits are in `parts`
    struct share_part {
        struct grant *grant;
        unsigned device; // position in that grant's files
    } parts[TENANT_MAX_GRANTS];
    unsigned part_count;
    bool whole;
    struct kernel_timer *_Atomic timer; // NULL until the first launch
    spinlock lock;                      // guards the split of this process's charges across grants

    // Guards the fields below. Pools and overhead share one mutex, or a pool's growth could be
    // measured as overhead. It is per device, so that threads on different devices that wait for
    // each other, as NCCL's do, cannot deadlock on it.
    struct mutex accounting_lock;

    struct pool *pools;           // defined by the backend
    atomic_bool pools_have_spare; // some pool may hold memory that it does not use

    // Memory that no allocation call accounts for. overhead.c maintains these fields.
    _Atomic uint64_t overhead;
    uint64_t min_overhead;        // what the contexts cost when they were created
    uint64_t credited_at_measure; // the slot's visible_credited when it was last measured
    _Atomic uint64_t unmeasured;  // an estimate of what module loads have added since then
    atomic_uint contexts, dirty;
    _Atomic uint64_t
        siblings_bytes; // what the tenant's other processes held at the last measurement
    _Atomic uint64_t unexplained[FREE_SOURCES]; // see overhead_current_balance
    uint64_t follow_paid_until;                 // a token bucket for the measurements that it makes
};

// Whether NVML attributes an allocation to the process. It does not for managed memory, and does
// for swappable memory only while that is resident, which stub/swap accounts for.
enum nvml_visibility { NVML_VISIBLE, NVML_INVISIBLE, NVML_WHILE_RESIDENT };

struct balance {
    uint64_t limit, used;
};

// Returns the limit and the usage of the whole tenant.
struct balance share_balance(struct share *share);

// The functions below require tenant_join to have succeeded.

// This process's slot in one of the grants.
struct slot *share_slot(const struct share *share, unsigned part);

// Charges `bytes` to this process. If they do not fit, it charges nothing and returns false.
bool share_charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility);

// Charges memory that the process already holds, even if that exceeds the limit.
void share_force_charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility);

void share_credit(struct share *share, uint64_t bytes, enum nvml_visibility visibility);
