// A token bucket, kept as the time at which the tenant will have paid for all that it has used.
#include "budget.h"

#include "tenant.h"

enum {
    // A tenant saves up the credit of this much time at most.
    SAVING_NS = 100000000,
    // One that has run out rests until it has this much, so that it does not wake for each kernel.
    REST_NS = 20000000,
};

uint32_t budget_limit(const struct share *share)
{
    // A Nomad task's limit is on each of its grants, so they must not add up.
    uint32_t limit = 0;
    for (const struct share_part *part = share->parts; part < share->parts + share->part_count;
         part++)
        limit = (uint32_t)max_u64(limit, part->grant->limits->devices[part->device].compute_limit);
    return limit < WHOLE_COMPUTE ? limit : 0;
}

static void raise_to(_Atomic uint64_t *value, uint64_t least)
{
    for (uint64_t seen = *value;
         seen < least && !atomic_compare_exchange_weak(value, &seen, least);)
        continue;
}

// After a resize, debt is paid at the new rate.
static void follow_limit(struct device_time *time, uint32_t limit, uint64_t now)
{
    uint32_t before =
        time->paid_at_limit == limit ? limit : atomic_exchange(&time->paid_at_limit, limit);
    if (before != limit && time->paid_until > now)
        time->paid_until = now + times(time->paid_until - now, before) / limit;
}

// A tenant rests on all of its devices while it must on any, since their kernels may wait for each
// other. Returns how much longer that is.
static uint64_t rest_left(uint64_t now)
{
    struct tenant *tenant = tenant_get();
    uint64_t left = 0;
    for (struct share *share = tenant->shares; share < tenant->shares + tenant->share_count;
         share++) {
        struct device_time *time = time_of(share);
        if (!time->resting)
            continue;
        // Ranks take a while to come to rest, so they do it less often.
        uint64_t rest = tenant->share_count > 1 ? 3 * REST_NS : REST_NS;
        uint64_t own = budget_limit(share) ? excess(plus(time->paid_until, rest), now) : 0;
        time->resting = own > 0;
        left = max_u64(left, own);
    }
    return left;
}

uint64_t budget_wait(struct share *share, uint64_t now, uint64_t delayed)
{
    struct device_time *time = time_of(share);
    uint32_t limit = budget_limit(share);
    if (!limit)
        return 0;
    follow_limit(time, limit, now);
    raise_to(&time->paid_until, excess(now, SAVING_NS + delayed));
    if (time->paid_until > now)
        time->resting = true;
    return rest_left(now);
}

int64_t budget_charge(struct share *share, int64_t duration)
{
    uint32_t limit = budget_limit(share);
    if (!limit)
        return 0;
    time_of(share)->paid_until += (uint64_t)(duration * WHOLE_COMPUTE / limit);
    return duration;
}

// Adds to what is claimed of one cell of time, and returns how much there was room for.
static uint64_t cover_cell(struct device_time *time, uint64_t number, uint64_t duration)
{
    _Atomic uint32_t *cell = &time->cells[number % TIME_CELLS];
    uint32_t lap = (uint32_t)(number / TIME_CELLS) << (CELL_BITS + 1), seen = *cell, claimed, added;
    do {
        claimed = (seen ^ lap) < 2 * CELL_NS ? (uint32_t)min_u64(seen ^ lap, CELL_NS) : 0;
        added = (uint32_t)min_u64(duration, CELL_NS - claimed);
    } while (!atomic_compare_exchange_weak(cell, &seen, lap | (claimed + added)));
    return added;
}

uint64_t budget_cover(struct share *share, uint64_t start, uint64_t end)
{
    // What lies further back than the cells remember counts in full.
    uint64_t remembered = excess(now_ns(), (uint64_t)(TIME_CELLS - 1) * CELL_NS);
    uint64_t at = min_u64(max_u64(start, remembered), end), fresh = excess(at, start);
    for (uint64_t next; at < end; at = next) {
        next = min_u64((at / CELL_NS + 1) * CELL_NS, end);
        fresh += cover_cell(time_of(share), at / CELL_NS, next - at);
    }
    return fresh;
}
