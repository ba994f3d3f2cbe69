// What the simulated cuDNN's backend API requires of tensors, convolutions, graphs and executions.
// Any other operation may have any attributes.
#include "cudnn.h"

#define ATTR(name) CUDNN_ATTR_##name
#define KIND(name) CUDNN_BACKEND_##name##_DESCRIPTOR

static bool holds(const struct descriptor *descriptor, int name, int kind)
{
    const struct descriptor *held = descriptor_of(descriptor, name);
    return held && held->type == kind;
}

// Copies an attribute that must have exactly `count` numbers.
static int read_numbers(const struct descriptor *descriptor, int name, int64_t count,
                        int64_t numbers[CUDNN_DIM_MAX])
{
    const struct attribute *attribute = attribute_of(descriptor, name, CUDNN_TYPE_INT64);
    REQUIRE_VALID(attribute && count > 0 && count <= CUDNN_DIM_MAX &&
                  (int64_t)attribute->count == count);
    memcpy(numbers, attribute->elements, attribute->count * sizeof *numbers);
    return 0;
}

static int read_tensor(const struct descriptor *descriptor, struct tensor *tensor)
{
    REQUIRE_VALID(descriptor && descriptor->type == KIND(TENSOR));
    const struct attribute *dimensions =
        attribute_of(descriptor, ATTR(TENSOR_DIMENSIONS), CUDNN_TYPE_INT64);
    REQUIRE_VALID(dimensions &&
                  attribute_of(descriptor, ATTR(TENSOR_DATA_TYPE), CUDNN_TYPE_DATA_TYPE) &&
                  attribute_of(descriptor, ATTR(TENSOR_UNIQUE_ID), CUDNN_TYPE_INT64) &&
                  number_of(descriptor, ATTR(TENSOR_BYTE_ALIGNMENT), CUDNN_TYPE_INT64) > 0);
    *tensor = (struct tensor){
        .data_type = (int)number_of(descriptor, ATTR(TENSOR_DATA_TYPE), CUDNN_TYPE_DATA_TYPE),
        .rank = (int)dimensions->count};
    TRY(read_numbers(descriptor, ATTR(TENSOR_DIMENSIONS), tensor->rank, tensor->dimensions));
    TRY(read_numbers(descriptor, ATTR(TENSOR_STRIDES), tensor->rank, tensor->strides));
    return check_tensor(tensor);
}

// ---- Convolutions ----

struct convolution {
    int64_t rank; // of its spatial dimensions
    int64_t before[CUDNN_DIM_MAX], after[CUDNN_DIM_MAX];
    int64_t strides[CUDNN_DIM_MAX], dilations[CUDNN_DIM_MAX];
};

static bool is_within(int64_t number, int64_t least)
{
    return number >= least && number <= INT32_MAX;
}

static int read_convolution(const struct descriptor *descriptor, struct convolution *read)
{
    REQUIRE_VALID(
        descriptor && descriptor->type == KIND(CONVOLUTION) &&
        attribute_of(descriptor, ATTR(CONVOLUTION_COMP_TYPE), CUDNN_TYPE_DATA_TYPE) &&
        attribute_of(descriptor, ATTR(CONVOLUTION_CONV_MODE), CUDNN_TYPE_CONVOLUTION_MODE));
    read->rank = number_of(descriptor, ATTR(CONVOLUTION_SPATIAL_DIMS), CUDNN_TYPE_INT64);
    TRY(read_numbers(descriptor, ATTR(CONVOLUTION_PRE_PADDINGS), read->rank, read->before));
    TRY(read_numbers(descriptor, ATTR(CONVOLUTION_POST_PADDINGS), read->rank, read->after));
    TRY(read_numbers(descriptor, ATTR(CONVOLUTION_FILTER_STRIDES), read->rank, read->strides));
    TRY(read_numbers(descriptor, ATTR(CONVOLUTION_DILATIONS), read->rank, read->dilations));
    for (int64_t i = 0; i < read->rank; i++)
        REQUIRE_VALID(is_within(read->before[i], 0) && is_within(read->after[i], 0) &&
                      is_within(read->strides[i], 1) && is_within(read->dilations[i], 1));
    return 0;
}

