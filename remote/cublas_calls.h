// The calls of cuBLAS and cuBLASLt; table.h explains the rows. A setter such as cublasSetStream is
// not among them, because a handle's state travels with each call that uses it.

CALL(blas_create, INNER, OWN, MATH | ANY_TIME, OUT(handle))
CALL(blas_destroy, INNER, OWN, MATH | WAITS, ID(BLAS))

// Groups of arguments that many routines have
#define OPERATIONS_AND_SIZES INT, INT, INT, INT, INT    // transa, transb, m, n, k
#define TRIANGLE_AND_SIZES INT, INT, INT, INT, INT, INT // side, uplo, trans, diag, m, n
#define MATRIX ADDRESS, INT                             // with its leading dimension
#define VECTOR ADDRESS, INT                             // with its increment
#define TYPED_MATRIX ADDRESS, DATA_TYPE, INT
#define TYPED_VECTOR ADDRESS, DATA_TYPE, INT
#define STRIDE VALUE(long long)

// The routines that come in a version for each type of element
#define BLAS(name, ...) CALL(name, EXPORTED, LIBRARY, MATH | ONE_WAY, STATE(BLAS), __VA_ARGS__)
#define GEMM(name, T) BLAS(name, OPERATIONS_AND_SIZES, SCALAR(T), MATRIX, MATRIX, SCALAR(T), MATRIX)
#define STRIDED_GEMM(name, T)                                                                      \
    BLAS(name, OPERATIONS_AND_SIZES, SCALAR(T), MATRIX, STRIDE, MATRIX, STRIDE, SCALAR(T), MATRIX, \
         STRIDE, INT)
#define GEMV(name, T) BLAS(name, INT, INT, INT, SCALAR(T), MATRIX, VECTOR, SCALAR(T), VECTOR)
#define DOT(name) BLAS(name, INT, VECTOR, VECTOR, RESULT)
#define TRSM(name, T) BLAS(name, TRIANGLE_AND_SIZES, SCALAR(T), MATRIX, MATRIX)
#define BATCHED_TRSM(name, T) BLAS(name, TRIANGLE_AND_SIZES, SCALAR(T), MATRIX, MATRIX, INT)

GEMM(cublasSgemm_v2, float)
GEMM(cublasDgemm_v2, double)
GEMM(cublasCgemm_v2, float _Complex)
GEMM(cublasZgemm_v2, double _Complex)
STRIDED_GEMM(cublasSgemmStridedBatched, float)
STRIDED_GEMM(cublasDgemmStridedBatched, double)
STRIDED_GEMM(cublasCgemmStridedBatched, float _Complex)
STRIDED_GEMM(cublasZgemmStridedBatched, double _Complex)
GEMV(cublasSgemv_v2, float)
GEMV(cublasDgemv_v2, double)
GEMV(cublasCgemv_v2, float _Complex)
GEMV(cublasZgemv_v2, double _Complex)
DOT(cublasSdot_v2)
DOT(cublasDdot_v2)
DOT(cublasCdotu_v2)
DOT(cublasCdotc_v2)
DOT(cublasZdotu_v2)
DOT(cublasZdotc_v2)
TRSM(cublasStrsm_v2, float)
TRSM(cublasDtrsm_v2, double)
TRSM(cublasCtrsm_v2, float _Complex)
TRSM(cublasZtrsm_v2, double _Complex)
BATCHED_TRSM(cublasStrsmBatched, float)
BATCHED_TRSM(cublasDtrsmBatched, double)
BATCHED_TRSM(cublasCtrsmBatched, float _Complex)
BATCHED_TRSM(cublasZtrsmBatched, double _Complex)

// Mixed precision. A batch's array of pointers is in device memory.
BLAS(cublasSgemmEx, OPERATIONS_AND_SIZES, SCALAR(float), TYPED_MATRIX, TYPED_MATRIX, SCALAR(float),
     TYPED_MATRIX)
BLAS(cublasGemmEx, OPERATIONS_AND_SIZES, TYPED_SCALAR, TYPED_MATRIX, TYPED_MATRIX, TYPED_SCALAR,
     TYPED_MATRIX, COMPUTE_TYPE, INT)
BLAS(cublasGemmBatchedEx, OPERATIONS_AND_SIZES, TYPED_SCALAR, TYPED_MATRIX, TYPED_MATRIX,
     TYPED_SCALAR, TYPED_MATRIX, INT, COMPUTE_TYPE, INT)
BLAS(cublasGemmStridedBatchedEx, OPERATIONS_AND_SIZES, TYPED_SCALAR, TYPED_MATRIX, STRIDE,
     TYPED_MATRIX, STRIDE, TYPED_SCALAR, TYPED_MATRIX, STRIDE, INT, COMPUTE_TYPE, INT)
BLAS(cublasDotEx, INT, TYPED_VECTOR, TYPED_VECTOR, RESULT, DATA_TYPE, DATA_TYPE)

// cuBLASLt, whose descriptors travel with each call
CALL(lt_create, INNER, OWN, MATH | ANY_TIME, OUT(handle))
CALL(lt_destroy, INNER, OWN, MATH | WAITS, ID(BLAS_LT))
CALL(lt_heuristic, INNER, OWN, MATH | CONSTANT, HANDLE(BLAS_LT), IN(struct lt_problem),
     IN(struct lt_preference), COUNT, LIST(cublasLtMatmulHeuristicResult_t))
CALL(lt_matmul, INNER, OWN, MATH | ONE_WAY, HANDLE(BLAS_LT), HANDLE(STREAM), IN(struct lt_problem),
     IN(struct lt_operands))
