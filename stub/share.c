// A process writes only its own slot, so it may be killed at any instruction and leave nothing
// half done. To charge, it adds to its slot and then sums all slots. Of two processes that race
// for the last bytes at least one sees the other's addition, and takes its own back.
#include "share.h"

#include <time.h>

enum {
    // Queries may count a dead process for this long, so that a loop of them makes no system calls.
    QUERY_PATIENCE_NS = 1000000,
    MAX_ATTEMPTS = 8,
};

enum outcome { CHARGED, FULL, RACED };

static _Atomic uint64_t *own_bytes(const struct share_part *part)
{
    return &part->grant->usage->devices[part->device].slots[part->grant->slot].bytes;
}

static void reap(struct share *share, uint64_t patience)
{
    for (unsigned i = 0; i < share->part_count; i++)
        grant_reap(share->parts[i].grant, patience);
}

struct balance share_balance(struct share *share)
{
    reap(share, QUERY_PATIENCE_NS);
    struct balance balance = {0};
    for (const struct share_part *p = share->parts; p < share->parts + share->part_count; p++) {
        balance.limit += grant_limit(p->grant, p->device);
        balance.used += grant_used(p->grant, p->device);
    }
    return balance;
}

// An allocation fills one grant and spills into the next, so that each stays within its own limit
// whichever of them the tenant's other processes know of.
static enum outcome try_charge(struct share *share, uint64_t bytes)
{
    HOLD(&share->lock);
    const struct share_part *parts = share->parts;
    uint64_t taken[TENANT_MAX_GRANTS];
    unsigned count = 0;
    bool overdrawn = false;
    for (; bytes && count < share->part_count; count++) {
        uint64_t limit = grant_limit(parts[count].grant, parts[count].device);
        uint64_t used = grant_used(parts[count].grant, parts[count].device);
        overdrawn |= limit && used > limit; // by a racing process, which is about to back off
        taken[count] = min_u64(bytes, excess(limit, used));
        bytes -= taken[count];
    }
    if (bytes)
        return overdrawn ? RACED : FULL;

    bool fits = true;
    for (unsigned i = 0; i < count; i++) {
        *own_bytes(&parts[i]) += taken[i];
        fits &= !taken[i] || grant_used(parts[i].grant, parts[i].device) <=
                                 grant_limit(parts[i].grant, parts[i].device);
    }
    for (unsigned i = 0; !fits && i < count; i++)
        *own_bytes(&parts[i]) -= taken[i];
    return fits ? CHARGED : RACED;
}

static void record_refusal(struct share *share, uint64_t bytes)
{
    const struct share_part *first = share->parts;
    first->grant->usage->devices[first->device].refusals++;
    if (!grant_active(first->grant)) {
        SAY_ONCE("grant %.16s has ended; no more GPU memory is given", first->grant->limits->id);
        return;
    }
    struct balance balance = share_balance(share);
    const double mib = 1 << 20;
    SAY_ONCE("out of GPU memory on %.48s: asked for %.1f MiB with %.1f MiB in use, of a share of "
             "%.1f MiB",
             share->device->uuid, (double)bytes / mib, (double)balance.used / mib,
             (double)balance.limit / mib);
}

bool share_charge(struct share *share, uint64_t bytes)
{
    enum outcome outcome = try_charge(share, bytes);
    if (outcome == CHARGED)
        return true;

    reap(share, 0);
    outcome = try_charge(share, bytes);
    for (long attempt = 1; outcome == RACED && attempt < MAX_ATTEMPTS; attempt++) {
        // The pause differs by slot, so that the same processes do not meet again.
        long slot = share->parts[0].grant->slot;
        nanosleep(&(struct timespec){.tv_nsec = attempt * (1 + slot % 8) * 10000}, NULL);
        outcome = try_charge(share, bytes);
    }
    if (outcome != CHARGED)
        record_refusal(share, bytes);
    return outcome == CHARGED;
}

void share_credit(struct share *share, uint64_t bytes)
{
    HOLD(&share->lock);
    for (unsigned i = share->part_count; i-- > 0 && bytes;) {
        _Atomic uint64_t *own = own_bytes(&share->parts[i]);
        uint64_t held = *own, back = min_u64(bytes, held);
        atomic_store_explicit(own, held - back, memory_order_release);
        bytes -= back;
    }
}
