// The simulated cuBLASLt: products of real, column-major matrices, with a bias and an activation.
// It has one algorithm, which runs only what its heuristic would accept.
#include "products.h"

#define DESC(name) CUBLASLT_MATMUL_DESC_##name
#define LAYOUT(name) CUBLASLT_MATRIX_LAYOUT_##name
#define PREF(name) CUBLASLT_MATMUL_PREF_##name

enum { ATTRIBUTES = DESC(D_OUT_SCALE_MODE) + 1 };

// Each kind of descriptor has a table of its attributes' sizes, with zero for one not simulated.
struct descriptor {
    const uint8_t *sizes;
    uint64_t values[ATTRIBUTES];
};

static const uint8_t operation_sizes[ATTRIBUTES] = {
    [DESC(COMPUTE_TYPE)] = 4, [DESC(SCALE_TYPE)] = 4,      [DESC(POINTER_MODE)] = 4,
    [DESC(TRANSA)] = 4,       [DESC(TRANSB)] = 4,          [DESC(EPILOGUE)] = 4,
    [DESC(BIAS_POINTER)] = 8, [DESC(SM_COUNT_TARGET)] = 4, [DESC(FAST_ACCUM)] = 1,
};
static const uint8_t layout_sizes[ATTRIBUTES] = {
    [LAYOUT(TYPE)] = 4, [LAYOUT(ROWS)] = 8,        [LAYOUT(COLS)] = 8,
    [LAYOUT(LD)] = 8,   [LAYOUT(BATCH_COUNT)] = 4, [LAYOUT(STRIDED_BATCH_OFFSET)] = 8,
};
static const uint8_t preference_sizes[ATTRIBUTES] = {
    [PREF(MAX_WORKSPACE_BYTES)] = 8,   [PREF(REDUCTION_SCHEME_MASK)] = 4,
    [PREF(MIN_ALIGNMENT_A_BYTES)] = 4, [PREF(MIN_ALIGNMENT_B_BYTES)] = 4,
    [PREF(MIN_ALIGNMENT_C_BYTES)] = 4, [PREF(MIN_ALIGNMENT_D_BYTES)] = 4,
};

// Its words are arbitrary, so that only a faithful copy matches.
static const cublasLtMatmulAlgo_t only_algorithm = {{3, 14, 15, 92, 65, 35, 89, 79}};

DEFINE_VERSION_QUERIES(cublasLt, CUBLAS_STATUS_INVALID_VALUE)

EXPORT size_t cublasLtGetVersion(void)
{
    return version_number();
}

static int create(struct descriptor **created, struct descriptor initial)
{
    REQUIRE_VALID(created);
    *created = malloc(sizeof initial);
    REQUIRE(*created, CUBLAS_STATUS_ALLOC_FAILED);
    **created = initial;
    return 0;
}

EXPORT int cublasLtCreate(struct descriptor **handle)
{
    return create(handle, (struct descriptor){0});
}

EXPORT int cublasLtDestroy(struct descriptor *handle)
{
    free(handle);
    return 0;
}

EXPORT int cublasLtMatmulDescCreate(struct descriptor **created, uint32_t compute_type,
                                    uint32_t scale_type)
{
    return create(created, (struct descriptor){operation_sizes,
                                               {[DESC(COMPUTE_TYPE)] = compute_type,
                                                [DESC(SCALE_TYPE)] = scale_type,
                                                [DESC(EPILOGUE)] = CUBLASLT_EPILOGUE_DEFAULT}});
}

EXPORT int cublasLtMatrixLayoutCreate(struct descriptor **created, uint32_t type, uint64_t rows,
                                      uint64_t columns, uint64_t leading)
{
    return create(created, (struct descriptor){layout_sizes,
                                               {[LAYOUT(TYPE)] = type,
                                                [LAYOUT(ROWS)] = rows,
                                                [LAYOUT(COLS)] = columns,
                                                [LAYOUT(LD)] = leading,
                                                [LAYOUT(BATCH_COUNT)] = 1}});
}

EXPORT int cublasLtMatmulPreferenceCreate(struct descriptor **created)
{
    return create(created, (struct descriptor){.sizes = preference_sizes});
}

static int set_attribute(struct descriptor *descriptor, const uint8_t *sizes, unsigned number,
                         const void *value, size_t bytes)
{
    REQUIRE_VALID(descriptor && descriptor->sizes == sizes && value && number < ATTRIBUTES);
    REQUIRE_SUPPORTED(sizes[number]);
    REQUIRE_VALID(bytes == sizes[number]);
    descriptor->values[number] = 0;
    memcpy(&descriptor->values[number], value, bytes);
    return 0;
}

#define DEFINE_DESCRIPTOR(prefix, sizes)                                                           \
    EXPORT int prefix##SetAttribute(struct descriptor *descriptor, unsigned number,                \
                                    const void *value, size_t bytes)                               \
    {                                                                                              \
        return set_attribute(descriptor, sizes, number, value, bytes);                             \
    }                                                                                              \
    EXPORT int prefix##Destroy(struct descriptor *descriptor)                                      \
    {                                                                                              \
        free(descriptor);                                                                          \
        return 0;                                                                                  \
    }

