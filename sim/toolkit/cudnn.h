// Declarations shared by the files of the simulated cuDNN. It checks its arguments and launches a
// kernel, but computes nothing.
#pragma once

#include "library.h"
#include "toolkit/cudnn.h"

#define REQUIRE_VALID(condition) REQUIRE(condition, CUDNN_STATUS_BAD_PARAM)
#define REQUIRE_SHAPE(condition) REQUIRE(condition, CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH)

// What every operation that needs a workspace asks for.
enum { WORKSPACE_BYTES = 4096 };

struct dnn {
    CUstream stream;
};

struct tensor {
    int data_type, rank;
    int64_t dimensions[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];
};

// ---- cudnn.c ----

int check_tensor(const struct tensor *tensor);

// Checks that device memory holds a whole tensor.
int check_tensor_data(const struct dnn *dnn, const struct tensor *tensor, const void *data);

int run_operation(const struct dnn *dnn);

// ---- cudnn_descriptors.c ----

struct attribute {
    int name, type;
    size_t count;
    struct attribute *next;
    _Alignas(8) char elements[];
};

struct descriptor {
    int type;
    bool finalized;
    _Atomic size_t references;
    struct attribute *attributes; // the newest first
};

// Returns NULL unless the descriptor has the attribute, with that type.
const struct attribute *attribute_of(const struct descriptor *descriptor, int name, int type);

// These return an attribute's first element, or zero if there is none.
int64_t number_of(const struct descriptor *descriptor, int name, int type);
struct descriptor *descriptor_of(const struct descriptor *descriptor, int name);

// ---- cudnn_graphs.c ----

// Checks a descriptor that is being finalized.
int check_descriptor(const struct descriptor *descriptor);
