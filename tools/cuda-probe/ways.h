// The allocation methods, which the `way` step selects.
#pragma once

#include "abi/cuda_memory.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        int result_ = (int)(call);                                                                 \
        if (result_ != 0)                                                                          \
            return result_;                                                                        \
    } while (0)

struct allocation {
    const struct way *way;
    size_t bytes;
    CUdevice device;
    CUdeviceptr pointer;
    CUmemGenericAllocationHandle handle;
    void *object;
};

struct way {
    const char *name;
    // Each returns CUDA's error code. After a failed `allocate` there is nothing to release.
    int (*allocate)(struct allocation *);
    int (*release)(struct allocation *);
};

// All but the first, which is cuMemAlloc, want a multiple of 2 MiB. The list ends with a NULL name.
extern const struct way ways[];
