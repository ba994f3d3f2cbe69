// The table of the client's handles. No lock is held while the driver is called.
#include "session.h"

enum { BUCKETS = 1 << 14 };

static struct entry {
    struct object object; // of KIND_NONE if the entry is free
    handle id;
    handle owner, context; // it goes with either
    bool has_parts;
    struct entry *next; // in its bucket, newest first, or among the free
} entries[MAX_HANDLES], *buckets[BUCKETS], *free_entries;

static uint32_t used, generation;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct entry **bucket_of(const void *real)
{
    return &buckets[((uintptr_t)real * 0x9e3779b97f4a7c15 >> 32) % BUCKETS];
}

static struct entry *entry_of(handle id)
{
    struct entry *entry = &entries[handle_index(id)];
    return entry->id == id && entry->object.kind ? entry : NULL;
}

// The driver may reuse an address before the call that freed it is back, so the newest entry wins.
static struct entry *entry_for(enum handle_kind kind, const void *real, const handle *owner)
{
    struct entry *entry = *bucket_of(real);
    while (entry && (entry->object.real != real || entry->object.kind != kind ||
                     (owner && entry->owner != *owner)))
        entry = entry->next;
    return entry;
}

static handle context_for(enum handle_kind kind)
{
    CUcontext context = NULL;
    if (kind == KIND_STREAM || kind == KIND_EVENT || kind == KIND_MODULE || kind == KIND_FUNCTION ||
        kind == KIND_LINK || kind == KIND_PINNED)
        DRIVER_CALL(cuCtxGetCurrent, &context);
    return handle_known(KIND_CONTEXT, context);
}

static handle add(struct object object, handle owner, handle context)
{
    struct entry *entry = free_entries         ? free_entries
                          : used < MAX_HANDLES ? &entries[used++]
                                               : NULL;
    if (!entry)
        return 0;
    free_entries = entry->next;
    // A start that differs between processes keeps a forked client from using its parent's handles.
    generation = (generation ? generation : (uint32_t)now_ns()) % INT32_MAX + 1;
    handle id = (handle)generation << 32 | (handle)(entry - entries);
    *entry = (struct entry){object, id, owner, context, false, *bucket_of(object.real)};
    *bucket_of(object.real) = entry;
    counted_hold(object.counted);
    return id;
}

handle handle_new(enum handle_kind kind, void *real, void *counted)
{
    handle context = context_for(kind);
    LOCK(&mutex);
    return real ? add((struct object){kind, real, counted}, 0, context) : 0;
}

handle handle_part(enum handle_kind kind, void *real, handle owner)
{
    handle context = context_for(kind);
    LOCK(&mutex);
    struct entry *found = entry_for(kind, real, &owner), *whole = entry_of(owner);
    if (found || !real || (owner && !whole))
        return found ? found->id : 0;
    if (whole)
        whole->has_parts = true;
    return add((struct object){kind, real, NULL}, owner,
               whole && whole->context ? whole->context : context);
}

handle handle_known(enum handle_kind kind, void *real)
{
    LOCK(&mutex);
    struct entry *entry = entry_for(kind, real, NULL);
    return entry ? entry->id : 0;
}

int handle_find(handle id, enum handle_kind kind, struct object *object)
{
    LOCK(&mutex);
    const struct entry *entry = entry_of(id);
    enum handle_kind has = entry ? entry->object.kind : KIND_NONE;
    if (has == kind || (kind == KIND_CODE && (has == KIND_FUNCTION || has == KIND_KERNEL))) {
        *object = entry->object;
        counted_hold(object->counted);
        return CUDA_SUCCESS;
    }
    if (kind == KIND_DEVICE)
        return NVML_ERROR_INVALID_ARGUMENT;
    return kind == KIND_CONTEXT ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_HANDLE;
}

void handle_attach(handle id, void *counted)
{
    LOCK(&mutex);
    struct entry *entry = entry_of(id);
    if (entry && !entry->object.counted)
        entry->object.counted = counted_hold(counted);
}

static void end(struct entry *entry);

static void end_parts(const struct entry *whole)
{
    if (!whole->has_parts && whole->object.kind != KIND_CONTEXT)
        return;
    for (struct entry *entry = entries; entry < entries + used; entry++)
        if (entry->object.kind && (entry->owner == whole->id || entry->context == whole->id))
            end(entry);
}

static void end(struct entry *entry)
{
    end_parts(entry);
    struct entry **link = bucket_of(entry->object.real);
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    counted_release(entry->object.counted);
    *entry = (struct entry){.next = free_entries};
    free_entries = entry;
}

void handle_end(handle id)
{
    LOCK(&mutex);
    if (entry_of(id))
        end(entry_of(id));
}

void handle_end_parts(handle id)
{
    LOCK(&mutex);
    if (entry_of(id))
        end_parts(entry_of(id));
}
