#include "estimates.h"

#include "util.h"

enum { LEAST_NS = 500, FIRST_GUESS_NS = 50000, LARGEST_GUESS_NS = 20000000, MOST_NS = INT32_MAX };

struct estimate estimates_take(struct estimates *estimates, uint32_t kind)
{
    struct estimate *entry = &estimates->table[kind % ESTIMATE_COUNT];
    // A guess doubles with each launch, so a loop of unknown kernels soon waits for the first.
    if (entry->kind != kind || !entry->ns)
        *entry = (struct estimate){
            .kind = kind,
            .ns =
                min_u64(max_u64(estimates->novel_ns, FIRST_GUESS_NS), LARGEST_GUESS_NS) & MOST_NS};
    else if (!entry->measured)
        entry->ns = min_u64(2 * (uint64_t)entry->ns, LARGEST_GUESS_NS) & MOST_NS;
    return *entry;
}

void estimates_learn(struct estimates *estimates, uint32_t kind, uint64_t ns)
{
    struct estimate *entry = &estimates->table[kind % ESTIMATE_COUNT];
    if (entry->kind == kind && entry->measured)
        ns = (ns + entry->ns) / 2;
    else
        estimates->novel_ns = (estimates->novel_ns + ns) / 2;
    *entry = (struct estimate){kind, min_u64(max_u64(ns, LEAST_NS), MOST_NS) & MOST_NS, true};
}
