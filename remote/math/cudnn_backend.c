// cuDNN's backend API. A descriptor collects its attributes here, and reaches the worker in one
// call when it is finalized. A variant pack is never created there: it travels with the execution.
#include <stdatomic.h>

#include "client.h"

#define REQUIRE_MEMORY(pointer) REQUIRE(pointer, math_client.out_of_memory)

struct descriptor {
    int type;
    _Atomic size_t references; // the application's, and one for each attribute that holds it
    bool finalized;
    handle id;
    char *attributes; // as on the wire, but with pointers to descriptors in place of their IDs
    size_t bytes;
    struct dnn_scalars scalars;
    atomic_bool has_run; // for a plan
};

// Iterates over the attributes in a buffer.
#define FOR_EACH_ATTRIBUTE(name, buffer, bytes)                                                    \
    for (struct dnn_attribute *name = (void *)(buffer);                                            \
         (uintptr_t)name < (uintptr_t)(buffer) + (bytes);                                          \
         name = (void *)((char *)(name + 1) + attribute_bytes(name)))

// Only a variant pack has pointers, and those never cross the wire as attributes.
static size_t element_bytes(int type)
{
    return type == CUDNN_TYPE_VOID_PTR ? sizeof(void *) : dnn_element_bytes(type);
}

static size_t attribute_bytes(const struct dnn_attribute *attribute)
{
    return (attribute->count * element_bytes(attribute->type) + 7) & ~7ULL;
}

static struct descriptor **descriptors_in(struct dnn_attribute *attribute, size_t *count)
{
    *count = attribute->type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? attribute->count : 0;
    return (struct descriptor **)(attribute + 1);
}

static void release(struct descriptor *descriptor);

static void drop_attributes(struct descriptor *descriptor)
{
    FOR_EACH_ATTRIBUTE (attribute, descriptor->attributes, descriptor->bytes) {
        size_t count;
        struct descriptor **held = descriptors_in(attribute, &count);
        for (size_t i = 0; i < count; i++)
            release(held[i]);
    }
    free(descriptor->attributes);
    descriptor->attributes = NULL;
    descriptor->bytes = 0;
}

static void release(struct descriptor *descriptor)
{
    if (!descriptor || atomic_fetch_sub(&descriptor->references, 1) > 1)
        return;
    drop_attributes(descriptor);
    if (descriptor->id)
        ask_dnn_destroy_descriptor((void *)descriptor->id);
    free(descriptor);
}

