// cuBLASLt. Its descriptors are created for each call, from the attributes that came with it.
#include <string.h>

#include "serve_math.h"

#define DESC(name) CUBLASLT_MATMUL_DESC_##name
#define LAYOUT(name) CUBLASLT_MATRIX_LAYOUT_##name

// ---- Algorithms ----

// An algorithm is opaque, so it cannot be verified. The client gets only its number in this list.
enum { MAX_ALGORITHMS = 1 << 14 };
static cublasLtMatmulAlgo_t algorithms[MAX_ALGORITHMS];
static _Atomic size_t algorithm_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

// Numbers start at 1. Once the list is full this returns zero, which lets the library choose.
static uint64_t number_of(const cublasLtMatmulAlgo_t *algorithm)
{
    SCOPED_MUTEX(&mutex);
    for (size_t i = 0; i < algorithm_count; i++)
        if (memcmp(&algorithms[i], algorithm, sizeof *algorithm) == 0)
            return i + 1;
    if (algorithm_count == MAX_ALGORITHMS)
        return 0;
    algorithms[algorithm_count] = *algorithm;
    return ++algorithm_count;
}

// ---- Descriptors ----

struct descriptors {
    void *operation, *layouts[LT_MATRICES], *preference;
};

static void destroy_descriptors(struct descriptors *made)
{
    if (made->operation)
        MATH_CALL(cublasLtMatmulDescDestroy, made->operation);
    for (size_t i = 0; i < LT_MATRICES && made->layouts[i]; i++)
        MATH_CALL(cublasLtMatrixLayoutDestroy, made->layouts[i]);
    if (made->preference)
        MATH_CALL(cublasLtMatmulPreferenceDestroy, made->preference);
}

#define SCOPED_DESCRIPTORS __attribute__((cleanup(destroy_descriptors))) struct descriptors

static int set_attribute(enum lt_kind kind, void *descriptor, int number, const uint64_t *value,
                         size_t bytes)
{
    switch (kind) {
    case LT_OPERATION:
        return MATH_CALL(cublasLtMatmulDescSetAttribute, descriptor, number, value, bytes);
    case LT_LAYOUT:
        return MATH_CALL(cublasLtMatrixLayoutSetAttribute, descriptor, number, value, bytes);
    default:
        return MATH_CALL(cublasLtMatmulPreferenceSetAttribute, descriptor, number, value, bytes);
    }
}

// For a heuristic, which reads no memory, an address is reduced to its alignment.
static int set_attributes(enum lt_kind kind, void *descriptor, uint64_t set, const uint64_t *values,
                          bool for_heuristic)
{
    for (uint64_t left = set; left; left &= left - 1) {
        int number = __builtin_ctzll(left);
        struct lt_attribute attribute = lt_attribute(kind, (unsigned)number);
        CHECK_OR_FAIL(attribute.bytes, NOT_SUPPORTED);
        uint64_t value = values[number];
        if (attribute.is_address && for_heuristic)
            value = lt_alignment_of(value);
        else if (attribute.is_address)
            TRY(check_device_address(value));
        TRY(set_attribute(kind, descriptor, number, &value, attribute.bytes));
    }
    return CUDA_SUCCESS;
}

static int create_descriptors(const struct lt_problem *problem, bool for_heuristic,
                              struct descriptors *made)
{
    const struct lt_operation *operation = &problem->operation;
    TRY(MATH_CALL(cublasLtMatmulDescCreate, &made->operation,
                  (int)operation->values[DESC(COMPUTE_TYPE)],
                  (int)operation->values[DESC(SCALE_TYPE)]));
    TRY(set_attributes(LT_OPERATION, made->operation, operation->set, operation->values,
                       for_heuristic));
    for (size_t i = 0; i < LT_MATRICES; i++) {
        const uint64_t *values = problem->layouts[i].values;
        TRY(MATH_CALL(cublasLtMatrixLayoutCreate, &made->layouts[i], (int)values[LAYOUT(TYPE)],
                      values[LAYOUT(ROWS)], values[LAYOUT(COLS)], (int64_t)values[LAYOUT(LD)]));
        TRY(set_attributes(LT_LAYOUT, made->layouts[i], problem->layouts[i].set, values,
                           for_heuristic));
    }
    return CUDA_SUCCESS;
}

// Applications pass one descriptor for both C and D, and the library may compare the pointers.
static void *layout_of_d(const struct lt_problem *problem, const struct descriptors *made)
{
    bool same = memcmp(&problem->layouts[2], &problem->layouts[3], sizeof *problem->layouts) == 0;
    return made->layouts[same ? 2 : 3];
}

// ---- Calls ----

int serve_lt_heuristic(void *lt, const struct lt_problem *problem,
                       const struct lt_preference *preference, unsigned *count,
                       cublasLtMatmulHeuristicResult_t *results)
{
    SCOPED_DESCRIPTORS made = {0};
    int found = 0;
    CHECK_ARGUMENT(lt && *count && *count <= LT_MAX_HEURISTICS);
    TRY(create_descriptors(problem, true, &made));
    TRY(MATH_CALL(cublasLtMatmulPreferenceCreate, &made.preference));
    TRY(set_attributes(LT_PREFERENCE, made.preference, preference->set, preference->values, true));
    TRY(MATH_CALL(cublasLtMatmulAlgoGetHeuristic, lt, made.operation, made.layouts[0],
                  made.layouts[1], made.layouts[2], layout_of_d(problem, &made), made.preference,
                  (int)*count, results, &found));
    *count = (unsigned)min_u64((unsigned)found, *count);
    for (unsigned i = 0; i < *count; i++)
        results[i].algo = (cublasLtMatmulAlgo_t){{number_of(&results[i].algo)}};
    return CUDA_SUCCESS;
}

int serve_lt_matmul(void *lt, void *stream, const struct lt_problem *problem,
                    const struct lt_operands *operands)
{
    SCOPED_DESCRIPTORS made = {0};
    const struct lt_operation *operation = &problem->operation;
    uint32_t mode = operation->set >> DESC(POINTER_MODE) & 1
                        ? (uint32_t)operation->values[DESC(POINTER_MODE)]
                        : CUBLASLT_POINTER_MODE_HOST;
    CHECK_ARGUMENT(lt && mode <= CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST &&
                   operands->algorithm <= algorithm_count);
    const void *alpha;
    const void *beta;
    TRY(scalar_pointer(&operands->alpha, !lt_alpha_is_on_host(mode), &alpha));
    TRY(scalar_pointer(&operands->beta, !lt_beta_is_on_host(mode), &beta));
    void *matrices[LT_MATRICES];
    for (size_t i = 0; i < LT_MATRICES; i++) {
        TRY(check_device_address(operands->matrices[i]));
        matrices[i] = (void *)operands->matrices[i];
    }
    TRY(check_device_address(operands->workspace));
    TRY(create_descriptors(problem, false, &made));
    return MATH_CALL(cublasLtMatmul, lt, made.operation, alpha, matrices[0], made.layouts[0],
                     matrices[1], made.layouts[1], beta, matrices[2], made.layouts[2], matrices[3],
                     layout_of_d(problem, &made),
                     operands->algorithm ? &algorithms[operands->algorithm - 1] : NULL,
                     (void *)operands->workspace, operands->workspace_bytes, stream);
}
