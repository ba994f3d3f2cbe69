// The descriptors of the simulated cuDNN's backend API, which are lists of attributes. Every graph
// has one engine, with no knobs.
#include <stdatomic.h>

#include "cudnn.h"

#define ATTR(name) CUDNN_ATTR_##name
#define REQUIRE_MEMORY(pointer) REQUIRE(pointer, CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED)

enum { MAX_ELEMENTS = 1 << 16 };

static size_t element_bytes(int type)
{
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR:
        return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
        return 8;
    case CUDNN_TYPE_FRACTION:
        return 16;
    default:
        return 4;
    }
}

const struct attribute *attribute_of(const struct descriptor *descriptor, int name, int type)
{
    const struct attribute *attribute = descriptor->attributes;
    while (attribute && attribute->name != name)
        attribute = attribute->next;
    return attribute && attribute->type == type ? attribute : NULL;
}

int64_t number_of(const struct descriptor *descriptor, int name, int type)
{
    const struct attribute *attribute = attribute_of(descriptor, name, type);
    int64_t number = 0;
    if (attribute && attribute->count)
        memcpy(&number, attribute->elements, min_u64(element_bytes(type), sizeof number));
    return number;
}

struct descriptor *descriptor_of(const struct descriptor *descriptor, int name)
{
    return (struct descriptor *)number_of(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR);
}

