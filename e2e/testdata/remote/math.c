// An application of cuBLAS, cuBLASLt and cuDNN, built with NVIDIA's headers. The first argument
// names a case.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(long long got, long long wanted, const char *text, int line)
{
    if (got == wanted)
        return;
    fprintf(stderr, "math.c:%d: %s is %lld, not %lld\n", line, text, got, wanted);
    exit(EXIT_FAILURE);
}

#define EXPECT(call, wanted) expect(call, wanted, #call, __LINE__)
#define OK(call) EXPECT(call, 0)

static void *upload(const void *data, size_t bytes)
{
    void *memory;
    OK(cudaMalloc(&memory, bytes));
    OK(cudaMemcpy(memory, data, bytes, cudaMemcpyHostToDevice));
    return memory;
}

static bool holds(const void *memory, const void *wanted, size_t bytes)
{
    char got[bytes];
    OK(cudaMemcpy(got, memory, bytes, cudaMemcpyDeviceToHost));
    return memcmp(got, wanted, bytes) == 0;
}

#define ON_DEVICE(type, ...) upload((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))
#define HOLDS(memory, type, ...)                                                                   \
    EXPECT(holds(memory, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})), true)
#define N CUBLAS_OP_N
#define T CUBLAS_OP_T

static const float one = 1, zero = 0;
static cublasHandle_t blas;

// In column-major order, {1, 2, 3, 4} times {5, 6, 7, 8} is {23, 34, 31, 46}.
static void case_products(void)
{
    float *a = ON_DEVICE(float, 1, 2, 3, 4), *b = ON_DEVICE(float, 5, 6, 7, 8);
    float *c = ON_DEVICE(float, 1, 1, 1, 1), *d = ON_DEVICE(float, 0, 0, 0, 0);
    OK(cublasSgemm(blas, N, N, 2, 2, 2, &(float){2}, a, 2, b, 2, &(float){-1}, c, 2));
    HOLDS(c, float, 45, 67, 61, 91);
    OK(cublasGemmBatchedEx(blas, T, N, 2, 2, 2, &one, ON_DEVICE(void *, a, b), CUDA_R_32F, 2,
                           ON_DEVICE(void *, b, b), CUDA_R_32F, 2, &zero, ON_DEVICE(void *, c, d),
                           CUDA_R_32F, 2, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    HOLDS(c, float, 17, 39, 23, 53);
    HOLDS(d, float, 61, 83, 83, 113);
    OK(cublasSgemv(blas, T, 2, 2, &one, a, 2, b, 2, &zero, c, 3));
    HOLDS(c, float, 19, 39, 23, 43);
    OK(cublasDestroy(blas));
}

// A scalar's size goes by the compute type, and its place by the handle's pointer mode.
static void case_scalars(void)
{
    enum { HALF_2 = 0x4000, HALF_3 = 0x4200, HALF_18 = 0x4c80 };
    uint16_t *half = ON_DEVICE(uint16_t, HALF_3, 0), *alpha = malloc(2), *beta = calloc(1, 2);
    *alpha = HALF_2;
    OK(cublasGemmEx(blas, N, N, 1, 1, 1, alpha, half, CUDA_R_16F, 1, half, CUDA_R_16F, 1, beta,
                    half + 1, CUDA_R_16F, 1, CUBLAS_COMPUTE_16F, CUBLAS_GEMM_DEFAULT));
    free(alpha);
    free(beta);
    HOLDS(half + 1, uint16_t, HALF_18);

    double *wide = ON_DEVICE(double, 2, 1, 0.5);
    OK(cublasGemmEx(blas, N, N, 1, 1, 1, &(double){0.1}, wide, CUDA_R_64F, 1, wide, CUDA_R_64F, 1,
                    &(double){0}, wide + 1, CUDA_R_64F, 1, CUBLAS_COMPUTE_64F,
                    CUBLAS_GEMM_DEFAULT));
    HOLDS(wide + 1, double, 0.4);
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasDdot(blas, 1, wide, 1, wide, 1, wide + 1));
    OK(cublasDgemm(blas, N, N, 1, 1, 1, wide + 2, wide, 1, wide, 1, wide, wide + 1, 1));
    HOLDS(wide + 1, double, 10);
}

// Computes relu(a b + bias) with cuBLASLt, on a handle of cuBLAS as PyTorch does.
static void light_product(float *a, float *bias, float *out)
{
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t results[2];
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
    int found;
    OK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4));
    OK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8));
    EXPECT(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 4),
           CUBLAS_STATUS_INVALID_VALUE);
    OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 2, 2, 2));
    OK(cublasLtMatmulPreferenceCreate(&preference));
    OK(cublasLtMatmulAlgoGetHeuristic((cublasLtHandle_t)blas, operation, layout, layout, layout,
                                      layout, preference, 2, results, &found));
    EXPECT(found, 1);
    OK(cublasLtMatmul((cublasLtHandle_t)blas, operation, &one, a, layout, a, layout, &zero, out,
                      layout, out, layout, &results[0].algo, NULL, 0, NULL));
    OK(cublasLtMatmulPreferenceDestroy(preference) || cublasLtMatrixLayoutDestroy(layout) ||
       cublasLtMatmulDescDestroy(operation));
}

