// The simulated cuBLAS: products of real matrices and vectors.
#include "products.h"

// A handle takes device memory, as a real one does.
enum { HANDLE_BYTES = 8 << 20, WORKSPACE_ALIGNMENT = 256, ALL_MATH_MODES = 31 };

struct blas {
    CUdeviceptr memory;
    CUstream stream;
    int math_mode, pointer_mode;
};

#define REQUIRE_HANDLE(blas) REQUIRE(blas, CUBLAS_STATUS_NOT_INITIALIZED)

DEFINE_VERSION_QUERIES(cublas, CUBLAS_STATUS_INVALID_VALUE)

EXPORT const char *cublasGetStatusString(int status)
{
    return status ? "the simulated cuBLAS refused the call" : "success";
}

EXPORT int cublasCreate_v2(struct blas **created)
{
    CUdeviceptr memory;
    REQUIRE_VALID(created);
    CUresult result = enter_context() ?: cuMemAlloc_v2(&memory, HANDLE_BYTES);
    REQUIRE(result != CUDA_ERROR_OUT_OF_MEMORY, CUBLAS_STATUS_ALLOC_FAILED);
    REQUIRE(!result, CUBLAS_STATUS_NOT_INITIALIZED);
    *created = calloc(1, sizeof **created);
    REQUIRE(*created, CUBLAS_STATUS_ALLOC_FAILED);
    (*created)->memory = memory;
    return 0;
}

EXPORT int cublasDestroy_v2(struct blas *blas)
{
    REQUIRE_HANDLE(blas);
    cuMemFree_v2(blas->memory);
    free(blas);
    return 0;
}

EXPORT int cublasSetStream_v2(struct blas *blas, CUstream stream)
{
    REQUIRE_HANDLE(blas);
    blas->stream = stream;
    return 0;
}

EXPORT int cublasSetWorkspace_v2(struct blas *blas, void *workspace, size_t bytes)
{
    REQUIRE_HANDLE(blas);
    REQUIRE_VALID((uintptr_t)workspace % WORKSPACE_ALIGNMENT == 0 &&
                  is_on_device(workspace, bytes, blas->stream));
    return 0;
}

#define DEFINE_MODE(Name, field, largest)                                                          \
    EXPORT int cublasSet##Name(struct blas *blas, int mode)                                        \
    {                                                                                              \
        REQUIRE_HANDLE(blas);                                                                      \
        REQUIRE_VALID(mode >= 0 && mode <= largest);                                               \
        blas->field = mode;                                                                        \
        return 0;                                                                                  \
    }                                                                                              \
    EXPORT int cublasGet##Name(struct blas *blas, int *mode)                                       \
    {                                                                                              \
        REQUIRE_HANDLE(blas);                                                                      \
        REQUIRE_VALID(mode);                                                                       \
        *mode = blas->field;                                                                       \
        return 0;                                                                                  \
    }

DEFINE_MODE(MathMode, math_mode, ALL_MATH_MODES)
DEFINE_MODE(PointerMode_v2, pointer_mode, CUBLAS_POINTER_MODE_DEVICE)

// ---- Matrix products ----

struct matrix {
    const void *address;
    int type, leading;
    long long batch_step;
};

struct gemm {
    int transa, transb, m, n, k;
    const void *alpha, *beta;
    struct matrix a, b, c;
    int batches, compute_type;
    bool has_address_arrays;
};

static int multiply(const struct blas *blas, struct gemm gemm)
{
    REQUIRE_HANDLE(blas);
    REQUIRE_VALID(gemm.batches >= 0);
    struct product product = {.m = (uint32_t)gemm.m,
                              .n = (uint32_t)gemm.n,
                              .k = (uint32_t)gemm.k,
                              .batches = (uint32_t)gemm.batches,
                              .has_address_arrays = gemm.has_address_arrays};
#define DESCRIBE(name, operation, rows, columns)                                                   \
    describe_operand(&product.name, gemm.name.address, gemm.name.type, operation, rows, columns,   \
                     gemm.name.leading, gemm.name.batch_step)
    TRY(DESCRIBE(a, gemm.transa, gemm.m, gemm.k));
    TRY(DESCRIBE(b, gemm.transb, gemm.k, gemm.n));
    TRY(DESCRIBE(c, CUBLAS_OP_N, gemm.m, gemm.n));
    product.d = product.c;
    TRY(check_types(&product, gemm.compute_type));
    TRY(set_factors(&product, gemm.alpha, gemm.beta, blas->pointer_mode));
    return run_product(&product, blas->stream);
}

#define SHAPE struct blas *blas, int transa, int transb, int m, int n, int k, const void *alpha
#define TYPED(name) const void *name, int name##_type, int name##_leading
#define UNTYPED(name) const void *name, int name##_leading
#define MATRIX(name, type, step) {name, type, name##_leading, step}
#define GEMM(a_type, b_type, c_type, a_step, b_step, c_step, ...)                                  \
    multiply(blas,                                                                                 \
             (struct gemm){transa, transb, m, n, k, alpha, beta, MATRIX(a, a_type, a_step),        \
                           MATRIX(b, b_type, b_step), MATRIX(c, c_type, c_step), __VA_ARGS__})

EXPORT int cublasSgemmEx(SHAPE, TYPED(a), TYPED(b), const void *beta, TYPED(c))
{
    return GEMM(a_type, b_type, c_type, 0, 0, 0, 1, CUBLAS_COMPUTE_32F, false);
}

