// Hash tables with linear probing, in shards so that threads seldom meet.
#include "allocations.h"

#include <stdlib.h>
#include <string.h>

enum { SHARD_BITS = 4, FIRST_CAPACITY = 64 };

static struct shard {
    _Alignas(64) spinlock lock;
    struct allocation *entries;
    size_t capacity, count; // the capacity is a power of two, and at least twice the count
} shards[1 << SHARD_BITS];

// Device addresses are aligned, so it is the high bits of this product that are well mixed.
static uint64_t hash(uint64_t address)
{
    return address * 0x9e3779b97f4a7c15;
}

static struct shard *shard_of(uint64_t address)
{
    return &shards[hash(address) >> (64 - SHARD_BITS)];
}

static size_t home_of(const struct shard *shard, uint64_t address)
{
    return hash(address) << SHARD_BITS >> (64 - __builtin_ctzll(shard->capacity));
}

// Returns the place that holds `address`, or else the empty place where it belongs.
static size_t place_of(const struct shard *shard, uint64_t address)
{
    size_t place = home_of(shard, address);
    while (shard->entries[place].address && shard->entries[place].address != address)
        place = (place + 1) & (shard->capacity - 1);
    return place;
}

static bool grow(struct shard *shard)
{
    struct allocation *old = shard->entries;
    size_t old_capacity = shard->capacity;
    size_t capacity = old_capacity ? 2 * old_capacity : FIRST_CAPACITY;
    struct allocation *entries = calloc(capacity, sizeof *entries);
    if (!entries)
        return false;
    shard->entries = entries;
    shard->capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].address)
            entries[place_of(shard, old[i].address)] = old[i];
    free(old);
    return true;
}

bool allocations_add(struct allocation allocation)
{
    struct shard *shard = shard_of(allocation.address);
    HOLD(&shard->lock);
    if (2 * (shard->count + 1) > shard->capacity && !grow(shard))
        return false;
    shard->entries[place_of(shard, allocation.address)] = allocation;
    shard->count++;
    return true;
}

bool allocations_take(uint64_t address, struct allocation *taken)
{
    struct shard *shard = shard_of(address);
    HOLD(&shard->lock);
    if (!shard->count)
        return false;
    struct allocation *entries = shard->entries;
    size_t hole = place_of(shard, address), mask = shard->capacity - 1;
    if (!entries[hole].address)
        return false;
    *taken = entries[hole];

    // Pull back each later entry whose search would otherwise stop at the hole.
    for (size_t next = (hole + 1) & mask; entries[next].address; next = (next + 1) & mask) {
        if (((next - home_of(shard, entries[next].address)) & mask) >= ((next - hole) & mask)) {
            entries[hole] = entries[next];
            hole = next;
        }
    }
    entries[hole].address = 0;
    shard->count--;
    return true;
}

void allocations_forget(void)
{
    // The arrays are not freed: another thread may have been growing one at the fork.
    memset(shards, 0, sizeof shards);
}
