// The remote libcudnn: handles, versions, and batch normalization with its tensor descriptors,
// which live here and travel with each call.
#include "client.h"

const struct math_client math_client = {MATH_CUDNN, CUDNN_STATUS_BAD_PARAM,
                                        CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED,
                                        CUDNN_STATUS_NOT_SUPPORTED, CUDNN_STATUS_EXECUTION_FAILED};

#define CALL(name, client, worker, flags, ...) EXPORT_##client(name, name, __VA_ARGS__)
#include "../cudnn_calls.h"

EXPORT int cudnnCreate(struct math_state **state)
{
    return create_handle(ask_dnn_create, state);
}

EXPORT int cudnnDestroy(struct math_state *state)
{
    int status = state ? ask_dnn_destroy(state->id) : 0;
    free(state);
    return status;
}

EXPORT int cudnnSetStream(struct math_state *state, CUstream stream)
{
    REQUIRE_VALID(state);
    state->stream = (handle)stream;
    return 0;
}

EXPORT int cudnnGetStream(struct math_state *state, CUstream *stream)
{
    REQUIRE_VALID(state && stream);
    *stream = (CUstream)state->stream;
    return 0;
}

// ---- Tensor descriptors ----

EXPORT int cudnnCreateTensorDescriptor(struct tensor_descriptor **created)
{
    REQUIRE_VALID(created);
    *created = calloc(1, sizeof **created);
    REQUIRE(*created, math_client.out_of_memory);
    return 0;
}

EXPORT int cudnnDestroyTensorDescriptor(struct tensor_descriptor *tensor)
{
    free(tensor);
    return 0;
}

EXPORT int cudnnSetTensorNdDescriptor(struct tensor_descriptor *tensor, int data_type, int rank,
                                      const int *dimensions, const int *strides)
{
    REQUIRE_VALID(tensor && rank > 0 && dimensions && strides);
    REQUIRE(rank <= CUDNN_DIM_MAX, CUDNN_STATUS_NOT_SUPPORTED);
    struct tensor_descriptor described = {.data_type = data_type, .rank = rank};
    for (int i = 0; i < rank; i++) {
        REQUIRE_VALID(dimensions[i] > 0);
        described.dimensions[i] = dimensions[i];
        described.strides[i] = strides[i];
    }
    *tensor = described;
    return 0;
}

EXPORT int cudnnGetTensorNdDescriptor(const struct tensor_descriptor *tensor, int capacity,
                                      int *data_type, int *rank, int *dimensions, int *strides)
{
    REQUIRE_VALID(tensor && capacity > 0 && data_type && rank && dimensions && strides);
    *data_type = tensor->data_type;
    *rank = tensor->rank;
    for (int i = 0; i < tensor->rank && i < capacity; i++) {
        dimensions[i] = tensor->dimensions[i];
        strides[i] = tensor->strides[i];
    }
    return 0;
}

// ---- The library itself ----

EXPORT size_t cudnnGetVersion(void)
{
    return library_version_number();
}

EXPORT size_t cudnnGetCudartVersion(void)
{
    return library_runtime_version();
}

EXPORT int cudnnGetProperty(int part, int *value)
{
    return library_property(part, value);
}

// The thousands of a status are its category.
EXPORT const char *cudnnGetErrorString(int status)
{
    static const char *const categories[] = {
        "CUDNN_STATUS_SUCCESS",        "CUDNN_STATUS_NOT_INITIALIZED",
        "CUDNN_STATUS_BAD_PARAM",      "CUDNN_STATUS_NOT_SUPPORTED",
        "CUDNN_STATUS_INTERNAL_ERROR", "CUDNN_STATUS_EXECUTION_FAILED",
    };
    unsigned category = (unsigned)status / 1000;
    bool known = category < sizeof categories / sizeof *categories && (category || !status);
    return known ? categories[category] : "CUDNN_UNKNOWN_STATUS";
}

EXPORT void cudnnGetLastErrorString(char *text, size_t bytes)
{
    if (text && bytes && ask_dnn_last_error(text, (unsigned)min_u64(bytes, MAX_ARRAY)))
        *text = '\0';
}

// ---- Older APIs ----

// A framework's first call in each of these is named for something else, such as dropout.
#define DEFINE_REFUSED(name, what)                                                                 \
    EXPORT int name(void **created)                                                                \
    {                                                                                              \
        (void)created;                                                                             \
        LOG_ONCE("cuDNN's " what " is not supported on a remote GPU; in PyTorch, set "             \
                 "torch.backends.cudnn.enabled = False");                                          \
        return CUDNN_STATUS_NOT_SUPPORTED;                                                         \
    }

DEFINE_REFUSED(cudnnCreateDropoutDescriptor, "RNN API (LSTM, GRU)")
DEFINE_REFUSED(cudnnCreateCTCLossDescriptor, "CTC loss")
DEFINE_REFUSED(cudnnCreateSpatialTransformerDescriptor, "grid sampler")
