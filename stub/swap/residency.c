#include "residency.h"

struct sums {
    uint64_t swappable, resident;
};

static struct sums sums_of(const struct share *share)
{
    struct sums sums = {0};
    const struct swap_slot *slots = swap_slots_of(share);
    for (int slot = grant_slots_used(share->parts->grant) - 1; slot >= 0; slot--) {
        sums.swappable = sat_add(sums.swappable, slots[slot].swappable);
        sums.resident = sat_add(sums.resident, slots[slot].resident);
    }
    return sums;
}

// Padding, or a resize, can leave a tenant with more than its memory limit.
static uint64_t resident_limit(const struct share *share)
{
    uint64_t limit = resident_limits_of(share)->swappable;
    return limit >= share->device->memory_bytes ? UINT64_MAX : limit;
}

static bool has_room(const struct share *share, uint64_t bytes)
{
    return own_process()->flags & PROCESS_HOLDS_LIMIT ||
           sat_add(sums_of(share).resident, bytes) <= resident_limit(share);
}

// The first test keeps the hypervisor from seeing a count that is about to be taken back.
bool residency_take(struct share *share, uint64_t bytes)
{
    if (!has_room(share, bytes))
        return false;
    own_swap_slot(share)->resident += bytes;
    if (has_room(share, 0))
        return true;
    residency_give_back(share, bytes);
    return false;
}

void residency_give_back(struct share *share, uint64_t bytes)
{
    own_swap_slot(share)->resident -= bytes;
}

bool residency_covers_all(const struct share *share)
{
    return sums_of(share).swappable <= resident_limit(share);
}

uint64_t residency_excess(const struct share *share)
{
    if (has_room(share, 0))
        return 0;
    grant_reap(share->parts->grant, 0); // the excess may be a dead process's
    uint64_t excess = sat_sub(sums_of(share).resident, resident_limit(share));
    return min_u64(excess, own_swap_slot(share)->resident);
}

bool residency_is_exceeded_anywhere(void)
{
    const struct tenant *tenant = tenant_get();
    for (unsigned i = 0; i < tenant->share_count; i++)
        if (residency_excess(&tenant->shares[i]))
            return true;
    return false;
}

bool residency_is_unlimited(void)
{
    const struct tenant *tenant = tenant_get();
    for (unsigned i = 0; i < tenant->share_count; i++)
        if (resident_limit(&tenant->shares[i]) != UINT64_MAX)
            return false;
    return true;
}

bool residency_hold_limit(void)
{
    if (own_process()->flags & PROCESS_HOLDS_LIMIT)
        return true;
    if (!residency_is_unlimited())
        return false;
    set_process_flag(PROCESS_HOLDS_LIMIT, true);
    if (residency_is_unlimited())
        return true;
    residency_release_limit();
    return false;
}

void residency_release_limit(void)
{
    set_process_flag(PROCESS_HOLDS_LIMIT, false);
}
