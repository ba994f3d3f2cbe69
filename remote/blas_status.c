// The statuses of cuBLAS and cuBLASLt, which are the same.
#include "blas_status.h"

#include "toolkit/cublas.h"

#define STATUS(name, text) {CUBLAS_STATUS_##name, "CUBLAS_STATUS_" #name, text}
static const struct blas_status statuses[] = {
    STATUS(SUCCESS, "success"),
    STATUS(NOT_INITIALIZED, "the library is not initialized"),
    STATUS(ALLOC_FAILED, "an allocation failed"),
    STATUS(INVALID_VALUE, "an argument is invalid"),
    STATUS(ARCH_MISMATCH, "the GPU lacks a feature"),
    STATUS(MAPPING_ERROR, "an access to GPU memory failed"),
    STATUS(EXECUTION_FAILED, "the GPU, or the worker that serves it, failed to run the call"),
    STATUS(INTERNAL_ERROR, "an internal operation failed"),
    STATUS(NOT_SUPPORTED, "the operation is not supported"),
    STATUS(LICENSE_ERROR, "the license check failed"),
};

struct blas_status blas_status(int code)
{
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++)
        if (statuses[i].code == code)
            return statuses[i];
    return (struct blas_status){code, "<unknown>", "unknown status"};
}
