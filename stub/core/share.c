// Optimistic, lock-free accounting between processes. A process writes only its own slot, so it can
// be killed at any instruction without blocking another. To charge, it adds to its slot and then
// sums all slots. If two processes race for the last bytes, at least one sees the other's addition
// and rolls its own back.
#include "share.h"

#include "swappable.h"

enum {
    // Queries may count a dead process for this long, so that a loop of them makes no system calls.
    QUERY_REAP_INTERVAL_NS = 1000000,
    MAX_ATTEMPTS = 8,
    MAX_LOCK_FREE_BYTES = 32 << 20,
};

enum outcome { CHARGED, FULL, RACED };

// A swappable tenant has a second limit, on the memory that cannot be swapped out.
#define IS_UNSWAPPABLE(visibility) (SWAPPABLE && (visibility) != NVML_WHILE_RESIDENT)

struct slot *share_slot(const struct share *share, unsigned part)
{
    const struct grant *grant = share->parts[part].grant;
    return &grant->usage->devices[share->parts[part].device].slots[grant->slot];
}

static struct balance balance_of(const struct share_part *part)
{
    return (struct balance){grant_limit(part->grant, part->device),
                            grant_used(part->grant, part->device)};
}

static void reap(struct share *share, uint64_t min_interval_ns)
{
    for (unsigned i = 0; i < share->part_count; i++)
        grant_reap(share->parts[i].grant, min_interval_ns);
}

struct balance share_balance(struct share *share)
{
    reap(share, QUERY_REAP_INTERVAL_NS);
    struct balance sum = {0};
    for (unsigned i = 0; i < share->part_count; i++) {
        struct balance part = balance_of(&share->parts[i]);
        sum = (struct balance){sum.limit + part.limit, sat_add(sum.used, part.used)};
    }
    return sum;
}

// Splits an allocation across the grants, filling one before the next. Each grant then stays within
// its own limit, even if another process of the tenant knows only some of them. Returns the bytes
// that do not fit.
static uint64_t split_across_grants(const struct share *share, uint64_t bytes, uint64_t *parts,
                                    uint64_t *overdraft)
{
    uint64_t available = 0;
    uint64_t left = bytes;
    *overdraft = 0;
    for (unsigned i = 0; i < share->part_count; i++) {
        struct balance part = balance_of(&share->parts[i]);
        *overdraft = sat_add(*overdraft, sat_sub(part.used, part.limit));
        available += sat_sub(part.limit, part.used);
        parts[i] = min_u64(left, sat_sub(part.limit, part.used));
        left -= parts[i];
    }
    return sat_sub(bytes, sat_sub(available, *overdraft));
}

static enum outcome try_charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility)
{
    SCOPED_SPINLOCK(&share->lock);
    uint64_t parts[TENANT_MAX_GRANTS];
    uint64_t overdraft;
    if (split_across_grants(share, bytes, parts, &overdraft))
        return overdraft ? RACED : FULL; // a racing process may be about to roll back

    bool fits = true;
    for (unsigned i = 0; i < share->part_count; i++) {
        if (!parts[i])
            continue;
        share_slot(share, i)->bytes += parts[i]; // a full barrier, so the sum below sees it
        struct balance after = balance_of(&share->parts[i]);
        fits &= after.used <= after.limit;
    }
    if (!fits) {
        for (unsigned i = 0; i < share->part_count; i++)
            share_slot(share, i)->bytes -= parts[i];
        return RACED;
    }
    if (visibility == NVML_VISIBLE)
        share_slot(share, 0)->visible_charged += bytes;
    return CHARGED;
}

// The fast path: with one grant there is nothing to split, so no lock is needed. Adding before
// checking touches the slot's contended cache line only once. Only small charges do this, because a
// large one that fails would briefly make every other process's charge fail too.
static bool try_charge_lock_free(struct share *share, uint64_t bytes,
                                 enum nvml_visibility visibility)
{
    if (share->part_count != 1 || bytes > MAX_LOCK_FREE_BYTES)
        return false;
    struct slot *slot = share_slot(share, 0);
    slot->bytes += bytes;
    struct balance after = balance_of(share->parts);
    if (after.used > after.limit)
        slot->bytes -= bytes;
    else if (visibility == NVML_VISIBLE)
        slot->visible_charged += bytes;
    return after.used <= after.limit;
}

static bool charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility)
{
    if (try_charge_lock_free(share, bytes, visibility))
        return true;
    enum outcome outcome = try_charge(share, bytes, visibility);
    if (outcome == CHARGED)
        return true;

    reap(share, 0);
    outcome = try_charge(share, bytes, visibility);
    for (long attempt = 1; outcome == RACED && attempt < MAX_ATTEMPTS; attempt++) {
        // The backoff differs by slot, so that the same processes do not collide again.
        long slot = share->parts[0].grant->slot;
        nanosleep(&(struct timespec){.tv_nsec = attempt * (1 + slot % 8) * 10000}, NULL);
        outcome = try_charge(share, bytes, visibility);
    }
    return outcome == CHARGED;
}

void share_force_charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility)
{
    if (IS_UNSWAPPABLE(visibility))
        unswappable_add(share, bytes);
    SCOPED_SPINLOCK(&share->lock);
    uint64_t parts[TENANT_MAX_GRANTS];
    uint64_t overdraft;
    uint64_t left = bytes;
    split_across_grants(share, bytes, parts, &overdraft);
    for (unsigned i = 0; i < share->part_count; i++) {
        // The last grant takes what fits nowhere, as it is the first to be credited.
        uint64_t part = i + 1 < share->part_count ? parts[i] : left;
        share_slot(share, i)->bytes += part;
        left -= part;
    }
    if (visibility == NVML_VISIBLE)
        share_slot(share, 0)->visible_charged += bytes;
}

static void credit(struct share *share, uint64_t bytes, enum nvml_visibility visibility)
{
    if (visibility == NVML_VISIBLE)
        share_slot(share, 0)->visible_credited += bytes;
    if (share->part_count == 1) {
        // Do not underflow: a process that closes every descriptor loses its record lock, and
        // another may then have cleared its slot.
        uint64_t short_by = sat_sub(bytes, atomic_fetch_sub(&share_slot(share, 0)->bytes, bytes));
        if (short_by)
            share_slot(share, 0)->bytes += short_by;
        return;
    }
    SCOPED_SPINLOCK(&share->lock);
    for (unsigned i = share->part_count; i-- > 0 && bytes;) {
        _Atomic uint64_t *own = &share_slot(share, i)->bytes;
        uint64_t back = min_u64(bytes, *own);
        *own -= back;
        bytes -= back;
    }
}

bool share_charge(struct share *share, uint64_t bytes, enum nvml_visibility visibility)
{
    if (!charge(share, bytes, visibility))
        return false;
    if (!IS_UNSWAPPABLE(visibility) || unswappable_take(share, bytes))
        return true;
    credit(share, bytes, visibility);
    return false;
}

void share_credit(struct share *share, uint64_t bytes, enum nvml_visibility visibility)
{
    credit(share, bytes, visibility);
    if (IS_UNSWAPPABLE(visibility))
        unswappable_subtract(share, bytes);
}
