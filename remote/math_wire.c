// The attributes of cuBLASLt and cuDNN that can cross the wire, and their sizes.
#include "math_wire.h"

#define OPERATION(name, type) [CUBLASLT_MATMUL_DESC_##name] = {sizeof(type), false}
#define POINTER(name) [CUBLASLT_MATMUL_DESC_##name##_POINTER] = {sizeof(void *), true}
static const struct lt_attribute operation_attributes[LT_OPERATION_ATTRIBUTES] = {
    OPERATION(COMPUTE_TYPE, int32_t),
    OPERATION(SCALE_TYPE, int32_t),
    OPERATION(POINTER_MODE, int32_t),
    OPERATION(TRANSA, int32_t),
    OPERATION(TRANSB, int32_t),
    OPERATION(TRANSC, int32_t),
    OPERATION(FILL_MODE, int32_t),
    OPERATION(EPILOGUE, uint32_t),
    OPERATION(BIAS_BATCH_STRIDE, int64_t),
    OPERATION(EPILOGUE_AUX_LD, int64_t),
    OPERATION(EPILOGUE_AUX_BATCH_STRIDE, int64_t),
    OPERATION(ALPHA_VECTOR_BATCH_STRIDE, int64_t),
    OPERATION(SM_COUNT_TARGET, int32_t),
    OPERATION(EPILOGUE_AUX_DATA_TYPE, int32_t),
    OPERATION(FAST_ACCUM, int8_t),
    OPERATION(BIAS_DATA_TYPE, int32_t),
    OPERATION(A_SCALE_MODE, int32_t),
    OPERATION(B_SCALE_MODE, int32_t),
    OPERATION(C_SCALE_MODE, int32_t),
    OPERATION(D_SCALE_MODE, int32_t),
    OPERATION(EPILOGUE_AUX_SCALE_MODE, int32_t),
    OPERATION(D_OUT_SCALE_MODE, int32_t),
    POINTER(BIAS),
    POINTER(EPILOGUE_AUX),
    POINTER(A_SCALE),
    POINTER(B_SCALE),
    POINTER(C_SCALE),
    POINTER(D_SCALE),
    POINTER(AMAX_D),
    POINTER(EPILOGUE_AUX_SCALE),
    POINTER(EPILOGUE_AUX_AMAX),
    POINTER(D_OUT_SCALE),
};

#define LAYOUT(name, type) [CUBLASLT_MATRIX_LAYOUT_##name] = {sizeof(type), false}
static const struct lt_attribute layout_attributes[LT_LAYOUT_ATTRIBUTES] = {
    LAYOUT(TYPE, uint32_t),
    LAYOUT(ORDER, int32_t),
    LAYOUT(ROWS, uint64_t),
    LAYOUT(COLS, uint64_t),
    LAYOUT(LD, int64_t),
    LAYOUT(BATCH_COUNT, int32_t),
    LAYOUT(STRIDED_BATCH_OFFSET, int64_t),
    LAYOUT(PLANE_OFFSET, int64_t),
    LAYOUT(BATCH_MODE, uint32_t),
};

#define PREFERENCE(name, type) [CUBLASLT_MATMUL_PREF_##name] = {sizeof(type), false}
static const struct lt_attribute preference_attributes[LT_PREFERENCE_ATTRIBUTES] = {
    PREFERENCE(SEARCH_MODE, uint32_t),
    PREFERENCE(MAX_WORKSPACE_BYTES, uint64_t),
    PREFERENCE(REDUCTION_SCHEME_MASK, uint32_t),
    PREFERENCE(MIN_ALIGNMENT_A_BYTES, uint32_t),
    PREFERENCE(MIN_ALIGNMENT_B_BYTES, uint32_t),
    PREFERENCE(MIN_ALIGNMENT_C_BYTES, uint32_t),
    PREFERENCE(MIN_ALIGNMENT_D_BYTES, uint32_t),
    PREFERENCE(MAX_WAVES_COUNT, float),
    PREFERENCE(IMPL_MASK, uint64_t),
};

struct lt_attribute lt_attribute(enum lt_kind kind, unsigned number)
{
    if (kind == LT_OPERATION && number < LT_OPERATION_ATTRIBUTES)
        return operation_attributes[number];
    if (kind == LT_LAYOUT && number < LT_LAYOUT_ATTRIBUTES)
        return layout_attributes[number];
    if (kind == LT_PREFERENCE && number < LT_PREFERENCE_ATTRIBUTES)
        return preference_attributes[number];
    return (struct lt_attribute){0};
}

size_t dnn_element_bytes(int type)
{
    switch (type) {
    case CUDNN_TYPE_VOID_PTR:
        return 0;
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR:
        return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
        return 8;
    case CUDNN_TYPE_FRACTION:
        return 16;
    default: // a float, an int32_t or an enum
        return type >= 0 && type <= CUDNN_TYPE_MOE_GROUPED_MATMUL_MODE ? 4 : 0;
    }
}

size_t dnn_scalar_bytes(const struct dnn_scalars *scalars, int64_t uid)
{
    for (size_t i = 0; i < min_u64(scalars->count, DNN_MAX_SCALARS); i++)
        if (scalars->list[i].uid == uid)
            return min_u64(scalars->list[i].bytes, sizeof(uint64_t));
    return 0;
}
