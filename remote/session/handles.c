// The handle table, which maps the client's opaque IDs to driver objects and back. No lock is held
// during a driver call.
#include "session.h"

enum { BUCKETS = 1 << 14 };

static struct entry {
    struct object object; // of KIND_NONE if the entry is free
    handle id;
    handle owner, context; // it is destroyed with either
    bool has_children;
    struct entry *next; // in its hash bucket (newest first) or in the free list
} entries[MAX_HANDLES], *buckets[BUCKETS], *free_entries;

static uint32_t used, generation;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct entry **bucket_of(const void *driver_handle)
{
    return &buckets[((uintptr_t)driver_handle * 0x9e3779b97f4a7c15 >> 32) % BUCKETS];
}

static struct entry *entry_of(handle id)
{
    struct entry *entry = &entries[handle_index(id)];
    return entry->id == id && entry->object.kind ? entry : NULL;
}

// The driver may reuse an address before the call that freed it has returned, so the newest entry
// wins.
static struct entry *entry_for(enum handle_kind kind, const void *driver_handle,
                               const handle *owner)
{
    struct entry *entry = *bucket_of(driver_handle);
    while (entry && (entry->object.driver_handle != driver_handle || entry->object.kind != kind ||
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
    return handle_of(KIND_CONTEXT, context);
}

static handle add(struct object object, handle owner, handle context)
{
    if (!free_entries && used == MAX_HANDLES)
        return 0;
    struct entry *entry = free_entries ? free_entries : &entries[used++];
    free_entries = entry->next;
    // The generation starts differently in each process, so that a forked client cannot use its
    // parent's handles.
    generation = (generation ? generation : (uint32_t)now_ns()) % INT32_MAX + 1;
    handle id = (handle)generation << 32 | (handle)(entry - entries);
    *entry = (struct entry){object, id, owner, context, false, *bucket_of(object.driver_handle)};
    *bucket_of(object.driver_handle) = entry;
    refcounted_retain(object.data);
    return id;
}

handle handle_new(enum handle_kind kind, void *driver_handle, void *data)
{
    handle context = context_for(kind);
    SCOPED_MUTEX(&mutex);
    return driver_handle ? add((struct object){kind, driver_handle, data}, 0, context) : 0;
}

handle handle_child(enum handle_kind kind, void *driver_handle, handle owner)
{
    handle context = context_for(kind);
    SCOPED_MUTEX(&mutex);
    struct entry *found = entry_for(kind, driver_handle, &owner);
    struct entry *parent = entry_of(owner);
    if (found)
        return found->id;
    if (!driver_handle || (owner && !parent))
        return 0;
    if (parent)
        parent->has_children = true;
    return add((struct object){kind, driver_handle, NULL}, owner,
               parent && parent->context ? parent->context : context);
}

handle handle_of(enum handle_kind kind, void *driver_handle)
{
    SCOPED_MUTEX(&mutex);
    struct entry *entry = entry_for(kind, driver_handle, NULL);
    return entry ? entry->id : 0;
}

int handle_find(handle id, enum handle_kind kind, struct object *object)
{
    SCOPED_MUTEX(&mutex);
    const struct entry *entry = entry_of(id);
    enum handle_kind actual = entry ? entry->object.kind : KIND_NONE;
    if (actual == kind ||
        (kind == KIND_CODE && (actual == KIND_FUNCTION || actual == KIND_KERNEL)) ||
        (kind == KIND_BLAS_LT && actual == KIND_BLAS)) {
        *object = entry->object;
        refcounted_retain(object->data);
        return CUDA_SUCCESS;
    }
    if (kind == KIND_DEVICE)
        return NVML_ERROR_INVALID_ARGUMENT;
    return kind == KIND_CONTEXT ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_HANDLE;
}

int stream_of(handle id, CUstream *stream)
{
    struct object object = {.driver_handle = (void *)id};
    if (id > (uintptr_t)CU_STREAM_PER_THREAD)
        TRY(handle_find(id, KIND_STREAM, &object));
    *stream = object.driver_handle;
    return CUDA_SUCCESS;
}

void handle_attach(handle id, void *data)
{
    SCOPED_MUTEX(&mutex);
    struct entry *entry = entry_of(id);
    if (entry && !entry->object.data)
        entry->object.data = refcounted_retain(data);
}

static void destroy(struct entry *entry);

static void destroy_children(const struct entry *parent)
{
    if (!parent->has_children && parent->object.kind != KIND_CONTEXT)
        return;
    for (struct entry *entry = entries; entry < entries + used; entry++)
        if (entry->object.kind && (entry->owner == parent->id || entry->context == parent->id))
            destroy(entry);
}

static void destroy(struct entry *entry)
{
    destroy_children(entry);
    struct entry **link = bucket_of(entry->object.driver_handle);
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    refcounted_release(entry->object.data);
    *entry = (struct entry){.next = free_entries};
    free_entries = entry;
}

void handle_destroy(handle id)
{
    SCOPED_MUTEX(&mutex);
    if (entry_of(id))
        destroy(entry_of(id));
}

void handle_destroy_children(handle id)
{
    SCOPED_MUTEX(&mutex);
    if (entry_of(id))
        destroy_children(entry_of(id));
}
