// Enforces a tenant's compute limit with a token bucket. The bucket is in the usage file, so all of
// the tenant's processes share it and need no hypervisor.
#pragma once

#include "share.h"

// The share's compute limit in millionths of the device, or zero if it has none.
uint32_t compute_limit_of(const struct share *share);

// Returns how long a launch must wait for tokens, or zero. `extra_burst_ns` enlarges the bucket by
// time that the tenant spent waiting for a time slice, so that it does not lose those tokens.
uint64_t bucket_delay(struct share *share, uint64_t now, uint64_t extra_burst_ns);

// Charges device time, or refunds it if the amount is negative. Returns what was charged, which is
// zero without a limit.
int64_t bucket_charge(struct share *share, int64_t duration);

// Marks the device as busy for this tenant from `start` to `end`. Returns the part that no other
// stream or process of the tenant has claimed, so that concurrent work is charged once.
uint64_t claim_busy_time(struct share *share, uint64_t start, uint64_t end);

static inline struct device_time *time_account_of(const struct share *share)
{
    return &share->parts[0].grant->times[share->parts[0].device];
}
