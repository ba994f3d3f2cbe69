// JIT compiler options, and queries about loaded code. See cuda.h for the conventions.
#pragma once

#include "cuda_work.h"

#define CUDA_ERROR_DEVICE_UNAVAILABLE ((CUresult)46)
#define CUDA_ERROR_INVALID_IMAGE ((CUresult)200)
#define CUDA_ERROR_NOT_PERMITTED ((CUresult)800)
#define CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ((CUresult)803)

enum {
    CU_JIT_THREADS_PER_BLOCK = 1,
    CU_JIT_WALL_TIME = 2,
    CU_JIT_INFO_LOG_BUFFER = 3,
    CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES = 4,
    CU_JIT_ERROR_LOG_BUFFER = 5,
    CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
    CU_JIT_FAST_COMPILE = 16,
    CU_JIT_LTO = 20,
    CU_JIT_FMA = 24,
    CU_JIT_OPTIMIZE_UNUSED_DEVICE_VARIABLES = 29,
    CU_JIT_OVERRIDE_DIRECTIVE_VALUES = 33,
};

enum { CU_JIT_INPUT_PTX = 1 };
enum { CU_LIBRARY_BINARY_IS_PRESERVED = 1 };

enum {
    CU_LAUNCH_ATTRIBUTE_IGNORE = 0,
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    CU_LAUNCH_ATTRIBUTE_PRIORITY = 8,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION = 11,
    CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 14,
};

typedef struct CUlaunchAttribute_st {
    int id;
    union {
        char pad[64];
    } __attribute__((aligned(8))) value;
} CUlaunchAttribute;

#pragma GCC visibility push(default)

CUresult cuGetExportTable(const void **table, const CUuuid *id);
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes);
CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *bytes);
CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *block, CUfunction function,
                                                   size_t (*shared_bytes_of)(int block),
                                                   size_t shared_bytes, int most, unsigned flags);
CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *block, CUfunction function,
                                          size_t (*shared_bytes_of)(int block), size_t shared_bytes,
                                          int most);
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count);

#pragma GCC visibility pop
