// The counts of swappable memory in the grant's usage file, held against the resident limit in its
// limits file. Everything here needs the process to have joined its tenant.
#pragma once

#include "core/tenant.h"

// A swappable tenant has exactly one grant.
static inline struct grant *own_grant(void)
{
    return tenant_get()->grants;
}

static inline struct swap_process *own_process(void)
{
    return &own_grant()->swap_usage->processes[own_grant()->slot];
}

// The slots of all of the tenant's processes for a share's device.
static inline struct swap_slot *swap_slots_of(const struct share *share)
{
    return share->parts->grant->swap_usage->slots[share->parts->device];
}

static inline struct swap_slot *own_swap_slot(const struct share *share)
{
    return &swap_slots_of(share)[share->parts->grant->slot];
}

static inline const struct resident_limits *resident_limits_of(const struct share *share)
{
    return &share->parts->grant->swap_limits->devices[share->parts->device];
}

static inline void set_process_flag(uint32_t flag, bool value)
{
    if (value)
        own_process()->flags |= flag;
    else
        own_process()->flags &= ~flag;
}

// Counts memory as resident, before it is created. Returns false if the resident limit is too low.
bool residency_take(struct share *share, uint64_t bytes);

// Stops counting memory as resident, after it has been released.
void residency_give_back(struct share *share, uint64_t bytes);

// Reports whether the resident limit covers all of the tenant's swappable memory on a device.
bool residency_covers_all(const struct share *share);

// Returns how much this process could release of what the tenant has beyond its resident limit.
uint64_t residency_excess(const struct share *share);

// Reports whether there is such an excess on any device.
bool residency_is_exceeded_anywhere(void);

// Has the process count as holding its whole memory limit, if the resident limits allow that. Until
// it gives the limit back, residency_take always succeeds.
bool residency_hold_limit(void);
void residency_release_limit(void);

// Reports whether the resident limits would let it do so.
bool residency_is_unlimited(void);
