// The simulated cuDNN's handles, tensor descriptors and batch normalization.
#include "cudnn.h"

#include <math.h>
#include <stdio.h>

const int not_supported_status = CUDNN_STATUS_NOT_SUPPORTED;
const int version_parts[3] = {9, 10, 2};

DEFINE_VERSION_QUERIES(cudnn, CUDNN_STATUS_BAD_PARAM)

EXPORT size_t cudnnGetVersion(void)
{
    return version_number();
}

EXPORT const char *cudnnGetErrorString(int status)
{
    return status ? "the simulated cuDNN refused the call" : "CUDNN_STATUS_SUCCESS";
}

EXPORT void cudnnGetLastErrorString(char *text, size_t bytes)
{
    snprintf(text, bytes, "the simulated cuDNN keeps no messages");
}

EXPORT int cudnnCreate(struct dnn **created)
{
    REQUIRE_VALID(created);
    REQUIRE(!enter_context(), CUDNN_STATUS_NOT_INITIALIZED);
    *created = calloc(1, sizeof **created);
    REQUIRE(*created, CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
    return 0;
}

EXPORT int cudnnDestroy(struct dnn *dnn)
{
    free(dnn);
    return 0;
}

EXPORT int cudnnSetStream(struct dnn *dnn, CUstream stream)
{
    REQUIRE_VALID(dnn);
    dnn->stream = stream;
    return 0;
}

EXPORT int cudnnGetStream(struct dnn *dnn, CUstream *stream)
{
    REQUIRE_VALID(dnn && stream);
    *stream = dnn->stream;
    return 0;
}

int run_operation(const struct dnn *dnn)
{
    REQUIRE(!launch_kernel("operation", NULL, dnn->stream),
            CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER);
    return 0;
}

// ---- Tensors ----

int check_tensor(const struct tensor *tensor)
{
    REQUIRE_VALID(tensor && tensor->rank > 0);
    REQUIRE(dnn_data_bytes(tensor->data_type), CUDNN_STATUS_NOT_SUPPORTED);
    for (int i = 0; i < tensor->rank; i++)
        REQUIRE_VALID(tensor->dimensions[i] > 0 && tensor->dimensions[i] <= INT32_MAX &&
                      tensor->strides[i] >= 0);
    return 0;
}

int check_tensor_data(const struct dnn *dnn, const struct tensor *tensor, const void *data)
{
    TRY(check_tensor(tensor));
    uint64_t elements = 1;
    for (int i = 0; i < tensor->rank; i++)
        elements = sat_add(
            elements, sat_mul((uint64_t)tensor->dimensions[i] - 1, (uint64_t)tensor->strides[i]));
    REQUIRE_VALID(
        is_on_device(data, sat_mul(elements, dnn_data_bytes(tensor->data_type)), dnn->stream));
    return 0;
}

EXPORT int cudnnCreateTensorDescriptor(struct tensor **created)
{
    REQUIRE_VALID(created);
    *created = calloc(1, sizeof **created);
    REQUIRE(*created, CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
    return 0;
}

EXPORT int cudnnDestroyTensorDescriptor(struct tensor *tensor)
{
    free(tensor);
    return 0;
}

EXPORT int cudnnSetTensorNdDescriptor(struct tensor *tensor, int data_type, int rank,
                                      const int *dimensions, const int *strides)
{
    REQUIRE_VALID(tensor && rank >= 3 && dimensions && strides);
    REQUIRE(rank <= CUDNN_DIM_MAX, CUDNN_STATUS_NOT_SUPPORTED);
    *tensor = (struct tensor){.data_type = data_type, .rank = rank};
    for (int i = 0; i < rank; i++) {
        tensor->dimensions[i] = dimensions[i];
        tensor->strides[i] = strides[i];
    }
    return check_tensor(tensor);
}

// ---- Batch normalization, with no fused operation ----

typedef const struct tensor *described;

static bool same_shape(described a, described b)
{
    return a && b && a->rank == b->rank && a->data_type == b->data_type &&
           memcmp(a->dimensions, b->dimensions, sizeof a->dimensions) == 0;
}

static int check_setup(const struct dnn *dnn, int mode, int operations, const void *activation,
                       described x)
{
    REQUIRE_VALID(dnn && mode >= CUDNN_BATCHNORM_PER_ACTIVATION &&
                  mode <= CUDNN_BATCHNORM_SPATIAL_PERSISTENT);
    REQUIRE(operations == CUDNN_BATCHNORM_OPS_BN && !activation, CUDNN_STATUS_NOT_SUPPORTED);
    TRY(check_tensor(x));
    REQUIRE_VALID(x->rank == 4 || x->rank == 5);
    return 0;
}

// The parameters have an element for each channel, or for each of a sample's activations.
static int check_parameters(int mode, described x, described parameters)
{
    TRY(check_tensor(parameters));
    REQUIRE_VALID(parameters->data_type ==
                  (x->data_type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT));
    REQUIRE_SHAPE(parameters->rank == x->rank);
    for (int i = 0; i < x->rank; i++) {
        bool varies = i == 1 || (i > 1 && mode == CUDNN_BATCHNORM_PER_ACTIVATION);
        REQUIRE_SHAPE(parameters->dimensions[i] == (varies ? x->dimensions[i] : 1));
    }
    return 0;
}

// A factor that was read as the wrong type is seldom a normal number.
static int check_blend(described x, const void *alpha, const void *beta)
{
    REQUIRE_VALID(alpha && beta);
    bool wide = x->data_type == CUDNN_DATA_DOUBLE;
    double first = wide ? *(const double *)alpha : *(const float *)alpha;
    double second = wide ? *(const double *)beta : *(const float *)beta;
    REQUIRE_VALID(isnormal(first) && isfinite(second));
    return 0;
}

// Some of the pointers may be NULL.
static int check_all_data(const struct dnn *dnn, described tensor, const void *const *data,
                          size_t required, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (i < required || data[i])
            TRY(check_tensor_data(dnn, tensor, data[i]));
    return 0;
}

static int check_forward(const struct dnn *dnn, int mode, const void *alpha, const void *beta,
                         described x_tensor, const void *x, described y_tensor, const void *y,
                         described parameters, double epsilon)
{
    TRY(check_parameters(mode, x_tensor, parameters));
    TRY(check_blend(x_tensor, alpha, beta));
    REQUIRE_SHAPE(same_shape(x_tensor, y_tensor));
    REQUIRE_VALID(epsilon == 0 || (isnormal(epsilon) && epsilon > 0));
    TRY(check_tensor_data(dnn, x_tensor, x));
    return check_tensor_data(dnn, y_tensor, y);
}

static int check_space(const struct dnn *dnn, const void *space, size_t bytes)
{
    REQUIRE(bytes >= WORKSPACE_BYTES, CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT);
    REQUIRE_VALID(is_on_device(space, bytes, dnn->stream));
    return 0;
}

static int answer_size(size_t *bytes)
{
    REQUIRE_VALID(bytes);
    *bytes = WORKSPACE_BYTES;
    return 0;
}

#define SETUP const struct dnn *dnn, int mode, int operations
#define SPACES                                                                                     \
    const void *activation, void *workspace, size_t workspace_bytes, void *reserve,                \
        size_t reserve_bytes
#define UNUSED __attribute__((unused))

EXPORT int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(SETUP, const void *activation,
                                                                described x, size_t *bytes)
{
    TRY(check_setup(dnn, mode, operations, activation, x));
    return answer_size(bytes);
}

EXPORT int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(SETUP, described x,
                                                                    UNUSED described z, described y,
                                                                    described parameters,
                                                                    const void *activation,
                                                                    size_t *bytes)
{
    TRY(check_setup(dnn, mode, operations, activation, x));
    TRY(check_parameters(mode, x, parameters));
    REQUIRE_SHAPE(same_shape(x, y));
    return answer_size(bytes);
}

EXPORT int cudnnGetBatchNormalizationBackwardExWorkspaceSize(SETUP, described x, UNUSED described y,
                                                             described dy, UNUSED described dz,
                                                             described dx, described parameters,
                                                             const void *activation, size_t *bytes)
{
    TRY(check_setup(dnn, mode, operations, activation, x));
    TRY(check_parameters(mode, x, parameters));
    REQUIRE_SHAPE(same_shape(x, dy) && same_shape(x, dx));
    return answer_size(bytes);
}

EXPORT int cudnnBatchNormalizationForwardInference(
    const struct dnn *dnn, int mode, const void *alpha, const void *beta, described x_tensor,
    const void *x, described y_tensor, void *y, described parameters, const void *scale,
    const void *bias, const void *mean, const void *variance, double epsilon)
{
    TRY(check_setup(dnn, mode, CUDNN_BATCHNORM_OPS_BN, NULL, x_tensor));
    TRY(check_forward(dnn, mode, alpha, beta, x_tensor, x, y_tensor, y, parameters, epsilon));
    TRY(check_all_data(dnn, parameters, (const void *[]){scale, bias, mean, variance}, 4, 4));
    return run_operation(dnn);
}

EXPORT int cudnnBatchNormalizationForwardTrainingEx(
    SETUP, const void *alpha, const void *beta, described x_tensor, const void *x,
    UNUSED described z_tensor, UNUSED const void *z, described y_tensor, void *y,
    described parameters, const void *scale, const void *bias, double momentum, void *running_mean,
    void *running_variance, double epsilon, void *mean, void *inverse_variance, SPACES)
{
    TRY(check_setup(dnn, mode, operations, activation, x_tensor));
    TRY(check_forward(dnn, mode, alpha, beta, x_tensor, x, y_tensor, y, parameters, epsilon));
    REQUIRE_VALID(momentum == 0 || (isnormal(momentum) && momentum > 0 && momentum <= 1));
    REQUIRE_VALID(!running_mean == !running_variance && !mean == !inverse_variance);
    const void *data[] = {scale, bias, running_mean, running_variance, mean, inverse_variance};
    TRY(check_all_data(dnn, parameters, data, 2, 6));
    TRY(check_space(dnn, workspace, workspace_bytes));
    TRY(check_space(dnn, reserve, reserve_bytes));
    return run_operation(dnn);
}

EXPORT int cudnnBatchNormalizationBackwardEx(
    SETUP, const void *alpha, const void *beta, const void *parameter_alpha,
    const void *parameter_beta, described x_tensor, const void *x, UNUSED described y_tensor,
    UNUSED const void *y, described dy_tensor, const void *dy, UNUSED described dz_tensor,
    UNUSED void *dz, described dx_tensor, void *dx, described parameters, const void *scale,
    const void *bias, void *scale_gradient, void *bias_gradient, double epsilon, const void *mean,
    const void *inverse_variance, SPACES)
{
    TRY(check_setup(dnn, mode, operations, activation, x_tensor));
    TRY(check_forward(dnn, mode, alpha, beta, x_tensor, x, dx_tensor, dx, parameters, epsilon));
    TRY(check_blend(x_tensor, parameter_alpha, parameter_beta));
    REQUIRE_SHAPE(same_shape(x_tensor, dy_tensor));
    TRY(check_tensor_data(dnn, dy_tensor, dy));
    REQUIRE_VALID(!mean == !inverse_variance);
    const void *data[] = {scale, scale_gradient, bias_gradient, bias, mean, inverse_variance};
    TRY(check_all_data(dnn, parameters, data, 3, 6));
    TRY(check_space(dnn, workspace, workspace_bytes));
    TRY(check_space(dnn, reserve, reserve_bytes));
    return run_operation(dnn);
}