static void case_light(void)
{
    float *out = ON_DEVICE(float, 0, 0, 0, 0);
    light_product(ON_DEVICE(float, 1, 2, 3, 4), ON_DEVICE(float, -8, 1), out);
    HOLDS(out, float, 0, 11, 7, 23);
}

// ---- cuDNN ----

typedef cudnnBackendDescriptor_t descriptor;

#define SET(to, name, type, element, ...)                                                          \
    OK(cudnnBackendSetAttribute(to, CUDNN_ATTR_##name, CUDNN_TYPE_##type,                          \
                                sizeof((element[]){__VA_ARGS__}) / sizeof(element),                \
                                (element[]){__VA_ARGS__}))
#define SET_NUMBERS(to, name, ...) SET(to, name, INT64, int64_t, __VA_ARGS__)

static descriptor create(cudnnBackendDescriptorType_t type)
{
    descriptor created;
    OK(cudnnBackendCreateDescriptor(type, &created));
    return created;
}

// The application may destroy a descriptor as soon as another one holds it.
static void give(descriptor to, cudnnBackendAttributeName_t name, descriptor given)
{
    OK(cudnnBackendSetAttribute(to, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &given));
    OK(cudnnBackendDestroyDescriptor(given));
}

static descriptor finalized(descriptor built)
{
    OK(cudnnBackendFinalize(built));
    return built;
}

static descriptor new_tensor(int64_t uid, int64_t side, bool by_value)
{
    descriptor tensor = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    SET(tensor, TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT);
    SET(tensor, TENSOR_IS_BY_VALUE, BOOLEAN, bool, by_value);
    SET_NUMBERS(tensor, TENSOR_DIMENSIONS, 1, 1, side, side);
    SET_NUMBERS(tensor, TENSOR_STRIDES, side * side, side * side, side, 1);
    SET_NUMBERS(tensor, TENSOR_UNIQUE_ID, uid);
    SET_NUMBERS(tensor, TENSOR_BYTE_ALIGNMENT, 4);
    return tensor;
}

// Its filter is one element, passed by value, and its input is 4 by 4.
static descriptor new_operation(int64_t output_side)
{
    descriptor convolution = create(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    SET(convolution, CONVOLUTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT);
    SET(convolution, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, int, CUDNN_CROSS_CORRELATION);
    SET_NUMBERS(convolution, CONVOLUTION_SPATIAL_DIMS, 2);
    SET_NUMBERS(convolution, CONVOLUTION_PRE_PADDINGS, 0, 0);
    SET_NUMBERS(convolution, CONVOLUTION_POST_PADDINGS, 0, 0);
    SET_NUMBERS(convolution, CONVOLUTION_DILATIONS, 1, 1);
    SET_NUMBERS(convolution, CONVOLUTION_FILTER_STRIDES, 2, 2);
    descriptor operation = create(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    give(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, finalized(convolution));
    give(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
         finalized(new_tensor('x', 4, false)));
    give(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
         finalized(new_tensor('w', 1, true)));
    give(operation, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
         finalized(new_tensor('y', output_side, false)));
    return operation;
}

struct convolution {
    cudnnHandle_t dnn;
    descriptor plan;
    char *x, *workspace;
};

static struct convolution new_convolution(void)
{
    struct convolution made;
    int64_t count, workspace_bytes;
    OK(cudnnCreate(&made.dnn));
    descriptor graph = create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, made.dnn);
    give(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, finalized(new_operation(2)));
    descriptor heuristic = create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, cudnnBackendHeurMode_t, CUDNN_HEUR_MODE_A);
    give(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, finalized(graph));
    descriptor found[] = {create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR),
                          create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)};
    OK(cudnnBackendGetAttribute(finalized(heuristic), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                CUDNN_TYPE_BACKEND_DESCRIPTOR, 2, &count, found));
    EXPECT(count, 1);
    OK(cudnnBackendDestroyDescriptor(heuristic) || cudnnBackendDestroyDescriptor(found[1]));
    made.plan = create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    give(made.plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, found[0]);
    OK(cudnnBackendGetAttribute(finalized(made.plan), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                CUDNN_TYPE_INT64, 1, NULL, &workspace_bytes));
    OK(cudaMalloc((void **)&made.x, 80) ||
       cudaMalloc((void **)&made.workspace, (size_t)workspace_bytes));
    return made;
}

static int convolve(struct convolution *made, void *y)
{
    descriptor pack = create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SET_NUMBERS(pack, VARIANT_PACK_UNIQUE_IDS, 'x', 'w', 'y');
    SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, const void *, made->x, &one, y);
    SET(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, void *, made->workspace);
    int status = cudnnBackendExecute(made->dnn, made->plan, finalized(pack));
    OK(cudnnBackendDestroyDescriptor(pack));
    return status;
}

