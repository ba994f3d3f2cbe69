// What a tenant has used of a device's time, and what its compute limit leaves it. The account is
// in the usage file, so all of the tenant's processes share it and need no hypervisor.
#pragma once

#include "share.h"

// The share's compute limit in millionths of the device, or zero if it has none.
uint32_t compute_limit_of(const struct share *share);

// How long a launch must wait for the limit, or zero. `extra_burst_ns` is time in which the tenant
// has been kept from using its credit, which is then not lost.
uint64_t bucket_delay(struct share *share, uint64_t now, uint64_t extra_burst_ns);

// Charges device time, or with a negative amount gives it back. Returns what it charged, which
// without a limit is nothing.
int64_t bucket_charge(struct share *share, int64_t duration);

// Notes that the tenant had work on the device in a span of time, and returns how much of the span
// no other stream or process of the tenant has claimed.
uint64_t claim_busy_time(struct share *share, uint64_t start, uint64_t end);

static inline struct device_time *time_account_of(const struct share *share)
{
    return &share->parts[0].grant->times[share->parts[0].device];
}
