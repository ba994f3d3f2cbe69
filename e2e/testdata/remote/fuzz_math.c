// The fuzzer's arguments for cuBLAS, cuBLASLt and cuDNN. They are nearly right, so that requests
// get past the libraries' own checks, and each has a small chance of being anything.
#include "fuzz.h"

static bool is_exact; // while the plan is being built

static uint64_t mostly(uint64_t value)
{
    return is_exact || below(40) ? value : wild();
}

// A wild size would only keep the simulator multiplying for hours.
static uint64_t mostly_small(uint64_t value)
{
    return is_exact || below(40) ? value : ONE_OF(0, below(70), UINT64_MAX);
}

static uint64_t any_address(void)
{
    return mostly(kept[KIND_NONE][below(KEPT)]);
}

static struct scalar any_scalar(void)
{
    return (struct scalar){{ONE_OF(0x3f800000, 0x3f800000, any_address(), wild()), wild()}};
}

#define PUT(type, ...) cursor_put(body, &(type){__VA_ARGS__}, sizeof(type))

static void put_problem(struct cursor *body)
{
    struct lt_problem problem = {{ONE_OF(0, 0, 1 << CUBLASLT_MATMUL_DESC_POINTER_MODE,
                                         3 << CUBLASLT_MATMUL_DESC_EPILOGUE, 1ULL << below(64)),
                                  {CUBLAS_COMPUTE_32F, CUDA_R_32F, mostly_small(below(5))}},
                                 {{0}}};
    problem.operation.values[CUBLASLT_MATMUL_DESC_EPILOGUE] = CUBLASLT_EPILOGUE_BIAS;
    problem.operation.values[CUBLASLT_MATMUL_DESC_BIAS_POINTER] = ONE_OF(any_address(), wild());
    for (size_t i = 0; i < LT_MATRICES; i++)
        problem.layouts[i] = (struct lt_layout){mostly(0), {CUDA_R_32F, 0, 2, 2, mostly(2)}};
    cursor_put(body, &problem, sizeof problem);
}

// ---- A plan: each descriptor holds the one before it ----

static void put_attribute(struct cursor *list, int name, int type, uint64_t value)
{
    struct dnn_attribute attribute = {(int32_t)mostly_small((uint64_t)name),
                                      (int32_t)mostly_small((uint64_t)type), mostly(1)};
    cursor_put(list, &attribute, sizeof attribute);
    cursor_put_number(list, mostly(value));
}

static const struct step {
    int type, holds;
} steps[] = {
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR, 0},
    {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_ATTR_OPERATIONGRAPH_OPS},
    {CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_OPERATION_GRAPH},
    {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE},
    {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG},
};
static const struct step *step = steps;

static void put_attributes(struct cursor *list)
{
    if (step->holds) {
        put_attribute(list, step->holds, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                      kept[KIND_DNN_DESCRIPTOR][0]);
        put_attribute(list, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, kept[KIND_DNN][0]);
        return;
    }
    put_attribute(list, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    put_attribute(list, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, below(2));
    put_attribute(list, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 1);
    put_attribute(list, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 1);
    put_attribute(list, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 7);
    put_attribute(list, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 4);
}

static void put_bytes(struct cursor *body, enum call_id id)
{
    char bytes[256];
    struct cursor list = {bytes, bytes + sizeof bytes, false};
    if (id == CALL_dnn_finalize) {
        put_attributes(&list);
    } else if (id == CALL_dnn_execute) {
        cursor_put_number(&list, mostly(7));
        cursor_put_number(&list, ONE_OF(any_address(), wild()));
    } else {
        cursor_put_number(&list, ONE_OF(0, 0, any_handle(KIND_DNN_DESCRIPTOR)));
        cursor_put_number(&list, mostly(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    }
    cursor_put_number(body, (uint64_t)(list.at - bytes));
    cursor_put(body, bytes, (size_t)(list.at - bytes));
}

static uint64_t plain_number(enum call_id id, int i)
{
    if (id == CALL_dnn_finalize) {
        step = &steps[below(sizeof steps / sizeof *steps)];
        return mostly((uint64_t)step->type);
    }
    if (id == CALL_dnn_get_descriptors)
        return mostly(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    if (id == CALL_dnn_get_values)
        return i == 1 ? ONE_OF(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, below(1000))
                      : ONE_OF(CUDNN_TYPE_INT64, below(32));
    return mostly_small(1);
}

static bool put_converted(struct cursor *body, const struct argument *argument)
{
    switch (argument->conversion) {
    case CONVERT_STATE:
        PUT(struct math_state, any_handle(argument->handle_kind),
            ONE_OF(0, 0, any_handle(KIND_STREAM)), any_address(), mostly(256), (int32_t)mostly(0),
            (uint16_t)mostly(below(2)), (uint16_t)below(2));
        return true;
    case CONVERT_ADDRESS:
    case CONVERT_RESULT:
        PUT(uint64_t, any_address());
        return true;
    case CONVERT_SCALAR:
        PUT(struct scalar, {any_scalar().words[0], wild()});
        return true;
    case CONVERT_TENSOR:
        PUT(struct tensor_descriptor, CUDNN_DATA_FLOAT, (int32_t)mostly(4),
            {1, (int32_t)mostly(1), 1, 1}, {1, 1, 1, (int32_t)mostly(1)});
        return true;
    case CONVERT_ABSENT:
    case CONVERT_DATA_TYPE:
        PUT(uint64_t, mostly(0));
        return true;
    case CONVERT_COMPUTE_TYPE:
        PUT(uint64_t, mostly(CUBLAS_COMPUTE_32F));
        return true;
    default:
        return false;
    }
}

bool put_math_argument(struct cursor *body, enum call_id id, int i)
{
    const struct argument *argument = &calls[id].arguments[i];
    bool is_epsilon =
        id == CALL_cudnnBatchNormalizationForwardInference && i == calls[id].count - 1;
    if (put_converted(body, argument))
        return true;
    if (argument->kind == ARG_VALUE)
        PUT(uint64_t, is_epsilon ? 0 : plain_number(id, i));
    else if (argument->kind == ARG_BYTES)
        put_bytes(body, id);
    else if (argument->kind == ARG_LIST)
        PUT(uint64_t, mostly(id == CALL_dnn_get_values ? 8 : 1));
    else if (argument->kind != ARG_IN)
        return false;
    else if (argument->bytes == sizeof(struct lt_problem))
        put_problem(body);
    else if (id == CALL_lt_heuristic)
        PUT(struct lt_preference, ONE_OF(0, 1ULL << below(64)), {wild(), wild()});
    else
        PUT(struct lt_operands, any_scalar(), any_scalar(),
            {any_address(), any_address(), any_address(), any_address()}, any_address(), mostly(16),
            mostly(below(2)));
    return true;
}

void set_up_math(void)
{
    serve(CALL_open_math_library, (uint64_t[]){MATH_CUBLAS, 12}, false);
    serve(CALL_open_math_library, (uint64_t[]){MATH_CUBLAS_LT, 12}, false);
    serve(CALL_open_math_library, (uint64_t[]){MATH_CUDNN, 9}, false);
    serve(CALL_blas_create, NULL, false);
    serve(CALL_lt_create, NULL, false);
    serve(CALL_dnn_create, NULL, false);
    is_exact = true;
    for (step = steps; step < steps + sizeof steps / sizeof *steps; step++)
        serve(CALL_dnn_finalize, (uint64_t[]){(uint64_t)step->type}, false);
    step = steps;
    is_exact = false;
}
