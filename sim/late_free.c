// The fault late-free, under which freed memory stays taken for a while. A device has a ring of
// buckets, one for each tick of the clock. Each is a single word, with the tick above the bytes
// that were freed in it, so that processes need no lock.
#include "state.h"

enum { DELAY_NS = 200000000, TICK_NS = 10000000, BYTES_BITS = 40 };

#define MAX_BYTES ((UINT64_C(1) << BYTES_BITS) - 1)

_Static_assert(DELAY_NS / TICK_NS < LATE_FREE_BUCKETS, "the ring must span the delay");

static _Atomic uint64_t *bucket_at(const struct device *device, uint64_t tick)
{
    return &memory_of(device)->late_frees[tick % LATE_FREE_BUCKETS];
}

static uint64_t bytes_in(uint64_t bucket, uint64_t tick)
{
    return (bucket & ~MAX_BYTES) == tick << BYTES_BITS ? bucket & MAX_BYTES : 0;
}

void late_free_add(const struct device *device, uint64_t bytes)
{
    if (!memory_faults_of(device)->late_free)
        return;
    uint64_t tick = realtime_ns() / TICK_NS;
    _Atomic uint64_t *bucket = bucket_at(device, tick);
    uint64_t old = *bucket;
    while (!atomic_compare_exchange_weak(
        bucket, &old, tick << BYTES_BITS | min_u64(bytes_in(old, tick) + bytes, MAX_BYTES)))
        continue;
}

uint64_t late_free_bytes(const struct device *device)
{
    if (!memory_faults_of(device)->late_free)
        return 0;
    uint64_t now = realtime_ns();
    uint64_t sum = 0;
    for (uint64_t tick = (now - DELAY_NS) / TICK_NS; tick <= now / TICK_NS; tick++)
        sum += bytes_in(*bucket_at(device, tick), tick);
    return sum;
}

bool late_free_outlasts(const struct device *device, const struct process_exit *exit)
{
    return memory_faults_of(device)->late_free && realtime_ns() < exit->time + DELAY_NS;
}
