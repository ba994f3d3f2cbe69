// The calls of cuDNN; table.h explains the rows.

CALL(dnn_create, INNER, OWN, MATH | ANY_TIME, OUT(handle))
CALL(dnn_destroy, INNER, OWN, MATH | WAITS, ID(DNN))
CALL(dnn_last_error, INNER, OWN, MATH | ANY_TIME, TEXT)

// The backend API, which serves convolutions and attention. A descriptor is created on the worker
// when it is finalized, or when it receives another's attribute.
CALL(dnn_finalize, INNER, OWN, MATH | ANY_TIME, INT, BYTES, OUT(handle), OUT(struct dnn_scalars))
CALL(dnn_get_values, INNER, OWN, MATH | ANY_TIME, HANDLE(DNN_DESCRIPTOR), INT, INT, OUT(int64_t),
     COUNT, LIST(char))
CALL(dnn_get_descriptors, INNER, OWN, MATH | ANY_TIME, ID(DNN_DESCRIPTOR), INT, BYTES, OUT(int64_t),
     COUNT, LIST(handle))
CALL(dnn_destroy_descriptor, INNER, OWN, MATH | ONE_WAY, ENDED(DNN_DESCRIPTOR))
CALL(dnn_execute, INNER, OWN, MATH | ONE_WAY, STATE(DNN), ID(DNN_DESCRIPTOR), ADDRESS, BYTES, WAIT)

// Batch normalization
#define DNN_QUERY(name, ...)                                                                       \
    CALL(name, EXPORTED, LIBRARY, MATH | CONSTANT, STATE(DNN), __VA_ARGS__, OUT(size_t))
#define DNN(name, ...) CALL(name, EXPORTED, LIBRARY, MATH | ONE_WAY, STATE(DNN), __VA_ARGS__)
#define BLEND TYPED_SCALAR, TYPED_SCALAR // alpha and beta
#define DESCRIBED TENSOR, ADDRESS
#define SPACE ADDRESS, VALUE(size_t)

DNN_QUERY(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, INT, INT, TENSOR, TENSOR,
          TENSOR, TENSOR, ABSENT)
DNN_QUERY(cudnnGetBatchNormalizationBackwardExWorkspaceSize, INT, INT, TENSOR, TENSOR, TENSOR,
          TENSOR, TENSOR, TENSOR, ABSENT)
DNN_QUERY(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, INT, INT, ABSENT, TENSOR)
DNN(cudnnBatchNormalizationForwardInference, INT, BLEND, DESCRIBED, DESCRIBED, TENSOR, ADDRESS,
    ADDRESS, ADDRESS, ADDRESS, VALUE(double))
DNN(cudnnBatchNormalizationForwardTrainingEx, INT, INT, BLEND, DESCRIBED, DESCRIBED, DESCRIBED,
    TENSOR, ADDRESS, ADDRESS, VALUE(double), ADDRESS, ADDRESS, VALUE(double), ADDRESS, ADDRESS,
    ABSENT, SPACE, SPACE)
DNN(cudnnBatchNormalizationBackwardEx, INT, INT, BLEND, BLEND, DESCRIBED, DESCRIBED, DESCRIBED,
    DESCRIBED, DESCRIBED, TENSOR, ADDRESS, ADDRESS, ADDRESS, ADDRESS, VALUE(double), ADDRESS,
    ADDRESS, ABSENT, SPACE, SPACE)