// The arguments name the attributes that hold the convolution, its input, its filter and its
// output, or their gradients.
static int check_convolution(const struct descriptor *operation, int convolution_name, int x_name,
                             int w_name, int y_name)
{
    struct convolution convolution;
    struct tensor x;
    struct tensor w;
    struct tensor y;
    TRY(read_convolution(descriptor_of(operation, convolution_name), &convolution));
    TRY(read_tensor(descriptor_of(operation, x_name), &x));
    TRY(read_tensor(descriptor_of(operation, w_name), &w));
    TRY(read_tensor(descriptor_of(operation, y_name), &y));
    REQUIRE_SHAPE(x.rank == convolution.rank + 2 && w.rank == x.rank && y.rank == x.rank);
    REQUIRE_SHAPE(y.dimensions[0] == x.dimensions[0] && y.dimensions[1] == w.dimensions[0] &&
                  x.dimensions[1] % w.dimensions[1] == 0 &&
                  w.dimensions[0] % (x.dimensions[1] / w.dimensions[1]) == 0);
    for (int64_t i = 0; i < convolution.rank; i++) {
        int64_t padded = x.dimensions[i + 2] + convolution.before[i] + convolution.after[i];
        int64_t window = (w.dimensions[i + 2] - 1) * convolution.dilations[i] + 1;
        REQUIRE_SHAPE(padded >= window &&
                      y.dimensions[i + 2] == (padded - window) / convolution.strides[i] + 1);
    }
    return 0;
}

