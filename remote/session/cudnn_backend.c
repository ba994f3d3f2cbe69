// cuDNN's backend API. cuDNN reads a tensor that is passed by value from host memory, so each
// descriptor's handle keeps a list of such tensors, which it inherits from those that it was built
// from. An execution gives cuDNN our own copy of each, and device memory for every other tensor.
#include <string.h>

#include "serve_math.h"

// Guards the lists, which change when a descriptor receives another's attribute.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int add_scalar(struct dnn_scalars *scalars, int64_t uid, uint64_t bytes)
{
    if (dnn_scalar_bytes(scalars, uid))
        return CUDA_SUCCESS;
    REQUIRE(scalars->count < DNN_MAX_SCALARS, CUDNN_STATUS_NOT_SUPPORTED);
    scalars->list[scalars->count].uid = uid;
    scalars->list[scalars->count++].bytes = bytes;
    return CUDA_SUCCESS;
}

static int inherit_scalars(struct dnn_scalars *heir, const struct dnn_scalars *from)
{
    SCOPED_MUTEX(&mutex);
    for (size_t i = 0; i < from->count; i++)
        TRY(add_scalar(heir, from->list[i].uid, from->list[i].bytes));
    return CUDA_SUCCESS;
}

static void destroy_scoped(void **descriptor)
{
    if (*descriptor)
        MATH_CALL(cudnnBackendDestroyDescriptor, *descriptor);
}

#define SCOPED_DESCRIPTOR __attribute__((cleanup(destroy_scoped))) void *

// Moves a descriptor into the handle table.
static int adopt(void **descriptor, const struct dnn_scalars *scalars, handle *id)
{
    SCOPED_REF struct dnn_scalars *kept = refcounted_new(sizeof *kept);
    CHECK_OR_FAIL(kept, OUT_OF_MEMORY);
    *kept = *scalars;
    *id = handle_new(KIND_DNN_DESCRIPTOR, *descriptor, kept);
    CHECK_OR_FAIL(*id, OUT_OF_MEMORY);
    *descriptor = NULL;
    return CUDA_SUCCESS;
}

// ---- Building descriptors ----

// What a tensor's attributes say about passing it by value.
struct tensor_facts {
    int64_t uid;
    int32_t data_type;
    bool by_value, has_several_elements;
};

static void note_tensor_fact(struct tensor_facts *facts, const struct dnn_attribute *attribute,
                             const uint64_t *words)
{
    if (!attribute->count)
        return;
    if (attribute->name == CUDNN_ATTR_TENSOR_UNIQUE_ID)
        facts->uid = (int64_t)words[0];
    else if (attribute->name == CUDNN_ATTR_TENSOR_DATA_TYPE)
        facts->data_type = (int32_t)words[0];
    else if (attribute->name == CUDNN_ATTR_TENSOR_IS_BY_VALUE)
        facts->by_value |= words[0] != 0;
    else if (attribute->name == CUDNN_ATTR_TENSOR_DIMENSIONS)
        for (size_t i = 0; i < dnn_padded_bytes(attribute) / sizeof *words; i++)
            facts->has_several_elements |= words[i] != 1;
}