// The algorithm is -1 for the default, or one of a few dozen.
static int check_algorithm(int algorithm)
{
    REQUIRE_SUPPORTED(algorithm >= -1 && algorithm <= 115);
    return 0;
}

EXPORT int cublasGemmEx(SHAPE, TYPED(a), TYPED(b), const void *beta, TYPED(c), int compute_type,
                        int algorithm)
{
    TRY(check_algorithm(algorithm));
    return GEMM(a_type, b_type, c_type, 0, 0, 0, 1, compute_type, false);
}

EXPORT int cublasGemmBatchedEx(SHAPE, TYPED(a), TYPED(b), const void *beta, TYPED(c), int batches,
                               int compute_type, int algorithm)
{
    TRY(check_algorithm(algorithm));
    return GEMM(a_type, b_type, c_type, 0, 0, 0, batches, compute_type, true);
}

EXPORT int cublasGemmStridedBatchedEx(SHAPE, TYPED(a), long long a_step, TYPED(b), long long b_step,
                                      const void *beta, TYPED(c), long long c_step, int batches,
                                      int compute_type, int algorithm)
{
    TRY(check_algorithm(algorithm));
    return GEMM(a_type, b_type, c_type, a_step, b_step, c_step, batches, compute_type, false);
}

#define DEFINE_GEMMS(plain, strided, type, compute_type)                                           \
    EXPORT int plain(SHAPE, UNTYPED(a), UNTYPED(b), const void *beta, UNTYPED(c))                  \
    {                                                                                              \
        return GEMM(type, type, type, 0, 0, 0, 1, compute_type, false);                            \
    }                                                                                              \
    EXPORT int strided(SHAPE, UNTYPED(a), long long a_step, UNTYPED(b), long long b_step,          \
                       const void *beta, UNTYPED(c), long long c_step, int batches)                \
    {                                                                                              \
        return GEMM(type, type, type, a_step, b_step, c_step, batches, compute_type, false);       \
    }

DEFINE_GEMMS(cublasSgemm_v2, cublasSgemmStridedBatched, CUDA_R_32F, CUBLAS_COMPUTE_32F)
DEFINE_GEMMS(cublasDgemm_v2, cublasDgemmStridedBatched, CUDA_R_64F, CUBLAS_COMPUTE_64F)

// ---- Vectors ----

// A vector is a matrix of one column. Going through one backwards is not simulated.
static int describe_vector(struct operand *operand, const void *address, int type, int increment)
{
    REQUIRE_SUPPORTED(increment >= 0);
    return describe_operand(operand, address, type, CUBLAS_OP_T, 1, 1, increment, 0);
}

static int gemv(const struct blas *blas, int type, int operation, int m, int n, const void *alpha,
                UNTYPED(a), const void *x, int x_increment, const void *beta, void *y,
                int y_increment)
{
    REQUIRE_HANDLE(blas);
    int rows = operation == CUBLAS_OP_N ? m : n;
    int columns = operation == CUBLAS_OP_N ? n : m;
    struct product product = {
        .factor_type = type, .m = (uint32_t)rows, .n = 1, .k = (uint32_t)columns, .batches = 1};
    TRY(describe_operand(&product.a, a, type, operation, rows, columns, a_leading, 0));
    TRY(describe_vector(&product.b, x, type, x_increment));
    TRY(describe_vector(&product.c, y, type, y_increment));
    product.d = product.c;
    TRY(set_factors(&product, alpha, beta, blas->pointer_mode));
    return run_product(&product, blas->stream);
}

// A result on the host is not simulated.
EXPORT int cublasDotEx(struct blas *blas, int n, const void *x, int x_type, int x_increment,
                       const void *y, int y_type, int y_increment, void *result, int result_type,
                       int execution_type)
{
    REQUIRE_HANDLE(blas);
    REQUIRE_SUPPORTED(blas->pointer_mode == CUBLAS_POINTER_MODE_DEVICE && y_type == x_type &&
                      result_type == x_type &&
                      execution_type == (x_type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F));
    struct product product = {
        .alpha.value = 1, .m = 1, .n = 1, .k = n > 0 ? (uint32_t)n : 0, .batches = 1};
    TRY(describe_operand(&product.a, x, x_type, CUBLAS_OP_N, 1, 1, x_increment, 0));
    TRY(describe_vector(&product.b, y, y_type, y_increment));
    TRY(describe_vector(&product.c, result, result_type, 1));
    product.d = product.c;
    return run_product(&product, blas->stream);
}

#define DEFINE_VECTOR_ROUTINES(letter, type)                                                       \
    EXPORT int cublas##letter##gemv_v2(struct blas *blas, int operation, int m, int n,             \
                                       const void *alpha, UNTYPED(a), const void *x, int x_step,   \
                                       const void *beta, void *y, int y_step)                      \
    {                                                                                              \
        return gemv(blas, type, operation, m, n, alpha, a, a_leading, x, x_step, beta, y, y_step); \
    }                                                                                              \
    EXPORT int cublas##letter##dot_v2(struct blas *blas, int n, const void *x, int x_step,         \
                                      const void *y, int y_step, void *result)                     \
    {                                                                                              \
        return cublasDotEx(blas, n, x, type, x_step, y, type, y_step, result, type, type);         \
    }

DEFINE_VECTOR_ROUTINES(S, CUDA_R_32F)
DEFINE_VECTOR_ROUTINES(D, CUDA_R_64F)
