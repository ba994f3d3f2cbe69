// Open-addressing hash tables with linear probing, sharded to reduce lock contention.
#include "records.h"

#include <stdlib.h>
#include <string.h>

enum { SHARD_BITS = 4, SHARD_COUNT = 1 << SHARD_BITS, FIRST_CAPACITY = 64 };

static struct shard {
    _Alignas(64) spinlock lock;
    struct record *entries;
    size_t capacity, count; // the capacity is a power of two, and at least twice the count
} shards[SHARD_COUNT];

// Fibonacci hashing, applied twice. Keys are aligned and evenly spaced, and one multiplication
// would leave them in long clusters.
static uint64_t hash(uint64_t key)
{
    key *= 0x9e3779b97f4a7c15;
    return (key ^ key >> 32) * 0x9e3779b97f4a7c15;
}

static struct shard *shard_of(uint64_t key)
{
    return &shards[hash(key) >> (64 - SHARD_BITS)];
}

static size_t home_of(const struct shard *shard, uint64_t key)
{
    return hash(key) << SHARD_BITS >> (64 - __builtin_ctzll(shard->capacity));
}

// Returns the entry that holds a record, or else the empty one where it belongs.
static struct record *entry_of(const struct shard *shard, enum record_kind kind, uint64_t key)
{
    for (size_t place = home_of(shard, key);; place = (place + 1) & (shard->capacity - 1)) {
        struct record *entry = &shard->entries[place];
        if (!entry->kind || (entry->key == key && entry->kind == kind))
            return entry;
    }
}

static bool grow(struct shard *shard)
{
    struct record *old = shard->entries;
    size_t old_capacity = shard->capacity;
    size_t capacity = old_capacity ? 2 * old_capacity : FIRST_CAPACITY;
    struct record *entries = calloc(capacity, sizeof *entries);
    if (!entries)
        return false;
    shard->entries = entries;
    shard->capacity = capacity;
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].kind)
            *entry_of(shard, old[i].kind, old[i].key) = old[i];
    free(old);
    return true;
}

// Backward-shift deletion: empties an entry, and moves up each later one whose probe would
// otherwise stop at the hole.
static void remove_entry(struct shard *shard, size_t hole)
{
    struct record *entries = shard->entries;
    size_t mask = shard->capacity - 1;
    for (size_t next = (hole + 1) & mask; entries[next].kind; next = (next + 1) & mask) {
        if (((next - home_of(shard, entries[next].key)) & mask) >= ((next - hole) & mask)) {
            entries[hole] = entries[next];
            hole = next;
        }
    }
    entries[hole].kind = 0;
    shard->count--;
}

bool records_put(struct record record, struct record *replaced)
{
    struct shard *shard = shard_of(record.key);
    SCOPED_SPINLOCK(&shard->lock);
    replaced->kind = 0;
    if (2 * (shard->count + 1) > shard->capacity && !grow(shard))
        return false;
    struct record *entry = entry_of(shard, record.kind, record.key);
    if (entry->kind)
        *replaced = *entry;
    else
        shard->count++;
    *entry = record;
    return true;
}

static bool look_up(enum record_kind kind, uint64_t key, struct record *found, bool take)
{
    struct shard *shard = shard_of(key);
    SCOPED_SPINLOCK(&shard->lock);
    struct record *entry = shard->count ? entry_of(shard, kind, key) : NULL;
    if (!entry || !entry->kind)
        return false;
    *found = *entry;
    if (take)
        remove_entry(shard, (size_t)(entry - shard->entries));
    return true;
}

bool records_find(enum record_kind kind, uint64_t key, struct record *found)
{
    return look_up(kind, key, found, false);
}

bool records_take(enum record_kind kind, uint64_t key, struct record *taken)
{
    return look_up(kind, key, taken, true);
}

// Removes the next record of a context at or after `place`, wrapping around once.
static bool take_next(struct shard *shard, const void *context, size_t *place, struct record *taken)
{
    SCOPED_SPINLOCK(&shard->lock);
    for (size_t left = shard->capacity; left > 0; left--, ++*place) {
        *place &= shard->capacity - 1;
        if (shard->entries[*place].kind && shard->entries[*place].context == context) {
            *taken = shard->entries[*place];
            remove_entry(shard, *place);
            return true;
        }
    }
    return false;
}

void records_take_all(const void *context, void (*each)(const struct record *))
{
    struct record taken;
    for (struct shard *shard = shards; shard < shards + SHARD_COUNT; shard++)
        for (size_t place = 0; take_next(shard, context, &place, &taken);)
            each(&taken);
}

void records_reset_after_fork(void)
{
    // The arrays are not freed: another thread may have been growing one at the fork.
    for (struct shard *shard = shards; shard < shards + SHARD_COUNT; shard++)
        if (shard->capacity || shard->lock)
            memset(shard, 0, sizeof *shard);
}
