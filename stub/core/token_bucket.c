// The token bucket in its virtual scheduling form (GCRA). Its state is one timestamp, paid_until:
// the time at which the limit will have earned all that the tenant has used.
#include "token_bucket.h"

#include "host_clock.h"
#include "tenant.h"

enum {
    // The bucket's depth: an idle tenant accumulates tokens for at most this long.
    BURST_NS = 100000000,
    // A tenant that has run out waits for this long a refill, so that it does not wake for each
    // kernel.
    MIN_REFILL_NS = 20000000,
};

uint32_t compute_limit_of(const struct share *share)
{
    // Take the maximum and not the sum, because each of a Nomad task's grants carries the task's
    // whole limit.
    uint32_t limit = 0;
    for (const struct share_part *part = share->parts; part < share->parts + share->part_count;
         part++)
        limit = (uint32_t)max_u64(limit, part->grant->limits->devices[part->device].compute_limit);
    return limit < WHOLE_COMPUTE ? limit : 0;
}

static void atomic_raise_to(_Atomic uint64_t *value, uint64_t minimum)
{
    uint64_t seen = *value;
    while (seen < minimum && !atomic_compare_exchange_weak(value, &seen, minimum))
        continue;
}

// After a resize, rescales the debt so that it is repaid at the new rate.
static void rescale_debt(struct device_time *time, uint32_t limit, uint64_t now)
{
    if (time->paid_at_limit == limit)
        return;
    uint32_t before = atomic_exchange(&time->paid_at_limit, limit);
    if (before != limit && time->paid_until > now)
        time->paid_until = now + sat_mul(time->paid_until - now, before) / limit;
}

// Returns how much longer the tenant is throttled. Throttling on one device applies to all of them,
// since their kernels may wait for each other.
static uint64_t throttle_remaining(uint64_t now)
{
    struct tenant *tenant = tenant_get();
    uint64_t left = 0;
    for (struct share *share = tenant->shares; share < tenant->shares + tenant->share_count;
         share++) {
        struct device_time *time = time_account_of(share);
        if (!time->throttled)
            continue;
        // The ranks of a multi-GPU job take a while to stop together, so they pause less often, and
        // for longer.
        uint64_t refill = tenant->share_count > 1 ? 3 * MIN_REFILL_NS : MIN_REFILL_NS;
        uint64_t own =
            compute_limit_of(share) ? sat_sub(sat_add(time->paid_until, refill), now) : 0;
        time->throttled = own > 0;
        left = max_u64(left, own);
    }
    return left;
}

uint64_t bucket_delay(struct share *share, uint64_t now, uint64_t extra_burst_ns)
{
    struct device_time *time = time_account_of(share);
    uint32_t limit = compute_limit_of(share);
    if (!limit)
        return 0;
    rescale_debt(time, limit, now);
    atomic_raise_to(&time->paid_until, sat_sub(now, BURST_NS + extra_burst_ns));
    if (time->paid_until > now)
        time->throttled = true;
    return throttle_remaining(now);
}

int64_t bucket_charge(struct share *share, int64_t duration)
{
    uint32_t limit = compute_limit_of(share);
    if (!limit)
        return 0;
    time_account_of(share)->paid_until += (uint64_t)(duration * WHOLE_COMPUTE / limit);
    return duration;
}

// Claims up to `duration` of one cell of the ring, and returns how much was still unclaimed.
static uint64_t claim_cell(struct device_time *time, uint64_t number, uint64_t duration)
{
    _Atomic uint32_t *cell = &time->cells[number % TIME_CELLS];
    uint32_t lap = (uint32_t)(number / TIME_CELLS) << (CELL_BITS + 1);
    uint32_t seen = *cell;
    uint32_t claimed;
    uint32_t added;
    do {
        bool same_lap = (seen ^ lap) < 2 * CELL_NS;
        claimed = same_lap ? (uint32_t)min_u64(seen ^ lap, CELL_NS) : 0;
        added = (uint32_t)min_u64(duration, CELL_NS - claimed);
    } while (!atomic_compare_exchange_weak(cell, &seen, lap | (claimed + added)));
    return added;
}

uint64_t claim_busy_time(struct share *share, uint64_t start, uint64_t end)
{
    // Time that is older than the ring counts in full.
    uint64_t ring_start = sat_sub(host_now_ns(), (uint64_t)(TIME_CELLS - 1) * CELL_NS);
    uint64_t at = min_u64(max_u64(start, ring_start), end);
    uint64_t unclaimed = sat_sub(at, start);
    while (at < end) {
        uint64_t next = min_u64((at / CELL_NS + 1) * CELL_NS, end);
        unclaimed += claim_cell(time_account_of(share), at / CELL_NS, next - at);
        at = next;
    }
    return unclaimed;
}
