// The functions of cuBLAS, cuBLASLt and cuDNN that the worker calls by itself. The table of remote
// calls describes the rest.
#pragma once

#include "cublas_lt.h"
#include "cudnn.h"

int cublasCreate_v2(void **handle);
int cublasDestroy_v2(void *handle);
int cublasSetStream_v2(void *handle, CUstream stream);
int cublasSetWorkspace_v2(void *handle, void *workspace, size_t bytes);
int cublasSetMathMode(void *handle, int mode);
int cublasSetPointerMode_v2(void *handle, int mode);

int cublasLtCreate(void **handle);
int cublasLtDestroy(void *handle);
int cublasLtMatmulDescCreate(void **operation, int compute_type, int scale_type);
int cublasLtMatmulDescSetAttribute(void *operation, int attribute, const void *value, size_t bytes);
int cublasLtMatmulDescDestroy(void *operation);
int cublasLtMatrixLayoutCreate(void **layout, int type, uint64_t rows, uint64_t columns,
                               int64_t leading);
int cublasLtMatrixLayoutSetAttribute(void *layout, int attribute, const void *value, size_t bytes);
int cublasLtMatrixLayoutDestroy(void *layout);
int cublasLtMatmulPreferenceCreate(void **preference);
int cublasLtMatmulPreferenceSetAttribute(void *preference, int attribute, const void *value,
                                         size_t bytes);
int cublasLtMatmulPreferenceDestroy(void *preference);
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
                                   void *d, void *preference, int wanted,
                                   cublasLtMatmulHeuristicResult_t *results, int *found);
int cublasLtMatmul(void *handle, void *operation, const void *alpha, const void *a, void *a_layout,
                   const void *b, void *b_layout, const void *beta, const void *c, void *c_layout,
                   void *d, void *d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                   size_t workspace_bytes, CUstream stream);

int cudnnCreate(void **handle);
int cudnnDestroy(void *handle);
int cudnnSetStream(void *handle, CUstream stream);
void cudnnGetLastErrorString(char *text, size_t bytes);
int cudnnCreateTensorDescriptor(void **tensor);
int cudnnSetTensorNdDescriptor(void *tensor, int data_type, int rank, const int *dimensions,
                               const int *strides);
int cudnnDestroyTensorDescriptor(void *tensor);
int cudnnBackendCreateDescriptor(int type, void **descriptor);
int cudnnBackendSetAttribute(void *descriptor, int name, int type, int64_t count,
                             const void *elements);
int cudnnBackendFinalize(void *descriptor);
int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t capacity, int64_t *count,
                             void *elements);
int cudnnBackendExecute(void *handle, void *plan, void *variant_pack);
int cudnnBackendDestroyDescriptor(void *descriptor);
