// The arguments of cuBLAS, cuBLASLt and cuDNN on the wire.
#pragma once

#include "toolkit/cublas_lt.h"
#include "toolkit/cudnn.h"
#include "wire.h"

enum math_library { MATH_CUBLAS, MATH_CUBLAS_LT, MATH_CUDNN, MATH_LIBRARIES };

// A library's own status travels with this bit set. Any other result of a call is CUDA's.
enum { MATH_STATUS = 1 << 20 };

struct math_version {
    uint64_t parts[3]; // major, minor and patch
    uint64_t runtime;  // of the CUDA runtime inside the library
};

// A library's handle, with all that the application has set on it.
struct math_state {
    handle id, stream;
    uint64_t workspace, workspace_bytes;
    int32_t math_mode;
    uint16_t pointer_mode, has_workspace;
};

// A value such as alpha, or its device address.
struct scalar {
    uint64_t words[2];
};

// ---- cuBLASLt ----

enum lt_kind { LT_OPERATION, LT_LAYOUT, LT_PREFERENCE };

enum {
    LT_OPERATION_ATTRIBUTES = CUBLASLT_MATMUL_DESC_D_OUT_SCALE_MODE + 1,
    LT_LAYOUT_ATTRIBUTES = CUBLASLT_MATRIX_LAYOUT_BATCH_MODE + 1,
    LT_PREFERENCE_ATTRIBUTES = CUBLASLT_MATMUL_PREF_IMPL_MASK + 1,
    LT_MATRICES = 4, // A, B, C and D
    LT_MAX_HEURISTICS = 32,
};

// A descriptor has a value for each attribute's number, and a bit for each one that has been set.
#define LT_DESCRIPTOR(attributes)                                                                  \
    {                                                                                              \
        uint64_t set, values[attributes];                                                          \
    }

struct lt_problem {
    struct lt_operation LT_DESCRIPTOR(LT_OPERATION_ATTRIBUTES) operation;
    struct lt_layout LT_DESCRIPTOR(LT_LAYOUT_ATTRIBUTES) layouts[LT_MATRICES];
};

struct lt_preference LT_DESCRIPTOR(LT_PREFERENCE_ATTRIBUTES);

struct lt_operands {
    struct scalar alpha, beta;
    uint64_t matrices[LT_MATRICES], workspace, workspace_bytes;
    uint64_t algorithm; // its number on the worker, or zero to let the library choose
};

struct lt_attribute {
    uint8_t bytes; // zero if the attribute is not supported
    bool is_address;
};

struct lt_attribute lt_attribute(enum lt_kind kind, unsigned number);

// Report whether cublasLtMatmul reads a scalar from host memory, in some pointer mode.
static inline bool lt_alpha_is_on_host(uint64_t pointer_mode)
{
    return pointer_mode == CUBLASLT_POINTER_MODE_HOST;
}

static inline bool lt_beta_is_on_host(uint64_t pointer_mode)
{
    return pointer_mode == CUBLASLT_POINTER_MODE_HOST ||
           pointer_mode == CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST;
}

// A heuristic depends on an address only through its alignment, so that stands in for it.
static inline uint64_t lt_alignment_of(uint64_t address)
{
    enum { MAX_ALIGNMENT = 256 };
    return min_u64(address & -address, MAX_ALIGNMENT);
}

// ---- cuDNN ----

enum { DNN_MAX_SCALARS = 32, DNN_MAX_ELEMENTS = 2048 };

// A rank of zero stands for a NULL descriptor.
struct tensor_descriptor {
    int32_t data_type, rank, dimensions[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];
};

// An attribute of a backend descriptor. Its elements follow, padded with zeros to 8 bytes.
struct dnn_attribute {
    int32_t name, type;
    uint64_t count;
};

// A descriptor that is to receive an attribute. Its ID is zero if the worker has yet to create it.
struct dnn_reference {
    handle id;
    int64_t type;
};

// The tensors of a graph that are passed by value, from host memory.
struct dnn_scalars {
    uint64_t count;
    struct {
        int64_t uid;
        uint64_t bytes;
    } list[DNN_MAX_SCALARS];
};

// A tensor's device address, or for a scalar its value.
struct dnn_binding {
    int64_t uid;
    uint64_t value;
};

// Returns the size of an attribute's element, or zero for a type that cannot cross the wire.
size_t dnn_element_bytes(int type);

// Returns the size of a scalar, or zero if the tensor is not one.
size_t dnn_scalar_bytes(const struct dnn_scalars *scalars, int64_t uid);

static inline uint64_t dnn_padded_bytes(const struct dnn_attribute *attribute)
{
    return sat_add(sat_mul(attribute->count, dnn_element_bytes(attribute->type)), 7) & ~7ULL;
}
