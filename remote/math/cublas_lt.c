// The remote libcublasLt. Descriptors live here, and travel with each call that uses them.
// Heuristics are cached by their arguments, so a product that has been seen before does not wait.
#include "../blas_status.h"
#include "client.h"

const struct math_client math_client = {MATH_CUBLAS_LT, CUBLAS_STATUS_INVALID_VALUE,
                                        CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_NOT_SUPPORTED,
                                        CUBLAS_STATUS_EXECUTION_FAILED};

#define DESC(name) CUBLASLT_MATMUL_DESC_##name
#define LAYOUT(name) CUBLASLT_MATRIX_LAYOUT_##name

EXPORT int cublasLtCreate(struct math_state **state)
{
    return create_handle(ask_lt_create, state);
}

EXPORT int cublasLtDestroy(struct math_state *state)
{
    REQUIRE(state, CUBLAS_STATUS_NOT_INITIALIZED);
    int status = ask_lt_destroy(state->id);
    free(state);
    return status;
}

// ---- Descriptors ----

static int create(void *created, const void *initial, size_t bytes)
{
    REQUIRE_VALID(created);
    void *descriptor = malloc(bytes);
    REQUIRE(descriptor, CUBLAS_STATUS_ALLOC_FAILED);
    *(void **)created = memcpy(descriptor, initial, bytes);
    return 0;
}

static int set_attribute(enum lt_kind kind, uint64_t *set, uint64_t *values, unsigned number,
                         const void *value, size_t bytes)
{
    size_t expected_bytes = lt_attribute(kind, number).bytes;
    if (!expected_bytes)
        return NOT_SUPPORTED("cuBLASLt's grouped products and emulation");
    REQUIRE_VALID(value && bytes == expected_bytes);
    values[number] = 0;
    memcpy(&values[number], value, bytes);
    *set |= 1ULL << number;
    return 0;
}

#define DESCRIPTOR_API(prefix, type, kind)                                                         \
    EXPORT int prefix##SetAttribute(type *descriptor, unsigned number, const void *value,          \
                                    size_t bytes)                                                  \
    {                                                                                              \
        REQUIRE_VALID(descriptor);                                                                 \
        return set_attribute(kind, &descriptor->set, descriptor->values, number, value, bytes);    \
    }                                                                                              \
    EXPORT int prefix##Destroy(type *descriptor)                                                   \
    {                                                                                              \
        free(descriptor);                                                                          \
        return 0;                                                                                  \
    }

DESCRIPTOR_API(cublasLtMatmulDesc, struct lt_operation, LT_OPERATION)
DESCRIPTOR_API(cublasLtMatrixLayout, struct lt_layout, LT_LAYOUT)
DESCRIPTOR_API(cublasLtMatmulPreference, struct lt_preference, LT_PREFERENCE)

EXPORT int cublasLtMatmulDescCreate(struct lt_operation **created, uint32_t compute_type,
                                    uint32_t scale_type)
{
    struct lt_operation initial = {
        .values = {[DESC(COMPUTE_TYPE)] = compute_type, [DESC(SCALE_TYPE)] = scale_type}};
    return create(created, &initial, sizeof initial);
}

EXPORT int cublasLtMatrixLayoutCreate(struct lt_layout **created, uint32_t type, uint64_t rows,
                                      uint64_t columns, int64_t leading)
{
    struct lt_layout initial = {.values = {[LAYOUT(TYPE)] = type,
                                           [LAYOUT(ROWS)] = rows,
                                           [LAYOUT(COLS)] = columns,
                                           [LAYOUT(LD)] = (uint64_t)leading}};
    return create(created, &initial, sizeof initial);
}

EXPORT int cublasLtMatmulPreferenceCreate(struct lt_preference **created)
{
    return create(created, &(struct lt_preference){0}, sizeof **created);
}

// ---- Products ----

typedef const struct lt_layout *layout;

// The handle may be one of cuBLAS's, as PyTorch's is.
static int describe(struct lt_problem *problem, const struct math_state *state,
                    const struct lt_operation *operation, layout a, layout b, layout c, layout d)
{
    REQUIRE(state, CUBLAS_STATUS_NOT_INITIALIZED);
    REQUIRE_VALID(operation && a && b && c && d);
    TRY(open_library(&(struct math_version){0}));
    *problem = (struct lt_problem){*operation, {*a, *b, *c, *d}};
    return 0;
}

// Each result's algorithm holds only its number on the worker.
EXPORT int cublasLtMatmulAlgoGetHeuristic(struct math_state *state,
                                          const struct lt_operation *operation, layout a, layout b,
                                          layout c, layout d,
                                          const struct lt_preference *preference, int wanted,
                                          cublasLtMatmulHeuristicResult_t *results, int *found)
{
    struct lt_problem problem;
    TRY(describe(&problem, state, operation, a, b, c, d));
    REQUIRE_VALID(wanted > 0 && results && found);
    for (unsigned i = 0; i < LT_OPERATION_ATTRIBUTES; i++)
        if (lt_attribute(LT_OPERATION, i).is_address)
            problem.operation.values[i] = lt_alignment_of(problem.operation.values[i]);
    unsigned count = (unsigned)min_u64((unsigned)wanted, LT_MAX_HEURISTICS);
    *found = 0;
    TRY(ask_lt_heuristic((void *)state->id, &problem, preference, &count, results));
    *found = (int)min_u64(count, (unsigned)wanted);
    return 0;
}

EXPORT int cublasLtMatmul(struct math_state *state, const struct lt_operation *operation,
                          const void *alpha, const void *a, layout a_layout, const void *b,
                          layout b_layout, const void *beta, const void *c, layout c_layout,
                          void *d, layout d_layout, const cublasLtMatmulAlgo_t *algorithm,
                          void *workspace, size_t workspace_bytes, CUstream stream)
{
    struct lt_problem problem;
    TRY(describe(&problem, state, operation, a_layout, b_layout, c_layout, d_layout));
    uint64_t mode = operation->values[DESC(POINTER_MODE)];
    size_t bytes = scalar_bytes_of((int)operation->values[DESC(SCALE_TYPE)]);
    REQUIRE_VALID(alpha && (beta || !lt_beta_is_on_host(mode)));
    struct lt_operands operands = {scalar_at(alpha, lt_alpha_is_on_host(mode) ? bytes : 0),
                                   scalar_at(beta, lt_beta_is_on_host(mode) ? bytes : 0),
                                   {(uintptr_t)a, (uintptr_t)b, (uintptr_t)c, (uintptr_t)d},
                                   (uintptr_t)workspace,
                                   workspace_bytes,
                                   algorithm ? algorithm->data[0] : 0};
    if (mode == CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO)
        operands.beta = (struct scalar){0};
    return ask_lt_matmul((void *)state->id, stream, &problem, &operands);
}

// ---- The library itself ----

EXPORT size_t cublasLtGetVersion(void)
{
    return library_version_number();
}

EXPORT size_t cublasLtGetCudartVersion(void)
{
    return library_runtime_version();
}

EXPORT int cublasLtGetProperty(int part, int *value)
{
    return library_property(part, value);
}

EXPORT const char *cublasLtGetStatusName(int status)
{
    return blas_status(status).name;
}

EXPORT const char *cublasLtGetStatusString(int status)
{
    return blas_status(status).text;
}