#define CHECK_CONVOLUTION(pass, x, w, y)                                                           \
    check_convolution(descriptor, ATTR(OPERATION_CONVOLUTION_##pass##_CONV_DESC),                  \
                      ATTR(OPERATION_CONVOLUTION_##pass##_##x),                                    \
                      ATTR(OPERATION_CONVOLUTION_##pass##_##w),                                    \
                      ATTR(OPERATION_CONVOLUTION_##pass##_##y))

// ---- Variant packs ----

struct bindings {
    size_t count;
    const int64_t *uids;
    void *const *pointers;
};

static int read_bindings(const struct descriptor *pack, struct bindings *bindings)
{
    const struct attribute *uids =
        attribute_of(pack, ATTR(VARIANT_PACK_UNIQUE_IDS), CUDNN_TYPE_INT64);
    const struct attribute *pointers =
        attribute_of(pack, ATTR(VARIANT_PACK_DATA_POINTERS), CUDNN_TYPE_VOID_PTR);
    REQUIRE_VALID(uids && pointers && uids->count == pointers->count);
    *bindings = (struct bindings){uids->count, (const int64_t *)uids->elements,
                                  (void *const *)pointers->elements};
    for (size_t i = 0; i < bindings->count; i++)
        for (size_t j = 0; j < i; j++)
            REQUIRE(bindings->uids[i] != bindings->uids[j],
                    CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES);
    return 0;
}

int check_descriptor(const struct descriptor *descriptor)
{
    bool complete = true;
    switch (descriptor->type) {
    case KIND(TENSOR):
        return read_tensor(descriptor, &(struct tensor){0});
    case KIND(CONVOLUTION):
        return read_convolution(descriptor, &(struct convolution){0});
    case KIND(OPERATION_CONVOLUTION_FORWARD):
        return CHECK_CONVOLUTION(FORWARD, X, W, Y);
    case KIND(OPERATION_CONVOLUTION_BACKWARD_DATA):
        return CHECK_CONVOLUTION(BWD_DATA, DX, W, DY);
    case KIND(OPERATION_CONVOLUTION_BACKWARD_FILTER):
        return CHECK_CONVOLUTION(BWD_FILTER, X, DW, DY);
    case KIND(VARIANT_PACK):
        return read_bindings(descriptor, &(struct bindings){0});
    case KIND(OPERATIONGRAPH):
        complete = descriptor_of(descriptor, ATTR(OPERATIONGRAPH_OPS));
        break;
    case KIND(ENGINEHEUR):
        complete = holds(descriptor, ATTR(ENGINEHEUR_OPERATION_GRAPH), KIND(OPERATIONGRAPH)) &&
                   attribute_of(descriptor, ATTR(ENGINEHEUR_MODE), CUDNN_TYPE_HEUR_MODE);
        break;
    case KIND(ENGINE):
        complete = holds(descriptor, ATTR(ENGINE_OPERATION_GRAPH), KIND(OPERATIONGRAPH)) &&
                   number_of(descriptor, ATTR(ENGINE_GLOBAL_INDEX), CUDNN_TYPE_INT64) == 0;
        break;
    case KIND(ENGINECFG):
        complete = holds(descriptor, ATTR(ENGINECFG_ENGINE), KIND(ENGINE));
        break;
    case KIND(EXECUTION_PLAN):
        complete = holds(descriptor, ATTR(EXECUTION_PLAN_ENGINE_CONFIG), KIND(ENGINECFG));
        break;
    }
    return complete ? 0 : CUDNN_STATUS_BAD_PARAM;
}

// ---- Execution ----

static int check_binding(const struct dnn *dnn, const struct descriptor *descriptor,
                         const struct bindings *bindings)
{
    struct tensor tensor;
    TRY(read_tensor(descriptor, &tensor));
    int64_t uid = number_of(descriptor, ATTR(TENSOR_UNIQUE_ID), CUDNN_TYPE_INT64);
    size_t i = 0;
    while (i < bindings->count && bindings->uids[i] != uid)
        i++;
    REQUIRE(i < bindings->count && bindings->pointers[i], CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    const void *data = bindings->pointers[i];
    if (number_of(descriptor, ATTR(TENSOR_IS_BY_VALUE), CUDNN_TYPE_BOOLEAN)) {
        // The real library reads it too, and so would crash on a device address.
        for (size_t at = 0; at < dnn_data_bytes(tensor.data_type); at++)
            (void)((const volatile char *)data)[at];
        return 0;
    }
    // NVIDIA's own frontend packs attention's sequence lengths closer than it declares.
    int64_t alignment = tensor.data_type == CUDNN_DATA_INT32
                            ? (int64_t)sizeof(int32_t)
                            : number_of(descriptor, ATTR(TENSOR_BYTE_ALIGNMENT), CUDNN_TYPE_INT64);
    REQUIRE((uintptr_t)data % (uint64_t)alignment == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
    return check_tensor_data(dnn, &tensor, data);
}

// Checks every tensor that a descriptor leads to, except those that stay inside the graph.
static int check_bindings(const struct dnn *dnn, const struct descriptor *descriptor,
                          const struct bindings *bindings)
{
    if (descriptor->type == KIND(TENSOR) &&
        !number_of(descriptor, ATTR(TENSOR_IS_VIRTUAL), CUDNN_TYPE_BOOLEAN))
        TRY(check_binding(dnn, descriptor, bindings));
    for (const struct attribute *each = descriptor->attributes; each; each = each->next)
        for (size_t i = 0; each->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < each->count; i++)
            TRY(check_bindings(dnn, ((struct descriptor *const *)each->elements)[i], bindings));
    return 0;
}

EXPORT int cudnnBackendExecute(struct dnn *dnn, struct descriptor *plan, struct descriptor *pack)
{
    struct bindings bindings;
    REQUIRE(dnn && plan && pack, CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
    REQUIRE(plan->finalized && pack->finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED);
    REQUIRE_VALID(plan->type == KIND(EXECUTION_PLAN) && pack->type == KIND(VARIANT_PACK));
    TRY(read_bindings(pack, &bindings));
    TRY(check_bindings(dnn, plan, &bindings));
    void *workspace = (void *)number_of(pack, ATTR(VARIANT_PACK_WORKSPACE), CUDNN_TYPE_VOID_PTR);
    REQUIRE_VALID(is_on_device(workspace, WORKSPACE_BYTES, dnn->stream));
    return run_operation(dnn);
}