DEFINE_DESCRIPTOR(cublasLtMatmulDesc, operation_sizes)
DEFINE_DESCRIPTOR(cublasLtMatrixLayout, layout_sizes)
DEFINE_DESCRIPTOR(cublasLtMatmulPreference, preference_sizes)

// ---- Products ----

typedef const struct descriptor *described;

// The layout must give the matrix these rows and columns once the operation has been applied.
static int describe_layout(struct operand *operand, described layout, uint64_t operation,
                           uint32_t rows, uint32_t columns, uint32_t batches)
{
    const uint64_t *values = layout->values;
    bool transposed = operation != CUBLAS_OP_N;
    REQUIRE_VALID(values[LAYOUT(ROWS)] == (transposed ? columns : rows) &&
                  values[LAYOUT(COLS)] == (transposed ? rows : columns) &&
                  values[LAYOUT(BATCH_COUNT)] == batches);
    return describe_operand(operand, NULL, (int)values[LAYOUT(TYPE)], (int)operation, rows, columns,
                            (int64_t)values[LAYOUT(LD)],
                            (int64_t)values[LAYOUT(STRIDED_BATCH_OFFSET)]);
}

static int describe_epilogue(struct product *product, const uint64_t *operation)
{
    uint64_t epilogue = operation[DESC(EPILOGUE)];
    uint64_t activation = epilogue & ~(uint64_t)CUBLASLT_EPILOGUE_BIAS;
    if (epilogue & CUBLASLT_EPILOGUE_BIAS)
        product->bias = (struct operand){operation[DESC(BIAS_POINTER)], 1, 0, 0, product->d.type};
    if (activation == CUBLASLT_EPILOGUE_RELU)
        product->activation = ACTIVATION_RELU;
    else if (activation == CUBLASLT_EPILOGUE_GELU)
        product->activation = ACTIVATION_GELU;
    else
        REQUIRE_SUPPORTED(epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                          epilogue == CUBLASLT_EPILOGUE_BIAS);
    return 0;
}

static int describe(struct product *product, const void *handle, described operation, described a,
                    described b, described c, described d)
{
    REQUIRE(handle, CUBLAS_STATUS_NOT_INITIALIZED);
    REQUIRE_VALID(operation && a && b && c && d);
    const uint64_t *values = operation->values;
    uint32_t m = (uint32_t)d->values[LAYOUT(ROWS)];
    uint32_t n = (uint32_t)d->values[LAYOUT(COLS)];
    uint32_t k = (uint32_t)a->values[values[DESC(TRANSA)] ? LAYOUT(ROWS) : LAYOUT(COLS)];
    uint32_t batches = (uint32_t)d->values[LAYOUT(BATCH_COUNT)];
    *product = (struct product){.m = m, .n = n, .k = k, .batches = batches};
    TRY(describe_layout(&product->a, a, values[DESC(TRANSA)], m, k, batches));
    TRY(describe_layout(&product->b, b, values[DESC(TRANSB)], k, n, batches));
    TRY(describe_layout(&product->c, c, CUBLAS_OP_N, m, n, batches));
    TRY(describe_layout(&product->d, d, CUBLAS_OP_N, m, n, batches));
    TRY(check_types(product, (int)values[DESC(COMPUTE_TYPE)]));
    REQUIRE_VALID(values[DESC(SCALE_TYPE)] == (uint64_t)product->factor_type);
    REQUIRE_SUPPORTED(values[DESC(POINTER_MODE)] <= CUBLASLT_POINTER_MODE_DEVICE);
    return describe_epilogue(product, values);
}

EXPORT int cublasLtMatmulAlgoGetHeuristic(void *handle, described operation, described a,
                                          described b, described c, described d,
                                          described preference, int wanted,
                                          cublasLtMatmulHeuristicResult_t *results, int *found)
{
    TRY(describe(&(struct product){0}, handle, operation, a, b, c, d));
    REQUIRE_VALID(preference && wanted > 0 && results && found);
    *results = (cublasLtMatmulHeuristicResult_t){.algo = only_algorithm, .wavesCount = 1};
    *found = 1;
    return 0;
}

EXPORT int cublasLtMatmul(void *handle, described operation, const void *alpha, const void *a,
                          described a_layout, const void *b, described b_layout, const void *beta,
                          const void *c, described c_layout, void *d, described d_layout,
                          const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                          size_t workspace_bytes, CUstream stream)
{
    struct product product;
    TRY(describe(&product, handle, operation, a_layout, b_layout, c_layout, d_layout));
    REQUIRE_VALID(!algorithm || memcmp(algorithm, &only_algorithm, sizeof *algorithm) == 0);
    REQUIRE_VALID(is_on_device(workspace, workspace_bytes, stream));
    REQUIRE_VALID(product.bias.address ||
                  !(operation->values[DESC(EPILOGUE)] & CUBLASLT_EPILOGUE_BIAS));
    product.a.address = (uintptr_t)a;
    product.b.address = (uintptr_t)b;
    product.c.address = (uintptr_t)c;
    product.d.address = (uintptr_t)d;
    TRY(set_factors(&product, alpha, beta, operation->values[DESC(POINTER_MODE)]));
    return run_product(&product, stream);
}