EXPORT int cudnnBackendCreateDescriptor(int type, struct descriptor **created)
{
    REQUIRE(created, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    *created = calloc(1, sizeof **created);
    REQUIRE_MEMORY(*created);
    (*created)->type = type;
    (*created)->references = 1;
    return 0;
}

EXPORT int cudnnBackendDestroyDescriptor(struct descriptor *descriptor)
{
    release(descriptor);
    return 0;
}

static int check_settable(const struct descriptor *descriptor, int name, int type)
{
    if (descriptor->type != CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
        return dnn_element_bytes(type) && type != CUDNN_TYPE_CHAR
                   ? 0
                   : NOT_SUPPORTED("a cuDNN attribute that holds a pointer or a serialized plan");
    if (name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)
        return type == CUDNN_TYPE_INT64 ? 0 : CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE;
    if (name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS || name == CUDNN_ATTR_VARIANT_PACK_WORKSPACE)
        return type == CUDNN_TYPE_VOID_PTR ? 0 : CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE;
    return NOT_SUPPORTED("a cuDNN variant pack with intermediates or overridden shapes");
}

// The worker checks an attribute's name and value when the descriptor is finalized.
EXPORT int cudnnBackendSetAttribute(struct descriptor *descriptor, int name, int type,
                                    int64_t count, const void *elements)
{
    REQUIRE(descriptor && (elements || !count), CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    REQUIRE_VALID(!descriptor->finalized && count >= 0 && count <= DNN_MAX_ELEMENTS);
    TRY(check_settable(descriptor, name, type));
    struct dnn_attribute header = {name, type, (uint64_t)count};
    size_t bytes = sizeof header + attribute_bytes(&header);
    char *grown = realloc(descriptor->attributes, descriptor->bytes + bytes);
    REQUIRE_MEMORY(grown);
    descriptor->attributes = grown;
    struct dnn_attribute *attribute = memset(grown + descriptor->bytes, 0, bytes);
    *attribute = header;
    if (count)
        memcpy(attribute + 1, elements, header.count * element_bytes(type));
    uint64_t *words = (uint64_t *)(attribute + 1);
    for (int64_t i = 0; type == CUDNN_TYPE_HANDLE && i < count; i++)
        words[i] = words[i] ? ((const struct math_state *)words[i])->id : 0;
    size_t held_count;
    struct descriptor **held = descriptors_in(attribute, &held_count);
    for (size_t i = 0; i < held_count; i++) {
        REQUIRE(held[i], CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
        REQUIRE(held[i]->id, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    }
    for (size_t i = 0; i < held_count; i++)
        held[i]->references++;
    descriptor->bytes += bytes;
    return 0;
}

static int create_on_worker(struct descriptor *descriptor)
{
    TRY(open_library(&(struct math_version){0}));
    SCOPED_FREE char *sent = malloc(descriptor->bytes + 1);
    REQUIRE_MEMORY(sent);
    if (descriptor->bytes)
        memcpy(sent, descriptor->attributes, descriptor->bytes);
    FOR_EACH_ATTRIBUTE (attribute, sent, descriptor->bytes) {
        size_t count;
        struct descriptor **held = descriptors_in(attribute, &count);
        for (size_t i = 0; i < count; i++)
            held[i] = (struct descriptor *)held[i]->id;
    }
    TRY(ask_dnn_finalize(descriptor->type, sent, descriptor->bytes, &descriptor->id,
                         &descriptor->scalars));
    drop_attributes(descriptor);
    return 0;
}

EXPORT int cudnnBackendFinalize(struct descriptor *descriptor)
{
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    if (!descriptor->finalized && descriptor->type != CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
        TRY(create_on_worker(descriptor));
    descriptor->finalized = true;
    return 0;
}

// ---- Reading attributes ----

static int get_descriptors(handle id, int name, unsigned count, int64_t *found,
                           struct descriptor **receivers)
{
    SCOPED_FREE struct dnn_reference *references = calloc(count + 1, sizeof *references);
    SCOPED_FREE handle *ids = calloc(count + 1, sizeof *ids);
    REQUIRE_MEMORY(references && ids);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(receivers[i], CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
        references[i] = (struct dnn_reference){receivers[i]->id, receivers[i]->type};
    }
    unsigned filled = count;
    TRY(ask_dnn_get_descriptors(id, name, references, count * sizeof *references, found, &filled,
                                ids));
    for (unsigned i = 0; i < filled && i < count; i++) {
        receivers[i]->id = ids[i];
        receivers[i]->finalized = true;
    }
    return 0;
}

EXPORT int cudnnBackendGetAttribute(struct descriptor *descriptor, int name, int type,
                                    int64_t capacity, int64_t *count, void *elements)
{
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    REQUIRE(descriptor->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    REQUIRE_VALID(capacity >= 0);
    if (!descriptor->id || !dnn_element_bytes(type) || type == CUDNN_TYPE_HANDLE ||
        capacity > DNN_MAX_ELEMENTS)
        return NOT_SUPPORTED(
            "reading a cuDNN handle, pointer or serialized plan from a descriptor");
    int64_t *found = count ? count : &(int64_t){0};
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
        return get_descriptors(descriptor->id, name, elements ? (unsigned)capacity : 0, found,
                               elements);
    // An application that wants only the count may give a capacity and no array.
    unsigned bytes = (unsigned)capacity * (unsigned)dnn_element_bytes(type);
    char unwanted[elements ? 1 : bytes + 1];
    return ask_dnn_get_values((void *)descriptor->id, name, type, found, &bytes,
                              elements ? elements : unwanted);
}

// ---- Execution ----

struct variant_pack {
    const int64_t *uids;
    void *const *pointers;
    size_t uid_count, pointer_count;
    void *workspace;
};

static struct variant_pack unpack(const struct descriptor *descriptor)
{
    struct variant_pack pack = {0};
    FOR_EACH_ATTRIBUTE (attribute, descriptor->attributes, descriptor->bytes) {
        if (attribute->name == CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS) {
            pack.uids = (const int64_t *)(attribute + 1);
            pack.uid_count = attribute->count;
        } else if (attribute->name == CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS) {
            pack.pointers = (void *const *)(attribute + 1);
            pack.pointer_count = attribute->count;
        } else if (attribute->count) {
            pack.workspace = *(void **)(attribute + 1);
        }
    }
    return pack;
}

// A plan waits for its result until it has once succeeded, because PyTorch chooses among plans by
// trying them.
EXPORT int cudnnBackendExecute(struct math_state *state, struct descriptor *plan,
                               struct descriptor *variant_pack)
{
    REQUIRE(plan && variant_pack, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    REQUIRE(plan->finalized && variant_pack->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    struct variant_pack pack = unpack(variant_pack);
    REQUIRE_VALID(pack.uid_count == pack.pointer_count);
    struct dnn_binding bindings[pack.uid_count + 1];
    for (size_t i = 0; i < pack.uid_count; i++) {
        size_t bytes = dnn_scalar_bytes(&plan->scalars, pack.uids[i]);
        REQUIRE(pack.pointers[i] || !bytes, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
        bindings[i] =
            (struct dnn_binding){pack.uids[i], scalar_at(pack.pointers[i], bytes).words[0]};
    }
    TRY(ask_dnn_execute(state, plan->id, pack.workspace, bindings,
                        pack.uid_count * sizeof *bindings, !plan->has_run));
    plan->has_run = true;
    return 0;
}
