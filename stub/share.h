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
    spinlock lock; // guards this process's slots on this device
};

struct balance {
    uint64_t limit, used;
};

struct balance share_balance(struct share *share);

// Charges `bytes` to this process, or refuses and charges nothing. The tenant must have joined.
bool share_charge(struct share *share, uint64_t bytes);

void share_credit(struct share *share, uint64_t bytes);
