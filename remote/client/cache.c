// Caches of the worker's replies and of per-handle metadata, which save round trips. Lookups are
// lock-free.
#include <stdlib.h>
#include <string.h>

#include "client.h"

enum { MAX_CACHED_REPLIES = 1 << 18 };

static struct cached_reply *_Atomic *bucket_of(struct session *session, const char *key,
                                               size_t bytes)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ (uint8_t)key[i]) * 16777619;
    return &session->reply_cache[(hash >> 8) % CACHE_BUCKETS];
}

const struct cached_reply *reply_cache_find(struct session *session, const void *key, size_t bytes)
{
    const struct cached_reply *entry = *bucket_of(session, key, bytes);
    while (entry && (entry->key_bytes != bytes || memcmp(entry->data, key, bytes)))
        entry = entry->next;
    return entry;
}

const struct cached_reply *reply_cache_add(struct session *session, const void *key,
                                           size_t key_bytes, const void *body, size_t bytes)
{
    size_t cached = atomic_fetch_add(&session->reply_cache_size, 1);
    if (cached >= MAX_CACHED_REPLIES)
        return NULL;
    struct cached_reply *entry = malloc(sizeof *entry + key_bytes + bytes);
    if (!entry)
        return NULL;
    struct cached_reply *_Atomic *bucket = bucket_of(session, key, key_bytes);
    *entry = (struct cached_reply){*bucket, key_bytes, bytes};
    memcpy(mempcpy(entry->data, key, key_bytes), body, bytes);
    while (!atomic_compare_exchange_weak(bucket, &entry->next, entry))
        continue;
    return entry;
}

struct handle_metadata *metadata_find(struct session *session, handle id)
{
    struct handle_metadata *_Atomic *page =
        session->metadata_pages[handle_index(id) / METADATA_PAGE];
    struct handle_metadata *metadata = page ? page[handle_index(id) % METADATA_PAGE] : NULL;
    return metadata && metadata->id == id ? metadata : NULL;
}

static struct handle_metadata *_Atomic *slot_of(struct session *session, handle id)
{
    struct handle_metadata *_Atomic *_Atomic *page =
        &session->metadata_pages[handle_index(id) / METADATA_PAGE];
    if (!*page) {
        struct handle_metadata *_Atomic *made = calloc(METADATA_PAGE, sizeof *made);
        struct handle_metadata *_Atomic *none = NULL;
        if (!atomic_compare_exchange_strong(page, &none, made))
            free(made);
    }
    return *page ? &(*page)[handle_index(id) % METADATA_PAGE] : NULL;
}

struct handle_metadata *metadata_add(struct session *session, handle id, const void *data,
                                     size_t count, size_t each)
{
    struct handle_metadata *_Atomic *slot = slot_of(session, id);
    struct handle_metadata *metadata = slot ? malloc(sizeof *metadata + count * each) : NULL;
    if (!metadata)
        return NULL;
    *metadata = (struct handle_metadata){id, count};
    memcpy(metadata->data, data, count * each);
    pthread_mutex_lock(&session->mutex);
    if (!*slot || (*slot)->id != id)
        metadata = atomic_exchange(slot, metadata);
    pthread_mutex_unlock(&session->mutex);
    free(metadata);
    return *slot;
}
