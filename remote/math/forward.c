// Converts a call's arguments from the application's form to the wire's, and its result to the
// library's status.
#include "client.h"

struct scalar scalar_at(const void *pointer, size_t bytes)
{
    struct scalar scalar = {{bytes ? 0 : (uintptr_t)pointer}};
    if (bytes)
        memcpy(&scalar, pointer, bytes);
    return scalar;
}

size_t scalar_bytes_of(int data_type)
{
    switch (data_type) {
    case CUDA_R_16F:
    case CUDA_R_16BF:
        return 2;
    case CUDA_R_64F:
    case CUDA_C_32F:
    case CUDA_C_32I:
        return 8;
    case CUDA_C_64F:
        return 16;
    default:
        return 4;
    }
}

static size_t compute_type_bytes(int compute_type)
{
    switch (compute_type) {
    case CUDA_R_16F: // an application in C may pass a data type, as it did before CUDA 11
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
        return 2;
    case CUDA_R_64F:
    case CUDA_C_64F:
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
    case CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT:
        return 8;
    default:
        return 4;
    }
}

// In cuBLAS, alpha and beta have the compute type, and are complex if the result is. In cuDNN they
// are doubles for a tensor of doubles, and otherwise floats.
static size_t typed_scalar_bytes(const struct call *call, const uint64_t *arguments)
{
    bool is_complex = false;
    for (int i = 0; i < call->count; i++) {
        int number = (int)arguments[i];
        const struct tensor_descriptor *tensor = (const void *)arguments[i];
        switch (call->arguments[i].conversion) {
        case CONVERT_TENSOR:
            return tensor && tensor->data_type == CUDNN_DATA_DOUBLE ? sizeof(double)
                                                                    : sizeof(float);
        case CONVERT_DATA_TYPE:
            is_complex = number == CUDA_C_32F || number == CUDA_C_64F;
            break;
        case CONVERT_COMPUTE_TYPE:
            return compute_type_bytes(number) * (is_complex ? 2 : 1);
        }
    }
    return sizeof(float);
}

// A call's converted arguments, and the memory that some of them point to.
struct converted {
    uint64_t arguments[MAX_ARGUMENTS];
    struct scalar scalars[MAX_ARGUMENTS];
    struct math_state state;
};

static int convert(const struct call *call, const uint64_t *arguments, int i, struct converted *out)
{
    static const struct tensor_descriptor no_tensor;
    const struct argument *argument = &call->arguments[i];
    const void *pointer = (const void *)arguments[i];
    out->arguments[i] = arguments[i];
    switch (argument->conversion) {
    case CONVERT_STATE:
        REQUIRE(pointer, math_client.library == MATH_CUDNN ? CUDNN_STATUS_BAD_PARAM_NULL_POINTER
                                                           : CUBLAS_STATUS_NOT_INITIALIZED);
        out->state = *(const struct math_state *)pointer;
        if (call->flags & CACHED) // the rest would only spoil the cache's key
            out->state = (struct math_state){.id = out->state.id};
        out->arguments[i] = (uintptr_t)&out->state;
        return 0;
    case CONVERT_SCALAR: {
        REQUIRE_VALID(pointer);
        size_t bytes = argument->scalar_bytes ?: typed_scalar_bytes(call, arguments);
        bool on_host = out->state.pointer_mode == CUBLAS_POINTER_MODE_HOST;
        out->scalars[i] = scalar_at(pointer, on_host ? bytes : 0);
        out->arguments[i] = (uintptr_t)&out->scalars[i];
        return 0;
    }
    case CONVERT_TENSOR:
        out->arguments[i] = (uintptr_t)(pointer ? pointer : &no_tensor);
        return 0;
    case CONVERT_RESULT:
        return out->state.pointer_mode == CUBLAS_POINTER_MODE_HOST
                   ? NOT_SUPPORTED("a dot product whose result is in host memory")
                   : 0;
    case CONVERT_ABSENT:
        return pointer ? NOT_SUPPORTED("batch normalization with a fused activation") : 0;
    default:
        return 0;
    }
}

static int status_of(int result)
{
    if (!result || result & MATH_STATUS)
        return result & ~MATH_STATUS;
    switch (result) {
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
        return math_client.invalid;
    case CUDA_ERROR_OUT_OF_MEMORY:
        return math_client.out_of_memory;
    case CUDA_ERROR_NOT_SUPPORTED:
        return math_client.not_supported;
    default:
        return math_client.failed;
    }
}

int forward(enum call_id id, const uint64_t *arguments)
{
    const struct call *call = &calls[id];
    struct converted converted;
    for (int i = 0; i < call->count; i++)
        TRY(convert(call, arguments, i, &converted));
    return status_of(prorata_forward(id, converted.arguments));
}