EXPORT int cudnnBackendCreateDescriptor(int type, struct descriptor **created)
{
    REQUIRE(created, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    REQUIRE(type >= 0 && type <= CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, CUDNN_STATUS_NOT_SUPPORTED);
    *created = calloc(1, sizeof **created);
    REQUIRE_MEMORY(*created);
    (*created)->type = type;
    (*created)->references = 1;
    return 0;
}

EXPORT int cudnnBackendDestroyDescriptor(struct descriptor *descriptor)
{
    if (!descriptor || atomic_fetch_sub(&descriptor->references, 1) > 1)
        return 0;
    for (struct attribute *attribute = descriptor->attributes, *next; attribute; attribute = next) {
        next = attribute->next;
        for (size_t i = 0; attribute->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < attribute->count;
             i++)
            cudnnBackendDestroyDescriptor(((struct descriptor **)attribute->elements)[i]);
        free(attribute);
    }
    free(descriptor);
    return 0;
}

// An attribute of the wrong type counts as missing, when the descriptor is finalized.
EXPORT int cudnnBackendSetAttribute(struct descriptor *descriptor, int name, int type,
                                    int64_t count, const void *elements)
{
    REQUIRE(descriptor && (elements || !count), CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    REQUIRE_VALID(!descriptor->finalized && count >= 0 && count <= MAX_ELEMENTS);
    struct descriptor *const *held = elements;
    size_t held_count = type == CUDNN_TYPE_BACKEND_DESCRIPTOR ? (size_t)count : 0;
    for (size_t i = 0; i < held_count; i++)
        REQUIRE(held[i] && held[i]->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    size_t bytes = (size_t)count * element_bytes(type);
    struct attribute *attribute = malloc(sizeof *attribute + bytes);
    REQUIRE_MEMORY(attribute);
    *attribute = (struct attribute){name, type, (size_t)count, descriptor->attributes};
    if (bytes)
        memcpy(attribute->elements, elements, bytes);
    descriptor->attributes = attribute;
    for (size_t i = 0; i < held_count; i++)
        held[i]->references++;
    return 0;
}

EXPORT int cudnnBackendFinalize(struct descriptor *descriptor)
{
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    TRY(check_descriptor(descriptor));
    descriptor->finalized = true;
    return 0;
}

// ---- Reading attributes ----

static int copy_attributes(struct descriptor *to, const struct descriptor *from)
{
    REQUIRE_VALID(to && to->type == from->type);
    for (const struct attribute *each = from->attributes; each; each = each->next)
        if (!attribute_of(to, each->name, each->type))
            TRY(cudnnBackendSetAttribute(to, each->name, each->type, (int64_t)each->count,
                                         each->elements));
    to->finalized = true;
    return 0;
}

static int fill_configuration(struct descriptor *configuration, struct descriptor *graph)
{
    struct descriptor *engine;
    REQUIRE_VALID(configuration && configuration->type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    TRY(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
    int status =
        cudnnBackendSetAttribute(engine, ATTR(ENGINE_OPERATION_GRAPH), CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph)
            ?: cudnnBackendSetAttribute(engine, ATTR(ENGINE_GLOBAL_INDEX), CUDNN_TYPE_INT64, 1, &(int64_t){0})
            ?: cudnnBackendFinalize(engine)
            ?: cudnnBackendSetAttribute(configuration, ATTR(ENGINECFG_ENGINE), CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    cudnnBackendDestroyDescriptor(engine);
    return status ?: cudnnBackendFinalize(configuration);
}

// The attributes that the library works out. Each has at most one element.
static const struct computed {
    int owner, name, type, count;
    int64_t value;
} computed[] = {
#define COMPUTED(owner, name, type, count, value)                                                  \
    {CUDNN_BACKEND_##owner##_DESCRIPTOR, ATTR(name), CUDNN_TYPE_##type, count, value}
    COMPUTED(OPERATIONGRAPH, OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, INT64, 1, 1),
    COMPUTED(ENGINEHEUR, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 1, 0),
    COMPUTED(ENGINE, ENGINE_KNOB_INFO, BACKEND_DESCRIPTOR, 0, 0),
    COMPUTED(ENGINE, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, 0, 0),
    COMPUTED(ENGINE, ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, 0, 0),
    COMPUTED(ENGINECFG, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, 0, 0),
    COMPUTED(ENGINECFG, ENGINECFG_WORKSPACE_SIZE, INT64, 1, WORKSPACE_BYTES),
    COMPUTED(ENGINECFG, ENGINECFG_SHARED_MEMORY_USED, INT32, 1, 0),
    COMPUTED(EXECUTION_PLAN, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, WORKSPACE_BYTES),
};

static int get_computed(const struct descriptor *descriptor, const struct computed *row,
                        bool has_room, void *elements)
{
    if (!row->count || !has_room)
        return 0;
    if (row->name == ATTR(ENGINEHEUR_RESULTS))
        return fill_configuration(*(struct descriptor **)elements,
                                  descriptor_of(descriptor, ATTR(ENGINEHEUR_OPERATION_GRAPH)));
    memcpy(elements, &row->value, element_bytes(row->type));
    return 0;
}

EXPORT int cudnnBackendGetAttribute(struct descriptor *descriptor, int name, int type,
                                    int64_t capacity, int64_t *count, void *elements)
{
    REQUIRE(descriptor, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    REQUIRE(descriptor->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    REQUIRE_VALID(capacity >= 0);
    int64_t *found = count ? count : &(int64_t){0};
    if (!elements) // it asks only for the count
        capacity = 0;
    for (const struct computed *row = computed; row < computed + sizeof computed / sizeof *row;
         row++) {
        if (row->owner != descriptor->type || row->name != name)
            continue;
        REQUIRE(type == row->type, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE);
        *found = row->count;
        return get_computed(descriptor, row, capacity > 0, elements);
    }
    const struct attribute *attribute = attribute_of(descriptor, name, type);
    REQUIRE_VALID(attribute);
    *found = (int64_t)attribute->count;
    size_t copied = min_u64(attribute->count, (uint64_t)capacity);
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR && copied)
        memcpy(elements, attribute->elements, copied * element_bytes(type));
    for (size_t i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < copied; i++)
        TRY(copy_attributes(((struct descriptor **)elements)[i],
                            ((struct descriptor *const *)attribute->elements)[i]));
    return 0;
}