// Replaces the IDs among an attribute's elements with the library's objects.
static int resolve_elements(const struct dnn_attribute *attribute, uint64_t *words,
                            struct dnn_scalars *scalars)
{
    bool are_handles = attribute->type == CUDNN_TYPE_HANDLE;
    if (!are_handles && attribute->type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
        return CUDA_SUCCESS;
    for (size_t i = 0; i < attribute->count; i++) {
        SCOPED_OBJECT(object, words[i], are_handles ? KIND_DNN : KIND_DNN_DESCRIPTOR);
        if (!are_handles)
            TRY(inherit_scalars(scalars, object.data));
        words[i] = (uintptr_t)object.driver_handle;
    }
    return CUDA_SUCCESS;
}

// cuDNN checks that an attribute has the type which its name requires.
static int set_attributes(void *descriptor, struct cursor from, struct dnn_scalars *scalars)
{
    struct tensor_facts facts = {0};
    while (from.at < from.end) {
        struct dnn_attribute attribute = {0};
        cursor_get(&from, &attribute, sizeof attribute);
        uint64_t *words = (uint64_t *)cursor_skip(&from, dnn_padded_bytes(&attribute));
        CHECK_ARGUMENT(words && attribute.count <= DNN_MAX_ELEMENTS);
        CHECK_OR_FAIL(dnn_element_bytes(attribute.type) && attribute.type != CUDNN_TYPE_CHAR,
                      NOT_SUPPORTED);
        note_tensor_fact(&facts, &attribute, words);
        TRY(resolve_elements(&attribute, words, scalars));
        TRY(MATH_CALL(cudnnBackendSetAttribute, descriptor, attribute.name, attribute.type,
                      (int64_t)attribute.count, attribute.count ? words : NULL));
    }
    if (!facts.by_value)
        return CUDA_SUCCESS;
    REQUIRE(!facts.has_several_elements && dnn_data_bytes(facts.data_type),
            CUDNN_STATUS_NOT_SUPPORTED);
    return add_scalar(scalars, facts.uid, dnn_data_bytes(facts.data_type));
}

int serve_dnn_finalize(int type, const void *attributes, size_t bytes, handle *id,
                       struct dnn_scalars *scalars)
{
    SCOPED_DESCRIPTOR descriptor = NULL;
    CHECK_ARGUMENT(type != CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    TRY(MATH_CALL(cudnnBackendCreateDescriptor, type, &descriptor));
    char *start = (char *)attributes; // it is in our own arena
    TRY(set_attributes(descriptor, (struct cursor){start, start + bytes, false}, scalars));
    TRY(MATH_CALL(cudnnBackendFinalize, descriptor));
    return adopt(&descriptor, scalars, id);
}

int serve_dnn_destroy_descriptor(void *descriptor)
{
    CHECK_ARGUMENT(descriptor);
    return MATH_CALL(cudnnBackendDestroyDescriptor, descriptor);
}

// ---- Reading attributes ----

// The buffer has room for the widest type, whichever the attribute really has.
int serve_dnn_get_values(void *descriptor, int name, int type, int64_t *found, unsigned *bytes,
                         char *values)
{
    enum { WIDEST_ELEMENT = 16 };
    size_t each = dnn_element_bytes(type);
    CHECK_ARGUMENT(descriptor && each && type != CUDNN_TYPE_HANDLE &&
                   type != CUDNN_TYPE_BACKEND_DESCRIPTOR && *bytes / each <= DNN_MAX_ELEMENTS);
    size_t capacity = *bytes / each;
    SCOPED_FREE char *buffer = calloc(capacity + 1, WIDEST_ELEMENT);
    CHECK_OR_FAIL(buffer, OUT_OF_MEMORY);
    *found = (int64_t)capacity;
    TRY(MATH_CALL(cudnnBackendGetAttribute, descriptor, name, type, (int64_t)capacity, found,
                  capacity ? buffer : NULL));
    *bytes = (unsigned)(min_u64((uint64_t)*found, capacity) * each);
    if (*bytes)
        memcpy(values, buffer, *bytes);
    return CUDA_SUCCESS;
}

// The descriptors that are to receive an attribute. Those that are not adopted are destroyed.
struct receivers {
    size_t count;
    void *all[DNN_MAX_ELEMENTS], *created[DNN_MAX_ELEMENTS];
};

static void destroy_created(struct receivers *receivers)
{
    for (size_t i = 0; i < receivers->count; i++)
        destroy_scoped(&receivers->created[i]);
}

static int add_receiver(struct receivers *receivers, struct dnn_reference reference,
                        const struct dnn_scalars *scalars)
{
    size_t i = receivers->count++;
    if (reference.id) {
        SCOPED_OBJECT(existing, reference.id, KIND_DNN_DESCRIPTOR);
        receivers->all[i] = existing.driver_handle;
        return inherit_scalars(existing.data, scalars);
    }
    TRY(MATH_CALL(cudnnBackendCreateDescriptor, (int)reference.type, &receivers->created[i]));
    receivers->all[i] = receivers->created[i];
    return CUDA_SUCCESS;
}

int serve_dnn_get_descriptors(handle id, int name, const void *list, size_t bytes, int64_t *found,
                              unsigned *count, handle *ids)
{
    SCOPED_OBJECT(source, id, KIND_DNN_DESCRIPTOR);
    const struct dnn_reference *references = list;
    CHECK_ARGUMENT(*count <= DNN_MAX_ELEMENTS && bytes == *count * sizeof *references);
    struct dnn_scalars scalars = {0};
    TRY(inherit_scalars(&scalars, source.data));
    __attribute__((cleanup(destroy_created))) struct receivers receivers = {0};
    for (size_t i = 0; i < *count; i++)
        TRY(add_receiver(&receivers, references[i], &scalars));
    *found = *count;
    TRY(MATH_CALL(cudnnBackendGetAttribute, source.driver_handle, name,
                  CUDNN_TYPE_BACKEND_DESCRIPTOR, *count, found, *count ? receivers.all : NULL));
    *count = (unsigned)min_u64((uint64_t)*found, *count);
    for (size_t i = 0; i < *count; i++) {
        ids[i] = references[i].id;
        if (!ids[i])
            TRY(adopt(&receivers.created[i], &scalars, &ids[i]));
    }
    return CUDA_SUCCESS;
}

int serve_dnn_last_error(char *text, unsigned size)
{
    static void *_Atomic cache;
    __typeof__(cudnnGetLastErrorString) *get = math_function(&cache, "cudnnGetLastErrorString");
    if (get && size)
        get(text, size);
    return CUDA_SUCCESS;
}

// ---- Execution ----

int serve_dnn_execute(void *dnn, handle id, const void *workspace, const void *list, size_t bytes,
                      bool wait)
{
    (void)wait;
    SCOPED_OBJECT(plan, id, KIND_DNN_DESCRIPTOR);
    const struct dnn_binding *bindings = list;
    int64_t count = (int64_t)(bytes / sizeof *bindings);
    struct dnn_scalars scalars = {0};
    TRY(inherit_scalars(&scalars, plan.data));
    int64_t uids[count + 1];
    const void *pointers[count + 1];
    for (int64_t i = 0; i < count; i++) {
        bool by_value = dnn_scalar_bytes(&scalars, bindings[i].uid);
        if (!by_value)
            TRY(check_device_address(bindings[i].value));
        uids[i] = bindings[i].uid;
        pointers[i] = by_value ? &bindings[i].value : (const void *)bindings[i].value;
    }
    SCOPED_DESCRIPTOR pack = NULL;
    TRY(MATH_CALL(cudnnBackendCreateDescriptor, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack));
    TRY(MATH_CALL(cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                  CUDNN_TYPE_VOID_PTR, count, pointers));
    TRY(MATH_CALL(cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS,
                  CUDNN_TYPE_INT64, count, uids));
    TRY(MATH_CALL(cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
                  CUDNN_TYPE_VOID_PTR, 1, &workspace));
    TRY(MATH_CALL(cudnnBackendFinalize, pack));
    return MATH_CALL(cudnnBackendExecute, dnn, plan.driver_handle, pack);
}
