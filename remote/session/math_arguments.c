// Converts the arguments of a MATH call from the wire's form to the library's. Every pointer that
// the library then gets is to our own memory, or has been verified to be the device's.
#include "serve_math.h"

struct converted {
    uint64_t arguments[MAX_ARGUMENTS];
    struct math_use use;
    void *tensors[MAX_ARGUMENTS];
    size_t tensor_count;
};

static void release_converted(struct converted *converted)
{
    for (size_t i = 0; i < converted->tensor_count; i++)
        MATH_CALL(cudnnDestroyTensorDescriptor, converted->tensors[i]);
    math_release(&converted->use);
}

int scalar_pointer(const struct scalar *scalar, bool on_device, const void **pointer)
{
    *pointer = on_device ? (const void *)scalar->words[0] : scalar;
    return on_device ? check_device_address(scalar->words[0]) : CUDA_SUCCESS;
}

static int create_tensor(const struct tensor_descriptor *described, struct converted *converted,
                         uint64_t *argument)
{
    void *tensor = NULL;
    CHECK_ARGUMENT(described->rank >= 0 && described->rank <= CUDNN_DIM_MAX);
    if (described->rank) {
        TRY(MATH_CALL(cudnnCreateTensorDescriptor, &tensor));
        converted->tensors[converted->tensor_count++] = tensor;
        TRY(MATH_CALL(cudnnSetTensorNdDescriptor, tensor, described->data_type, described->rank,
                      described->dimensions, described->strides));
    }
    *argument = (uintptr_t)tensor;
    return CUDA_SUCCESS;
}

static int convert(const struct call *call, int i, struct converted *converted)
{
    uint64_t *argument = &converted->arguments[i];
    const void *pointer = (const void *)*argument;
    switch (call->arguments[i].conversion) {
    case CONVERT_STATE:
        TRY(math_acquire(call->arguments[i].handle_kind, pointer, call->flags & ONE_WAY,
                         &converted->use));
        *argument = (uintptr_t)converted->use.object.driver_handle;
        return CUDA_SUCCESS;
    case CONVERT_ADDRESS:
        return check_device_address(*argument);
    case CONVERT_RESULT:
        CHECK_ARGUMENT(converted->use.scalars_on_device);
        return check_device_address(*argument);
    case CONVERT_SCALAR:
        TRY(scalar_pointer(pointer, converted->use.scalars_on_device, &pointer));
        *argument = (uintptr_t)pointer;
        return CUDA_SUCCESS;
    case CONVERT_TENSOR:
        return create_tensor(pointer, converted, argument);
    case CONVERT_ABSENT:
        CHECK_ARGUMENT(!*argument);
        return CUDA_SUCCESS;
    default:
        return CUDA_SUCCESS;
    }
}

int invoke_math(enum call_id id, const uint64_t *arguments)
{
    const struct call *call = &calls[id];
    __attribute__((cleanup(release_converted))) struct converted converted = {0};
    for (int i = 0; i < call->count; i++) {
        converted.arguments[i] = arguments[i];
        TRY(convert(call, i, &converted));
    }
    return invoke(id, converted.arguments);
}
