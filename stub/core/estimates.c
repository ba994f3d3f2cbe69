// Maintains the moving averages of launch durations.
#include "estimates.h"

#include "util.h"

enum { MIN_NS = 500, FIRST_GUESS_NS = 50000, MAX_GUESS_NS = 20000000, MAX_NS = INT32_MAX };

struct estimate estimates_next(struct estimates *estimates, uint32_t kind)
{
    struct estimate *entry = &estimates->table[kind % ESTIMATE_COUNT];
    // An unmeasured guess doubles with each launch, so a loop of unknown kernels soon fills the
    // window and waits for the first measurement.
    if (entry->kind != kind || !entry->ns) {
        uint64_t guess = min_u64(max_u64(estimates->first_launch_ns, FIRST_GUESS_NS), MAX_GUESS_NS);
        *entry = (struct estimate){.kind = kind, .ns = guess & MAX_NS};
    } else if (!entry->measured) {
        entry->ns = min_u64(2 * (uint64_t)entry->ns, MAX_GUESS_NS) & MAX_NS;
    }
    return *entry;
}

void estimates_update(struct estimates *estimates, uint32_t kind, uint64_t ns)
{
    struct estimate *entry = &estimates->table[kind % ESTIMATE_COUNT];
    if (entry->kind == kind && entry->measured)
        ns = (ns + entry->ns) / 2;
    else
        estimates->first_launch_ns = (estimates->first_launch_ns + ns) / 2;
    *entry = (struct estimate){kind, min_u64(max_u64(ns, MIN_NS), MAX_NS) & MAX_NS, true};
}