static void expect_refused(descriptor built, int status)
{
    EXPECT(cudnnBackendFinalize(built), status);
    OK(cudnnBackendDestroyDescriptor(built));
}

// Until a plan has run once, its errors come at once.
static void case_convolution(void)
{
    struct convolution made = new_convolution();
    expect_refused(new_operation(3), CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH);
    expect_refused(new_tensor('w', 2, true), CUDNN_STATUS_NOT_SUPPORTED);
    EXPECT(convolve(&made, made.x + 2), CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
    EXPECT(convolve(&made, made.x + 68), CUDNN_STATUS_BAD_PARAM);
    EXPECT(convolve(&made, &made), CUDNN_STATUS_BAD_PARAM);
    OK(convolve(&made, made.x + 64) || cudaDeviceSynchronize());
    OK(convolve(&made, &made));
    EXPECT(cudaDeviceSynchronize(), cudaErrorInvalidValue);
    OK(cudnnBackendDestroyDescriptor(made.plan) || cudnnDestroy(made.dnn));
}

// ---- What holds only on a remote GPU ----

static void case_errors(void)
{
    float *a = ON_DEVICE(float, 1, 2, 3, 4), on_host[4];
    OK(cublasSgemm(blas, N, N, 2, 2, 2, &one, a, 1, a, 2, &zero, a, 2));

    // A framework would catch an error from this call, and the one above would be lost.
    struct convolution made = new_convolution();
    OK(convolve(&made, made.x + 64) || cudnnBackendDestroyDescriptor(made.plan) ||
       cudnnDestroy(made.dnn));
    EXPECT(cudaMemcpy(on_host, a, sizeof on_host, cudaMemcpyDeviceToHost), cudaErrorUnknown);

    OK(cublasSgemm(blas, N, N, 2, 2, 2, &one, on_host, 2, a, 2, &zero, a, 2));
    EXPECT(cudaDeviceSynchronize(), cudaErrorInvalidValue);
    OK(cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSgemm(blas, N, N, 2, 2, 2, &one, a, 2, a, 2, &zero, a, 2));
    EXPECT(cudaDeviceSynchronize(), cudaErrorInvalidValue);
    HOLDS(a, float, 1, 2, 3, 4);

    OK(cublasSgemm(blas, N, N, 2, 2, 2, a, a, 200, a, 2, a, a, 2));
    EXPECT(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

static void case_refusals(void)
{
    float *a = ON_DEVICE(float, 1);
    for (int twice = 0; twice < 2; twice++) {
        EXPECT(cublasSaxpy(blas, 1, &one, a, 1, a, 1), CUBLAS_STATUS_NOT_SUPPORTED);
        EXPECT(cublasSdot(blas, 1, a, 1, a, 1, &(float){0}), CUBLAS_STATUS_NOT_SUPPORTED);
    }
    EXPECT(cublasSgemm(NULL, N, N, 1, 1, 1, &one, a, 1, a, 1, &one, a, 1),
           CUBLAS_STATUS_NOT_INITIALIZED);
    EXPECT(cublasSgemm(blas, N, N, 1, 1, 1, NULL, a, 1, a, 1, &one, a, 1),
           CUBLAS_STATUS_INVALID_VALUE);
}

// The test stops the worker's process in between, so nothing after that can be waiting for it.
static void case_one_way(void)
{
    struct convolution made = new_convolution();
    float *a = ON_DEVICE(float, 1, 2, 3, 4), *out = ON_DEVICE(float, 0, 0, 0, 0);
    float *biases[] = {ON_DEVICE(float, 0, 0), ON_DEVICE(float, 1, 1)};
    for (int round = 0; round < 2; round++) {
        cudaEvent_t event;
        enum cudaStreamCaptureStatus status;
        OK(cudaSetDevice(0) || cudaStreamIsCapturing(NULL, &status) || cudaEventCreate(&event));
        OK(cublasSetStream(blas, NULL) || cublasSetMathMode(blas, CUBLAS_TF32_TENSOR_OP_MATH));
        light_product(a, biases[round], out);
        OK(cublasSgemm(blas, N, N, 2, 2, 2, &one, a, 2, a, 2, &one, out, 2));
        OK(convolve(&made, made.x + 64));
        if (round == 1)
            puts("issued");
        fflush(stdout);
        HOLDS(out, float, 14 + round, 20 + round, 30 + round, 44 + round);
        puts("arrived");
        fflush(stdout);
        getchar();
    }
}

int main(int argc, char **argv)
{
#define CASE(name)                                                                                 \
    {                                                                                              \
        #name, case_##name                                                                         \
    }
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(products), CASE(scalars),  CASE(light),  CASE(convolution),
                 CASE(errors),   CASE(refusals), CASE(one_way)};
    OK(cudaSetDevice(0) || cublasCreate(&blas));
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].run();
            return EXIT_SUCCESS;
        }
    }
    return EXIT_FAILURE;
}
