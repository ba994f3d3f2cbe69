// What the simulated cuBLAS, cuBLASLt and cuDNN share. Like the real ones, they reach the GPU only
// through the driver's API, so the stub limits them.
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "abi/cuda_frameworks.h"
#include "util.h"

#define EXPORT __attribute__((visibility("default")))

// Return a status from the calling function unless `call` gives zero, or the condition is true.
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int status_ = (call);                                                                      \
        if (status_)                                                                               \
            return status_;                                                                        \
    } while (0)
#define REQUIRE(condition, status) TRY((condition) ? 0 : (status))

// Each library defines these.
extern const int not_supported_status;
extern const int version_parts[3];

// Defines a library's GetProperty and GetCudartVersion.
#define DEFINE_VERSION_QUERIES(prefix, invalid_status)                                             \
    EXPORT int prefix##GetProperty(int part, int *value)                                           \
    {                                                                                              \
        REQUIRE(part >= 0 && part < 3 && value, invalid_status);                                   \
        *value = version_parts[part];                                                              \
        return 0;                                                                                  \
    }                                                                                              \
    EXPORT size_t prefix##GetCudartVersion(void)                                                   \
    {                                                                                              \
        return LIBRARY_MAJOR == 13 ? 13000 : 12090;                                                \
    }

static inline size_t version_number(void)
{
    return (size_t)(version_parts[0] * 10000 + version_parts[1] * 100 + version_parts[2]);
}

// Gives a thread that has no context the first device's primary one, as a real library's runtime
// does.
CUresult enter_context(void);

// Launches a kernel in the current context, by its name. It may have one parameter.
CUresult launch_kernel(const char *name, const void *parameter, CUstream stream);

// Reports whether the first and the last of some bytes are device memory. In a capture, memory that
// the graph will allocate is not known yet, so anything but NULL is.
bool is_on_device(const void *address, uint64_t bytes, CUstream stream);
